"""A log of one-minute series with people's actions between their samples, and engines that read it."""

from dataclasses import replace

import numpy as np

from stream.control.actions import Action, Feedback
from stream.incidents.tracker import Tracker
from stream.kafka.log import decode_record, encode_record
from stream.log_records import Act, Ask, Block
from tests.support.log import Log, cells
from tests.support.scoring import MINUTE_MS, START_MS, Result


class Steered(Log):
    """Every record goes through its encoding, and to the engine at once."""

    def __init__(self, **settings):
        super().__init__(**settings)
        self.live, self.tracker, self.outputs, self.row, self._done = self.engine(), Tracker(1), [], 0, 0

    @property
    def result(self):
        return Result(self.outputs)

    def alerts(self, name=None):
        """The state, the row and the end's reason of each event."""
        return [
            (one.state, ((one.ended_at or one.started_at) - START_MS) // MINUTE_MS, one.end_reason)
            for one in self.result.alerts
            if name in (None, one.name)
        ]

    def play(self, **series):
        """An hour at a time, with a tick after each."""
        rows = len(next(iter(series.values())))
        for first in range(0, rows, 60):
            hour = range(first, min(first + 60, rows))
            times_ms = {row: START_MS + (self.row + row) * MINUTE_MS for row in hour}
            samples = cells([(name, times_ms[row], "value", own[row]) for row in hour for name, own in series.items()])
            self.now_ms = self.last_input_ms = times_ms[hour[-1]]
            origin = self.offset + np.arange(len(samples))
            self.records.append(Block.of(replace(samples, origin=origin), self.now_ms, "in", 0))
            self.offset += len(samples)
            self.wait(5)
        self.row += rows
        self.read_on()

    def act(self, deed):
        """Returns the action's id, and how many series it touched."""
        action = Action(f"action{len(self.records)}", self.now_ms, "ana", "", deed)
        self.records.append(Act(self.live.acted, action))
        return action.id, self.read_on().replies[-1].series

    def judge(self, verdict):
        """The latest alert."""
        return self.act(Feedback(self.result.alerts[-1].id, verdict, self.result.alerts[-1:]))[0]

    def ask(self, question):
        self.records.append(Ask("question", question))
        return self.read_on().replies[-1]

    def read_on(self):
        output = self.live.process([decode_record(encode_record(one)) for one in self.records[self._done :]])
        self._done = len(self.records)
        for pulse in output.pulses:
            self.tracker.take(pulse)
        output.incidents = self.tracker.advance(self.now_ms + 15_000)
        for decision in (decision for pulse in output.pulses for decision in pulse.decisions):
            output.incidents += self.tracker.decide(decision)
        self.outputs.append(output)
        return output

    def check_recovery(self):
        """The same output from one call, and from an engine that is restored after every record but a block."""
        at_once, engine, outputs = self.read(), self.engine(), []
        for record in self.records:
            outputs.append(engine.process([record] * (1 + isinstance(record, Act))))
            if not isinstance(record, Block):
                arrays, engine = engine.snapshot(), self.engine()
                engine.restore(arrays)
        for other in (at_once, Result(outputs)):
            outline = [[(one.id, one.state, one.ended_at) for one in result.alerts] for result in (other, self.result)]
            assert sorted(outline[0]) == sorted(outline[1])
            np.testing.assert_allclose(np.sort(other.score), np.sort(self.result.score), atol=1e-3, rtol=1e-3)
