"""One lane's engine, with all else that a checkpoint of it holds. Every method blocks."""

import time
from collections.abc import Container, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import structlog

from detectors.base import Arrays, Infer
from detectors.errors import TocsinError
from detectors.model import Model
from detectors.registry import entry
from stream.agents import bisection
from stream.agents.model_loader import ModelLoader
from stream.agents.reconciling import is_about_input
from stream.agents.score_state import FAST, SLOW
from stream.engine.engine import Engine
from stream.engine.shaping import Shaper
from stream.events import Alert, Output, Rejection
from stream.incidents.pacing import Report
from stream.incidents.pulse import Pulse
from stream.kafka import checkpoints
from stream.kafka.log import LogError, decode_record
from stream.kafka.topics import Topics
from stream.kafka.wire import now_ms
from stream.log_records import Act, Block, Record, Teach
from stream.rules import Policy, Rules, milliseconds
from stream.samples import describe, parse_key
from stream.settings import Settings

# A call takes records up to about this many values. Beyond it nothing is gained, and memory is spent.
CALL_VALUES = 60_000
SLOW_CALL_VALUES = 2000  # so that a slow detector, too, publishes and commits every few seconds
SLOW_SHARE = 0.25  # of `max_series` and `max_channels`, where there are both lanes
QUARANTINE_MS = 3_600_000
REPORT_MS = 1500

log = structlog.get_logger()


class EngineFailed(TocsinError):
    """The engine's state is now of no use."""


def speeds_of(rules: Rules) -> list[bool]:
    """Whether each lane of a partition is slow. One that no rule needs would read the log for nothing."""
    return sorted({entry(detector).slow for detector in rules.groups().values()})


