"""One partition's engine, with all else that a checkpoint of it holds. Every method blocks."""

import time
from collections.abc import Container, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field

import structlog

from detectors.base import Arrays, Infer
from detectors.errors import TocsinError
from detectors.model import Model
from detectors.registry import entry
from stream.agents import narrowing
from stream.agents.supply import Supply
from stream.engine.engine import Engine
from stream.events import Output, Rejection
from stream.kafka import checkpoints
from stream.kafka.log import LogError, decode_record
from stream.kafka.topics import Topics
from stream.kafka.wire import now_ms
from stream.records import Block, Record
from stream.samples import describe, parse_key
from stream.settings import Settings

# A call takes records up to about this many values. Beyond it nothing is gained, and memory is spent.
CALL_VALUES = 60_000
SLOW_CALL_VALUES = 2000  # so that a slow detector, too, publishes and commits every few seconds
SET_ASIDE_MS = 3_600_000

log = structlog.get_logger()


class EngineFailed(TocsinError):
    """The engine's state is now of no use."""


@dataclass
class Call:
    """Some records of the log, decoded."""

    records: list[Record] = field(default_factory=list)
    rejections: list[Rejection] = field(default_factory=list)
    taken: int = 0
    values: int = 0
    routed_ms: int = 0  # when the first block was written


class Scoring:
    def __init__(
        self, settings: Settings, number: int, partitions: int, infer: Infer, supply: Supply, chunks: list[bytes] | None
    ) -> None:
        """Starts from a checkpoint's chunks, or from nothing."""
        self._settings, self._number, self._infer, self._supply = settings, number, infer, supply
        # A share that does not depend on who owns what, so that a replay turns away the same series.
        self.series_limit = -(-settings.max_series // partitions)
        self.slow_seconds, self._call_values = 0.0, CALL_VALUES
        self.inferring = False
        arrays, self.extras = checkpoints.from_chunks(chunks) if chunks else (None, checkpoints.Extras())
        self.engine = self._new_engine(arrays, set(self.extras.set_aside))

    def decode(self, entries: Sequence[tuple[int, int, bytes | None]]) -> Call:
        """Takes as many of these (offset, time, value) as make one call."""
        call = Call()
        for offset, time_ms, value in entries:
            call.taken += 1
            try:
                record = self.extras.marks.unseen(decode_record(value or b""))
            except LogError as error:
                topic = Topics.of(self._settings).samples
                call.rejections.append(Rejection("malformed", str(error), topic, self._number, offset, value))
                continue
            if record is not None:
                call.records.append(record)
            if isinstance(record, Block):
                call.values, call.routed_ms = call.values + len(record.samples), call.routed_ms or time_ms
                if call.values >= self._call_values:
                    break
        return call

    def process(self, call: Call) -> Output:
        output = _attempt(self.engine, call.records)
        output.rejections += call.rejections
        return output

    def process_warily(self, call: Call) -> Output:
        """For records that have made an engine fail: find the series at fault, and go on without them."""
        before, set_aside = self.engine.snapshot(), self.extras.set_aside
        try:
            return self.process(call)
        except EngineFailed as failure:
            cause = str(failure)

        def passes(without: Container[bytes]) -> bool:
            try:
                _attempt(self._new_engine(before, without), call.records)
            except EngineFailed:
                return False
            return True

        if (found := narrowing.culprits(passes, set_aside)) is None:
            raise EngineFailed(cause)
        for key in found:
            series = parse_key(key)
            log.error("set aside a series whose batches fail", series=describe(series.name, series.labels), cause=cause)
            set_aside[key] = now_ms() + SET_ASIDE_MS
        self.engine = self._new_engine(before, set(set_aside))
        return self.process(call)

    def pardons_are_due(self) -> bool:
        return any(until_ms < now_ms() for until_ms in self.extras.set_aside.values())

    def checkpoint(self) -> tuple[list[bytes], int]:
        """The chunks, and the state's size. Series come back from being set aside only here, where a replay sees it."""
        self.extras.set_aside = {key: until for key, until in self.extras.set_aside.items() if until >= now_ms()}
        self.engine.set_aside, self.slow_seconds = set(self.extras.set_aside), 0
        arrays = self.engine.snapshot(copy=False)
        return checkpoints.to_chunks(arrays, self.extras), sum(array.nbytes for array in arrays.values())

    def _new_engine(self, arrays: Arrays | None, set_aside: Container[bytes]) -> Engine:
        engine = Engine(self._settings, self._timed_infer, self._supply.load, lead=self._number == 0)
        if arrays:
            engine.restore(arrays)
        engine.max_series, engine.set_aside = self.series_limit, set_aside
        return engine

    def _timed_infer(self, model: Model, inputs: Arrays) -> Arrays:
        began, self.inferring = time.monotonic(), True
        try:
            outputs = self._infer(model, inputs)
        finally:
            self.inferring = False
        if entry(model.manifest.detector).slow:
            self.slow_seconds += time.monotonic() - began
            self._call_values = SLOW_CALL_VALUES
        return outputs


def _attempt(engine: Engine, records: list[Record]) -> Output:
    try:
        return engine.process(records)
    except CancelledError:
        raise
    except Exception as error:
        raise EngineFailed(str(error) if isinstance(error, TocsinError) else repr(error)) from error
