"""What people have said of alerts, as it bears on training and on judging."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from detectors.base import History, Infer
from detectors.model import Model
from stream.control.actions import Feedback
from stream.control.journal import Journal
from stream.events import Alert
from stream.kafka.topics import Topics
from stream.kafka.wire import Wire
from stream.ledger import Ledger
from stream.replay import replay, samples_of
from stream.samples import series_key
from stream.settings import Settings

PATIENCE_S = 60
# A model may fire this many samples before or after the one that was judged.
SLACK_SAMPLES = 3


class Stretch(NamedTuple):
    start_ms: int
    end_ms: int
    is_real: bool  # or else fine


type Stretches = dict[bytes, list[Stretch]]  # by series


async def _read(settings: Settings) -> tuple[Journal, dict[str, int]]:
    journal, alerts, topics = Journal(), Ledger(Alert), Topics.of(settings)
    async with Wire(settings, [topics.control, topics.alerts], PATIENCE_S) as wire:
        await journal.catch_up(wire, settings)
        if journal.feedback():
            await alerts.catch_up(wire, topics.alerts)
    return journal, {one.event.id: 2**62 if one.event.ended_at is None else one.event.ended_at for one in alerts}


def as_told(settings: Settings) -> tuple[Settings, Stretches]:
    """The settings with the rules in force, and the anomalies that were called real or fine."""
    (journal, ends_ms), stretches = asyncio.run(_read(settings)), defaultdict(list)
    for action in journal.feedback():
        if isinstance(deed := action.deed, Feedback) and deed.verdict != "normal":
            for alert in (alert for alert in deed.alerts if alert.kind == "anomaly"):
                end_ms = alert.ended_at or ends_ms.get(alert.id, action.at_ms)
                stretches[series_key(alert.name, alert.labels)].append(
                    Stretch(alert.started_at, end_ms, deed.verdict == "real")
                )
    return journal.settings(settings), dict(stretches)


def without_faults(history: History, stretches: Stretches) -> History:
    for start_ms, end_ms, is_real in stretches.get(history.key, ()):
        if is_real:
            within = (start_ms <= history.time_ms) & (history.time_ms <= end_ms)
            history = history._replace(values=np.where(within[:, None], np.nan, history.values))
    return history


def mistakes(settings: Settings, histories: Sequence[History], stretches: Stretches, model: Model, infer: Infer) -> int:
    """How many real faults the model misses, and how many fine stretches it alerts on."""
    count = 0
    for history in histories:
        outputs = replay([samples_of([history])], settings, model, infer)
        alerts = {alert.id: alert for output in outputs for alert in output.alerts if alert.kind == "anomaly"}.values()
        slack_ms = SLACK_SAMPLES * np.median(np.diff(history.time_ms)) if len(history.time_ms) > 1 else 0
        for start_ms, end_ms, is_real in stretches[history.key]:
            if history.time_ms[0] <= start_ms <= history.time_ms[-1]:
                count += is_real != any(start_ms - slack_ms <= one.started_at <= end_ms + slack_ms for one in alerts)
    return count