class Role(NamedTuple):
    """Which series of a deployment one lane scores."""

    number: int  # of its partition
    partitions: int
    is_slow: bool
    is_alone: bool  # the rules name detectors of one speed only, so its partition has no other lane

    @property
    def name(self) -> str:
        return SLOW if self.is_slow else FAST

    @property
    def is_first(self) -> bool:
        """Whether it is the lane of its partition that speaks of what concerns no series."""
        return self.is_alone or not self.is_slow

    @property
    def is_lead(self) -> bool:
        return self.is_first and self.number == 0

    def serves(self, policy: Policy) -> bool:
        return entry(policy.detector).slow == self.is_slow

    def suits(self, rules: Rules) -> bool:
        """Whether these rules call for the lanes that there are."""
        return speeds_of(rules) == ([self.is_slow] if self.is_alone else [False, True])

    def share_of(self, limit: int) -> int:
        """It depends neither on who owns what nor on the other lane's pace, so a replay turns away the same series."""
        whole = -(-limit // self.partitions)
        if self.is_alone:
            return whole
        slow = max(1, int(whole * SLOW_SHARE))
        return slow if self.is_slow else max(1, whole - slow)


class Logged(NamedTuple):
    """What the log holds at one offset."""

    offset: int
    time_ms: int
    value: bytes | None
    damage: str | None = None  # why the batch that starts here cannot be read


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
        self, settings: Settings, role: Role, infer: Infer, loader: ModelLoader, chunks: list[bytes] | None
    ) -> None:
        """Starts from a checkpoint's chunks, or from nothing."""
        self._settings, self._role, self._infer, self._loader = settings, role, infer, loader
        self.slow_seconds, self._call_values = 0.0, SLOW_CALL_VALUES if role.is_slow else CALL_VALUES
        self.inferring, self._reported_ms, self._pulse = False, 0, Pulse()
        arrays, self.extras = checkpoints.from_chunks(chunks) if chunks else (None, checkpoints.Extras())
        self.engine = self._new_engine(arrays, set(self.extras.quarantined))
        self._shaper = Shaper(self.engine.rules)

    def decode(self, entries: Sequence[Logged]) -> Call:
        """Takes as many of these as make one call."""
        call = Call()
        for offset, time_ms, value, damage in entries:
            call.taken += 1
            try:
                if damage:
                    raise LogError(damage)
                record = None if value is None else self.extras.marks.unseen(decode_record(value))
            except LogError as error:
                if self._role.is_first:
                    topic = Topics.of(self._settings).samples
                    call.rejections.append(Rejection("malformed", str(error), topic, self._role.number, offset, value))
                continue
            if self._role.is_slow and isinstance(record, Block):
                # The engine would pass over the others too, but they must not count towards the size of a call.
                own = np.flatnonzero(self._shaper.are_slow(record.samples))
                record = record.take(own) if len(own) else None
            if record is not None:
                call.records.append(record)
            if isinstance(record, Block):
                call.values, call.routed_ms = call.values + len(record.samples), call.routed_ms or time_ms
                if call.values >= self._call_values:
                    break
            elif isinstance(record, Act | Teach):
                break  # rules may change, and a warm start is large
        return call

    def process(self, call: Call) -> Output:
        rules, role, output = self.engine.rules, self._role, _attempt(self.engine, call.records)
        if self.engine.rules is not rules:
            self._shaper = Shaper(self.engine.rules)
        for reply in output.replies:
            reply.partition, reply.lane, reply.lanes = role.number, role.name, 1 if role.is_alone else 2
        output.rejections += call.rejections
        return output

    def process_warily(self, call: Call) -> Output:
        """For records that have made an engine fail: find the series at fault, and go on without them."""
        before, quarantined = self.engine.snapshot(), self.extras.quarantined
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

        if (found := bisection.culprits(passes, quarantined)) is None:
            raise EngineFailed(cause)
        for key in found:
            series = parse_key(key)
            log.error(
                "quarantined a series whose batches fail", series=describe(series.name, series.labels), cause=cause
            )
            quarantined[key] = now_ms() + QUARANTINE_MS
        self.engine = self._new_engine(before, set(quarantined))
        return self.process(call)

    def report(self, output: Output, offset: int) -> Report | None:
        """For the incident agent, after the records below `offset`. With little to tell, it waits for a later call."""
        clock, role, pulse = self.engine.clock, self._role, self._pulse
        for part in output.pulses:
            pulse.extend(part)
        has_news = pulse.signs or pulse.births or pulse.deaths or pulse.decisions
        if not has_news and clock.wall_ms - self._reported_ms < REPORT_MS:
            return None
        self._reported_ms, self._pulse = clock.wall_ms, Pulse()
        watermark_ms = max(clock.ordered_ms - milliseconds(self._settings.reorder_wait), 0)
        lane = f"{role.name} {role.number}", role.partitions * role.is_first, (clock.wall_ms, offset, 0)
        return Report(*lane, watermark_ms, clock.last_input_ms, now_ms(), pulse)

    def is_own(self, alert: Alert) -> bool:
        """Whether an alert of this partition is for this lane to end."""
        if is_about_input(alert):
            return self._role.is_lead
        return self._role.serves(self.engine.rules.policy(alert.name, alert.labels))

    def pardons_are_due(self) -> bool:
        return any(until_ms < now_ms() for until_ms in self.extras.quarantined.values())

    def checkpoint(self) -> tuple[list[bytes], int]:
        """The chunks, and the state's size. Series come back from quarantine only here, where a replay sees it."""
        self.extras.quarantined = {key: until for key, until in self.extras.quarantined.items() if until >= now_ms()}
        self.engine.quarantined, self.slow_seconds = set(self.extras.quarantined), 0
        arrays = self.engine.snapshot(copy=False)
        return checkpoints.to_chunks(arrays, self.extras), sum(array.nbytes for array in arrays.values())

    def _new_engine(self, arrays: Arrays | None, quarantined: Container[bytes]) -> Engine:
        settings, role = self._settings, self._role
        load = partial(self._loader.load, is_slow=role.is_slow)
        engine = Engine(
            settings, self._timed_infer, load, lead=role.is_lead, serves=role.serves, pulses=True, suits=role.suits
        )
        if arrays:
            engine.restore(arrays)
        engine.max_series, engine.max_channels = map(role.share_of, (settings.max_series, settings.channel_limit))
        engine.quarantined = quarantined
        return engine

    def _timed_infer(self, model: Model, inputs: Arrays) -> Arrays:
        began, self.inferring = time.monotonic(), True
        try:
            outputs = self._infer(model, inputs)
        finally:
            self.inferring = False
        if self._role.is_slow:
            self.slow_seconds += time.monotonic() - began
        return outputs


def _attempt(engine: Engine, records: list[Record]) -> Output:
    try:
        return engine.process(records)
    except CancelledError:
        raise
    except Exception as error:
        raise EngineFailed(str(error) if isinstance(error, TocsinError) else repr(error)) from error
