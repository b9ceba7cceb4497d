"""The engine without Kafka: for files, training and evaluation."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from detectors.base import History, Infer
from detectors.model import Model
from detectors.runner import Runner
from stream.engine.catalog import Catalog
from stream.engine.engine import FILE_SENT_MS, Engine
from stream.engine.intake import Intake
from stream.engine.shaping import Shaper
from stream.events import Output
from stream.incidents.tracker import Tracker
from stream.records import Block
from stream.samples import Samples
from stream.settings import Settings
from stream.texts import Texts


def replay(
    chunks: Iterable[Samples],
    settings: Settings,
    model: Model | None = None,
    infer: Infer | None = None,
    *,
    incidents: bool = False,
) -> Iterator[Output]:
    """Score chunks that have each series in time order from one to the next. Without a `model`, rules choose.

    `incidents` come last, since any chunk may hold a series that begins earlier than all before it.
    """
    engine, shaper = Engine(settings, infer or Runner(), model=model, pulses=incidents), Shaper(settings.rules())
    tracker = Tracker(settings.false_pages_per_week)

    def tracked(output: Output) -> Output:
        for pulse in output.pulses:
            tracker.take(pulse)
        return output

    for chunk in chunks:
        yield tracked(engine.process_file_chunk(shaper.apply(chunk)))
    last = tracked(engine.finish())
    last.incidents, last.members = tracker.finish(), tracker.newcomers()
    yield last


def histories(chunks: Iterable[Samples], settings: Settings, *, shaped: bool = False) -> list[History]:
    """Each series as a detector would be given it, with inactive samples missing. The samples topic is `shaped`."""
    catalog, shaper = Catalog(settings.rules(), settings.max_series, settings.channel_limit), Shaper(settings.rules())
    intake, parts = Intake(catalog), []
    for chunk in chunks:
        intake.admit([Block.of(chunk if shaped else shaper.apply(chunk), FILE_SENT_MS)])
        intake.release()
        if frame := intake.frame():
            sample = frame.sample_of_cell
            value = np.where(frame.active[sample], frame.value, np.nan)
            parts.append((frame.series[sample], frame.time_ms[sample], frame.channel, value))
    if not parts:
        return []
    series, time_ms, channel, value = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(series, kind="stable")
    found = []
    for cells in np.split(order, np.flatnonzero(np.diff(series[order])) + 1):
        times_ms, row = np.unique(time_ms[cells], return_inverse=True)
        channels, column = np.unique(channel[cells], return_inverse=True)
        values = np.full((len(times_ms), len(channels)), np.nan)
        values[row, column] = value[cells]
        names = [catalog.names.channels[index] for index in channels]
        found.append(History(catalog.names.series[series[cells[0]]], names, times_ms, values))
    return found


def samples_of(histories: Sequence[History]) -> Samples:
    """Whole series as one chunk."""
    keys = {key: index for index, key in enumerate(dict.fromkeys(history.key for history in histories))}
    channels = {name: index for index, name in enumerate(dict.fromkeys(n for h in histories for n in h.channels))}
    value = np.concatenate([history.values.ravel() for history in histories], dtype=np.float64)
    widths = np.concatenate([np.full(len(history.time_ms), len(history.channels)) for history in histories])
    return Samples(
        keys=Texts.of(list(keys)),
        channels=list(channels),
        series=np.repeat(np.array([keys[h.key] for h in histories], np.int32), [h.values.size for h in histories]),
        channel=np.concatenate(
            [np.tile(np.array([channels[name] for name in h.channels], np.int32), len(h.time_ms)) for h in histories]
        ),
        time_ms=np.concatenate([history.time_ms for history in histories], dtype=np.int64).repeat(widths),
        value=value,
        counter=np.zeros(len(value), bool),
        origin=np.arange(len(widths)).repeat(widths),
    )
