"""An engine's answers to questions. They change nothing."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from detectors.errors import TocsinError
from stream.control.actions import Selector
from stream.control.questions import Explain, Explanation, Latest, Preview, Reply
from stream.engine import summaries
from stream.engine.alert_state import PENDING, SEATS
from stream.engine.catalog import Catalog
from stream.engine.evaluator import EXCUSING_KEYS
from stream.engine.steering import Steering
from stream.log_records import Ask
from stream.rules import Policy, Rules
from stream.samples import moment, parse_key
from stream.settings import Settings

MOST_NAMES, MOST_EXAMPLES, MOST_EXPLAINED = 2000, 20, 5
WARM_UP_SAMPLES = 25


def answer(ask: Ask, steering: Steering, settings: Settings) -> Reply:
    catalog, question = steering.catalog, ask.question
    if isinstance(question, Preview):
        try:
            rules = settings.with_rules(question.rules).rules()
        except TocsinError as error:
            return Reply(ask.id, error=str(error))
        changes, matched = catalog.changes_under(rules), _matched_rules(catalog, rules)
        counts = dict(Counter(sorted(chain.from_iterable(changes.values()))))
        return Reply(ask.id, len(changes), _names(catalog), counts=counts, matched_rules=matched)
    rows = catalog.matching(question.series)
    if isinstance(question, Latest):
        order = steering.order.series.reserve(len(catalog.names.series))
        heard = rows[order["count"][rows] > 0]
        return Reply(
            ask.id, latest_ms=dict(zip(catalog.keys.rows[heard], order["last_ms"][heard].tolist(), strict=True))
        )
    reply = _count(ask.id, catalog, question.series, rows)
    if isinstance(question, Explain):
        first = sorted(rows.tolist(), key=catalog.names.series.__getitem__)[:MOST_EXPLAINED]
        reply.explanations = [Explanation(catalog.names.series[row], list(_sentences(steering, row))) for row in first]
    return reply


def _count(question: str, catalog: Catalog, series: Selector, rows: np.ndarray) -> Reply:
    reply = Reply(question, len(rows))
    if not len(rows):
        named = filter(Selector(series.name).matches_key, filter(None, catalog.names.series))
        reply.names, reply.examples = _names(catalog), list(islice(named, MOST_EXAMPLES))
    return reply


def _names(catalog: Catalog) -> list[str]:
    names = dict.fromkeys(parse_key(key).name for key in catalog.names.series if key)
    return [name[:200] for name in islice(names, MOST_NAMES)]


def _matched_rules(catalog: Catalog, rules: Rules) -> list[int]:
    matched, by_channel = set[int](), any(rule.channel is not None for rule in rules.rules)
    for row, key in enumerate(catalog.names.series):
        for channel in (catalog.channels_of(row) if by_channel else [None]) if key else ():
            series = parse_key(key)
            matched.update(rules.matching(series.name, series.labels, channel))
    return sorted(matched)


def _sentences(steering: Steering, row: int) -> Iterator[str]:
    catalog, judged = steering.catalog, steering.verdicts.state.judged.get(row, [])
    series, policy, tables = parse_key(catalog.names.series[row]), catalog.policy(row), steering.evaluator.reserve()
    channels, order = catalog.channels_of(row), steering.order.series.reserve(row + 1)[row]
    baseline, state = (
        steering.baseline.channels[["count", "born_ms", "last_ms"]][list(channels.values())],
        tables.series[row],
    )
    learned, last_ms = int(baseline["count"].max()), int(order["last_ms"])
    if learned:
        age = summaries.duration(baseline["last_ms"].max() - baseline["born_ms"][baseline["count"] > 0].min())
        yield f"It has learned from {learned:,} samples over {age}."
    yield f"Its latest sample is of {moment(last_ms)}." if order["count"] else "It has had no live sample yet."
    if not state["warm"]:
        yield f"It is warming up, which takes {WARM_UP_SAMPLES} samples. Until then only `limit` and `full` can alert."
    for action, silence in steering.muting.silences_of(series.name, series.labels).items():
        resting = "" if silence.learns else ", and learns nothing"
        yield f"It is silenced until {moment(silence.until_ms)} by action {action}{resting}."
    if any(window.covers(np.array([last_ms]))[0] for window in policy.maintenance):
        yield "It is in maintenance, where it raises nothing and learns nothing."
    if policy.gate and steering.intake.tables()["framing.gates"].reserve(row + 1)["closed"][row]:
        yield f"Its gate on {policy.gate.channel} is closed, so it raises nothing and learns nothing."
    for one in judged[-MOST_EXPLAINED:]:
        effect = {"fine": "similar faults raise no alert", "real": "a repeat pages", "normal": "it is the new normal"}
        yield (
            f"Alert {one.alert}, with {one.channel} {one.deviation:+.4g} from the expected, was called {one.verdict}"
            f" by action {one.action}: {effect[one.verdict]}."
        )
    own = [alert for alert in steering.all_open() if (alert.name, alert.labels) == (series.name, series.labels)]
    for alert in own:
        if alert.id in steering.muting.state.hidden:
            yield f"It would be alerting otherwise: {alert.summary}."
        else:
            yield f"It is alerting ({alert.id}) since {moment(alert.started_at)}: {alert.summary}."
    if (tables.alerts["phase"][row * SEATS : (row + 1) * SEATS] == PENDING).any():
        yield "It is unusual, and has not been so for `fire_after` yet."
    elif state["warm"] and not own and state["score"] >= 1:
        excuses = [f"`{key}`" for key in sorted(EXCUSING_KEYS) if getattr(policy, key) != getattr(Policy(), key)]
        excuses += ["feedback"] * any(one.verdict == "fine" for one in judged)
        why = f"{' or '.join(excuses)} excuses it" if excuses else "its alert was ended, or this is usual at this hour"
        yield f"It is not alerting, though its latest score is {state['score']:.2f}: {why}."
    elif state["warm"] and not own:
        yield f"It is not alerting: its latest score is {state['score']:.2f}, and an alert takes 1."
