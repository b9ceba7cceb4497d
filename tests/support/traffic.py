"""Input that keeps flowing while faults are inflicted."""

import asyncio
import json
import random
import threading
from dataclasses import dataclass

from stream.kafka.wire import Wire, now_ms
from tests.support.oracle import START_MS, message

SERIES = 24
RULED = 2, 5
# Old series come to take their incidents for normal, so there are always some young ones too.
GENERATION_STEPS = 300
CLOCK_STEPS = 5


def ruled(series, generation, age, is_calm=False):
    """A second apart: a series that a join no longer makes is given up only after 5 of its intervals."""
    own = {"labels": {"generation": str(generation)}, "timestamp": START_MS + 1000 * age}
    return message(series, age, f"ruled_{series}", is_calm) | own


@dataclass
class Device:
    """It dates its samples by its own clock, which is off by `skew_ms` for the next `wrong_samples`."""

    skew_ms: int = 0
    wrong_samples: float = 0

    def time_ms(self):
        if self.wrong_samples <= 0:
            return now_ms()
        self.wrong_samples -= 1
        return now_ms() + self.skew_ms


class Traffic(threading.Thread):
    """Unkeyed samples, with gaps, so that at any moment some are held back and some alert is open.

    Rules may change for the series named `ruled_*`, and those named `clock` are of `devices`. `sent` has the others.
    """

    def __init__(self, deployment, step_s):
        super().__init__(daemon=True)
        self.deployment, self.sent, self.steps, self.over = deployment, [], 0, threading.Event()
        self.devices = [Device() for _ in range(3)]
        self.is_calm = False  # there are no more incidents, and every series that has stopped comes back
        self._step_s, self._ages, self._noise = step_s, [], random.Random(0)

    def run(self):
        asyncio.run(self._send())

    def ruled_ms(self):
        """The time of the next sample of each ruled series, by its name and its label's value."""
        return {
            (f"ruled_{series}", str(generation)): ruled(series, generation, age)["timestamp"]
            for generation, age in enumerate(self._ages)
            for series in RULED
        }

    async def _send(self):
        topic = self.deployment.input_topic
        async with Wire(self.deployment.settings, [topic]) as wire:
            count = wire.partition_count(topic)
            while not self.over.wait(self._step_s):
                untouched, touched = self._messages(self.steps, self.is_calm)
                values = [json.dumps(one).encode() for one in untouched + touched]
                parts = [(values[own::count], (own + self.steps) % count) for own in range(count)]
                await wire.send([batch for part, own in parts for batch in wire.batches(topic, part, partition=own)])
                self.sent += untouched
                self.steps += 1

    def _messages(self, step, is_calm):
        untouched = [message(series, step, "m", is_calm) for series in range(SERIES) if (step + 7 * series) % 200]
        touched = []
        if step % GENERATION_STEPS == 0 and not is_calm:
            self._ages.append(0)
        for generation in range(0 if is_calm else len(self._ages) - 1, len(self._ages)):
            age = self._ages[generation]
            self._ages[generation] += 1
            untouched += [message(series, age, f"young{generation}", is_calm) for series in range(2, 8)]
            touched += [ruled(series, generation, age, is_calm) for series in RULED]
        for number, device in enumerate(self.devices[:] if step % CLOCK_STEPS == 0 else []):
            sample = {"name": "clock", "labels": {"n": str(number)}, "timestamp": device.time_ms()}
            touched.append(sample | {"value": self._noise.gauss(50, 1)})
        return untouched, touched
