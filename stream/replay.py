"""The engine and the incident logic without Kafka: for files, the Python API, training and evaluation."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec
import numpy as np

from detectors.base import Arrays, History, Infer
from detectors.model import Model
from detectors.runner import Runner
from stream.engine.catalog import Catalog
from stream.engine.engine import FILE_SENT_MS, Engine
from stream.engine.intake import Intake
from stream.engine.shaping import Shaper
from stream.events import Output
from stream.incidents.tracker import State, Tracker
from stream.log_records import Block
from stream.samples import COUNTER, Samples
from stream.settings import Settings
from stream.texts import Texts

_TRACKER = "incidents"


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
    run = Replay(settings, model, infer, incidents=incidents)
    yield from map(run.process, chunks)
    yield run.finish()


class Replay:
    """A replay that is handed its chunks, and can be put aside between two of them."""

    def __init__(
        self, settings: Settings, model: Model | None = None, infer: Infer | None = None, *, incidents: bool = False
    ) -> None:
        self._settings, self._shaper = settings, Shaper(settings.rules())
        self._engine = Engine(settings, infer or Runner(settings.device), model=model, pulses=incidents)
        self._tracker = Tracker(settings.false_pages_per_week)

    def process(self, chunk: Samples) -> Output:
        shaped = self._shaper.apply(chunk)
        output = self._tracked(self._engine.process_file_chunk(shaped))
        if len(cells := np.flatnonzero(shaped.counter == COUNTER)):
            channels = shaped.series[cells].astype(np.int64) << 32 | shaped.channel[cells]
            output.counters = shaped.take(cells[np.unique(channels, return_index=True)[1]])
        return output

    def advance(self, until_ms: int) -> Output:
        """The incidents so far, for a caller who knows that all earlier samples have been scored."""
        return Output(incidents=self._tracker.advance(until_ms), members=self._tracker.newcomers())

    def finish(self) -> Output:
        last = self._tracked(self._engine.finish())
        last.incidents, last.members = self._tracker.finish(), self._tracker.newcomers()
        return last

    def snapshot(self) -> Arrays:
        """Good until the next call."""
        tracked = np.frombuffer(msgspec.msgpack.encode(self._tracker.state()), np.uint8)
        return {_TRACKER: tracked, **self._engine.snapshot(copy=False)}

    def restore(self, arrays: Arrays) -> None:
        self._engine.restore(arrays)
        state = msgspec.msgpack.decode(arrays[_TRACKER].data, type=State)
        self._tracker = Tracker(self._settings.false_pages_per_week, state)

    def _tracked(self, output: Output) -> Output:
        for pulse in output.pulses:
            self._tracker.take(pulse)
        return output


def histories(chunks: Iterable[Samples], settings: Settings, *, shaped: bool = False) -> list[History]:
    """Each series as a detector would be given it, with inactive samples missing. The samples topic is `shaped`."""
    catalog, shaper = Catalog(settings.rules(), settings.max_series, settings.channel_limit), Shaper(settings.rules())
    intake, parts = Intake(catalog), list[tuple[np.ndarray, ...]]()
    turned_at: dict[int, int] = {}  # by channel row: the part from which it has been a rate, or a level again
    for chunk in chunks:
        intake.admit([Block.of(chunk if shaped else shaper.apply(chunk), FILE_SENT_MS)])
        intake.release()
        for turned, frame in intake.frames():
            turned_at |= dict.fromkeys(turned.tolist(), len(parts))
            sample = frame.sample_of_cell
            value = np.where(frame.active[sample], frame.value, np.nan)
            parts.append((frame.series[sample], frame.time_ms[sample], frame.channel, value))
    if not parts:
        return []
    series, time_ms, channel, value = map(np.concatenate, zip(*parts, strict=True))
    first_part = np.zeros(len(catalog.names.channels), np.int64)
    first_part[list(turned_at)] = list(turned_at.values())
    value[np.arange(len(parts)).repeat([len(part[0]) for part in parts]) < first_part[channel]] = np.nan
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
