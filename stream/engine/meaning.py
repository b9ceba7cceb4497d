"""What one channel of one series means: whether it is wanted, where it belongs, and whether it is a counter."""

import math
from collections.abc import Container, Iterable
from contextlib import suppress
from typing import NamedTuple

from stream.engine import naming
from stream.engine.histograms import BUCKET, MEAN, QUANTILE, RATE
from stream.engine.replicas import SENDER_LABEL
from stream.rules import Policy, Rules
from stream.samples import COUNTER, EXPORTED_PREFIX, GAUGE, UNTYPED, series_key

LONE = "value"


class Meaning(NamedTuple):
    name: str
    labels: dict[str, str]
    channel: str
    kind: int = UNTYPED


def meaning_of(rules: Rules, sent: Meaning, stored: Container[bytes] = ()) -> Meaning | None:
    """None if it is ignored. `sent.kind` is the stated one. The keys in `stored` keep the labels of their run."""
    meant, matched = sent, set(rules.matching(*sent[:3]))
    if part := _histogram_part(rules, sent, matched):
        meant, matched = part
    policy = rules.combined(sorted(matched))
    if policy.join and policy.join != meant.name:
        meant = _joined(meant, policy.join, policy.join_on)
        # The rules for the whole of a joined series include those that were written for its other metrics.
        matched |= {index for index in rules.matching(*meant[:3]) if rules.rules[index].channel is not None}
        policy = rules.combined(sorted(matched))
    if policy.ignore or sent.name.startswith(EXPORTED_PREFIX) or _raises_nothing(sent, meant, policy):
        return None
    if not part:
        own = rules.combined(index for index in sorted(matched) if not rules.rules[index].pack)
        meant = meant._replace(kind=_kind(sent, own, policy))
    return _identified(meant, policy, stored)


def is_still_made(rules: Rules, name: str, labels: dict[str, str], channels: Iterable[str]) -> bool:
    """Whether a known series can be heard again. It may date from other rules, or from an earlier release."""
    stored = {series_key(name, labels)}
    meanings = (meaning_of(rules, Meaning(name, labels, channel), stored) for channel in channels)
    return any(meant and meant.name == name and meant.labels.keys() >= labels.keys() for meant in meanings)


def _metric(sent: Meaning) -> str:
    return sent.name if sent.channel == LONE else sent.channel


def _raises_nothing(sent: Meaning, meant: Meaning, policy: Policy) -> bool:
    is_gate = policy.gate is not None and policy.gate.channel == meant.channel
    if "ignore" in policy.model_fields_set or policy.limit or policy.full or is_gate:
        return False
    return naming.is_clock_or_constant(_metric(sent))


def _kind(sent: Meaning, own: Policy, with_packs: Policy) -> int:
    stated = None if sent.kind == UNTYPED else sent.kind == COUNTER
    by_name = naming.is_counter(sent.name) or naming.is_counter(_metric(sent))
    for is_counter in (own.counter, stated, with_packs.counter, by_name):
        if is_counter is not None:
            return COUNTER if is_counter else GAUGE
    return GAUGE if with_packs.limit or with_packs.full else UNTYPED


def _histogram_part(rules: Rules, sent: Meaning, matched: set[int]) -> tuple[Meaning, set[int]] | None:
    """Its place in its histogram's series, with the rules that match either name."""
    base, _, suffix = _metric(sent).rpartition("_")
    labels, channel = dict(sent.labels), {"count": RATE, "sum": MEAN}.get(suffix)
    scored = channel
    if suffix == "bucket":
        with suppress(KeyError, ValueError):
            if not math.isnan(bound := float(labels.pop("le"))):
                scored, channel = QUANTILE, QUANTILE if bound == math.inf else f"{BUCKET}{bound!r}"
    if not (base and channel):
        return None
    name, prefix = (base, "") if sent.channel == LONE else (sent.name, f"{base}.")
    matched = matched.union(rules.matching(name, labels, f"{prefix}{scored}"))
    policy = rules.combined(sorted(matched))
    is_part = policy.histogram
    if is_part is None:
        is_gauge = sent.kind == GAUGE if policy.counter is None else not policy.counter
        is_part = not is_gauge and ":" not in base and (suffix == "bucket" or naming.is_histogram(base))
    return (Meaning(name, labels, prefix + channel, COUNTER), matched) if is_part else None


def _joined(meant: Meaning, name: str, join_on: tuple[str, ...]) -> Meaning:
    labels = {label: text for label, text in meant.labels.items() if not join_on or label in join_on}
    # Labels that are not joined on tell the channels apart.
    rest = [text for label, text in sorted(meant.labels.items()) if label not in labels]
    channel = ".".join([meant.name, *rest, *([] if meant.channel == LONE else [meant.channel])])
    return Meaning(name, labels, channel, meant.kind)


def _identified(meant: Meaning, policy: Policy, stored: Container[bytes]) -> Meaning:
    """The labels that are no part of its identity become one, by which the engine tells replicas apart."""
    asked, dropped = policy.drop_labels, naming.labels_of_one_run(meant.labels)
    if asked == () or not (asked or dropped):
        return meant
    if dropped and meant.labels.keys().isdisjoint(asked or ()) and series_key(meant.name, meant.labels) in stored:
        return meant
    dropped.update(asked or ())
    sender = ",".join(f"{label}={text}" for label, text in sorted(meant.labels.items()) if label in dropped)
    labels = {label: text for label, text in meant.labels.items() if label not in dropped}
    return meant._replace(labels=labels | {SENDER_LABEL: sender})
