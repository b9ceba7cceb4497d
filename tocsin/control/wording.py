"""Series, rules and actions as people write and read them."""

import json
import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches, unified_diff
from typing import Any

from detectors.errors import TocsinError
from stream.control.actions import Ack, Action, Feedback, Forget, Selector, SetRules, Silence, Undo
from stream.samples import moment

NEAR_NAMES = 5
_SERIES = re.compile(r"(?P<name>[^{}]*)(?:\{(?P<labels>.*)\})?", re.DOTALL)
# A comma parts two labels only if a name and `=` follow.
_BETWEEN_LABELS = re.compile(r",\s*(?=[^\s=,]+=)")


def parse_series(text: str, more_labels: list[str] | None = None) -> Selector:
    """`queue_depth{host=mq-*}`, as alerts print it, or with Prometheus's quotes."""
    if not (found := _SERIES.fullmatch(text.strip())) or not (found["name"] or found["labels"]):
        raise TocsinError(f"expected a series such as 'queue_depth{{host=mq-2}}' or 'queue_*', got {text!r}")
    labels = {}
    for pair in [*filter(None, _BETWEEN_LABELS.split(found["labels"] or "")), *(more_labels or ())]:
        label, equals, pattern = pair.partition("=")
        if not equals or label.endswith("!") or pattern.startswith('~"'):
            raise TocsinError(f"expected LABEL=PATTERN, where * is any text, got {pair!r}")
        labels[label.strip()] = re.sub(r'^"(.*)"$', r"\1", pattern.strip())
    return Selector(found["name"].strip() or "*", labels)


def nearest(wanted: str, known: Iterable[str]) -> str:
    by_lower_case = {text.lower(): text for text in known}
    near = [by_lower_case[text] for text in get_close_matches(wanted.lower(), by_lower_case, NEAR_NAMES, 0)]
    return f"the nearest {'is' if len(near) == 1 else 'are'} {', '.join(near)}" if near else "the pipeline has none"


def _toml(value: Any) -> str:
    match value:
        case dict():
            return "{ " + ", ".join(_pairs(value)) + " }" if value else "{}"
        case list():
            return "[" + ", ".join(map(_toml, value)) + "]"
        case float() if value.is_integer() and abs(value) < 1e15:
            return str(int(value))
    return json.dumps(value, ensure_ascii=False)


def _pairs(table: dict[str, Any]) -> Iterator[str]:
    first = ("name", "labels", "channel")
    for key in sorted(table, key=lambda key: first.index(key) if key in first else len(first)):
        if table[key] is not None:
            yield f"{key if re.fullmatch(r'[A-Za-z0-9_-]+', key) else _toml(key)} = {_toml(table[key])}"


def rule_line(rule: dict[str, Any]) -> str:
    return ", ".join(_pairs(rule))


def as_toml(document: dict[str, Any]) -> list[str]:
    """The lines of a file that `tocsin rules apply` takes."""
    lines = list(_pairs({key: value for key, value in document.items() if key != "rule"}))
    for rule in document["rule"]:
        lines += ["", "[[rule]]", *_pairs(rule)]
    return lines


def difference(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    lines = list(unified_diff(as_toml(old), as_toml(new), lineterm=""))[2:]
    return ["..." if line.startswith("@@") else f"{line[0]} {line[1:]}".rstrip() for line in lines][1:]


def action_line(action: Action, is_taken_back: bool = False) -> str:
    match deed := action.deed:
        case SetRules():
            count = len(deed.rules["rule"])
            what = f"{'started with' if deed.at_start else 'applied'} {count} rule{'s' * (count != 1)}"
        case Silence():
            what = f"silenced {deed.series} until {moment(deed.until_ms)}{'' if deed.learns else ', without learning'}"
        case Ack():
            what = f"acknowledged incident {deed.incident}"
        case Feedback():
            what = f"called {deed.subject} {'the new normal' if deed.verdict == 'normal' else deed.verdict}"
        case Forget():
            what = f"forgot {deed.series}"
        case Undo():
            what = f"took back {deed.action}"
    notes = " (taken back)" * is_taken_back + (f": {action.why}" if action.why else "")
    return f"{moment(action.at_ms)} {action.id} {action.by} {what}{notes}"
