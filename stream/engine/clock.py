"""The stream's clock: the time of sending up to which all input has been routed."""

import msgspec

from stream.log_records import Tick

# Order is kept behind an input partition for this long after anything was last known of it.
MAX_WAIT_MS = 600_000
# A longer wait for a tick means that tocsin itself was down, which says nothing of any partition.
MAX_TICK_MS = 10_000


class Mark(msgspec.Struct, array_like=True):
    watermark_ms: int = 0
    lost_ms: int = 0  # for how long it has neither moved nor been awaited


class Clock(msgspec.Struct):
    marks: dict[str, dict[int, Mark]] = {}  # by input topic and partition
    wall_ms: int = 0
    arrived_ms: int = 0  # everything sent before this is in
    ordered_ms: int = 0  # the same, but for partitions that have been given up on
    first_input_ms: int = 0
    last_input_ms: int = 0
    pause_ms: float = 0  # about the longest recent wait for any input

    @property
    def flow_ms(self) -> int:
        """The clock, stopped at the latest input."""
        return min(self.arrived_ms, self.last_input_ms)

    def advance(self, tick: Tick) -> int:
        """Return for how long no input at all had come, if it has now resumed after an unusual pause; else 0."""
        passed_ms = min(max(tick.wall_ms - self.wall_ms, 0), MAX_TICK_MS)
        self.wall_ms = max(self.wall_ms, tick.wall_ms)
        marks = [self._mark(topic, partition) for topic, count in tick.inputs.items() for partition in range(count)]
        for mark in marks:
            mark.lost_ms += passed_ms
        for progress in tick.progress:
            mark = self._mark(progress.topic, progress.partition)
            if progress.awaited or progress.watermark_ms > mark.watermark_ms:
                mark.watermark_ms, mark.lost_ms = max(mark.watermark_ms, progress.watermark_ms), 0
        self.arrived_ms = max(self.arrived_ms, min((mark.watermark_ms for mark in marks), default=0))
        awaited_ms = (mark.watermark_ms for mark in marks if mark.lost_ms <= MAX_WAIT_MS)
        self.ordered_ms = max(self.arrived_ms, min(awaited_ms, default=self.wall_ms if marks else 0))

        last_input_ms = max((progress.last_input_ms for progress in tick.progress), default=0)
        if last_input_ms <= self.last_input_ms:
            return 0
        pause_ms = last_input_ms - (self.last_input_ms or last_input_ms)
        unusual = pause_ms > max(1.5 * self.pause_ms, 5000)
        self.pause_ms = max(0.95 * self.pause_ms, min(pause_ms, max(4 * self.pause_ms, 60_000)))
        self.first_input_ms, self.last_input_ms = self.first_input_ms or last_input_ms, last_input_ms
        return pause_ms if unusual else 0

    def _mark(self, topic: str, partition: int) -> Mark:
        marks = self.marks.setdefault(topic, {})
        return marks.get(partition) or marks.setdefault(partition, Mark())
