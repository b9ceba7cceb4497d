"""A partition of the samples topic, written by hand, and an engine that reads it."""

from dataclasses import replace

import numpy as np

from stream.engine.engine import Engine
from stream.log_records import Block, Progress, Tick
from stream.samples import Samples, series_key
from stream.settings import Settings
from stream.texts import Texts
from tests.support.scoring import START_MS, Result, runner


def cells(rows):
    """`rows` are (name, time_ms, channel, value)."""
    names, time_ms, channels, values = zip(*rows, strict=True)
    (names, series), (channels, channel) = (np.unique(column, return_inverse=True) for column in (names, channels))
    return Samples(
        keys=Texts.of([series_key(name, {}) for name in names.tolist()]),
        channels=channels.tolist(),
        series=series.astype(np.int32),
        channel=channel.astype(np.int32),
        time_ms=np.array(time_ms, np.int64),
        value=np.array(values, float),
        counter=np.zeros(len(rows), bool),
        origin=np.zeros(len(rows), np.int64),
    )


class Log:
    def __init__(self, partitions=1, **settings):
        self.settings, self.partitions = Settings(**settings), partitions
        self.now_ms, self.last_input_ms, self.offset, self.records = START_MS, 0, 0, []

    def send(self, rows, partition=0, counter=False):
        """One record, sent now."""
        self.offset += 1
        samples = replace(cells(rows), origin=np.full(len(rows), self.offset), counter=np.full(len(rows), counter))
        self.records.append(Block.of(samples, self.now_ms, "in", partition))
        self.last_input_ms = self.now_ms

    def wait(self, seconds, stuck_ms=None, awaited=False):
        """Time passes and a tick is written. `stuck_ms` is where the last input partition's router has got to."""
        self.now_ms += int(seconds * 1000)
        marks = [self.now_ms] * (self.partitions - 1) + [stuck_ms or self.now_ms]
        progress = [Progress("in", index, mark, self.last_input_ms, awaited) for index, mark in enumerate(marks)]
        self.records.append(Tick(self.now_ms, {"in": self.partitions}, progress, self.settings.rules().joins()))

    def engine(self):
        return Engine(self.settings, runner(), lead=True, pulses=True)

    def read(self):
        return Result([self.engine().process(self.records)])
