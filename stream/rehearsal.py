"""Compiles the inner loops, or loads them from Numba's cache, before any input waits for them.

`python -m stream.rehearsal [FORMAT ...]` fills that cache after an install, for these topic formats too.
"""

import sys
from collections.abc import Iterable

import numpy as np

from detectors.base import Infer
from detectors.baseline import channel, corrections
from detectors.registry import DEFAULT_DETECTOR
from detectors.runner import Runner
from stream.encode import Encoder
from stream.engine.engine import Engine
from stream.formats.base import decoder_for
from stream.formats.inputs import Input
from stream.kafka.batches import pack, unpack
from stream.log_records import Block, Progress, Record, Tick
from stream.rules import Rule
from stream.samples import Samples, series_key
from stream.settings import Settings
from stream.texts import Texts


def precompile(detectors: Iterable[str], infer: Infer) -> None:
    count = 130
    zeros, time_ms = np.zeros(count, np.int32), np.arange(count) * 1000
    keys = Texts.of([series_key("x", {})]).take(zeros[:1])
    samples = Samples(keys, ["value"], zeros, zeros, time_ms, np.sin(time_ms), zeros > 0, time_ms)
    records: list[Record] = [Block.of(samples, 1), Tick(1, {"x": 1}, [Progress("x", 0, 60_000, 1)])]
    rules = [Rule.model_validate({"limit": {"above": 2}})]
    for detector in detectors:
        engine = Engine(Settings.model_construct(detector=detector, rule=rules), infer, pulses=True)
        for scores in engine.process(records).scores:
            Encoder().scores(scores)
    decoder_for(Input()).decode([b'{"name":"x","value":0}'], time_ms[:1])
    corrections.unlearn(np.zeros(1, channel.STATE), 0, 0, 0, 0.0, 0.0)
    unpack(pack([b""], 0, [b""], partitions=2)[0][1], 0)


if __name__ == "__main__":
    precompile([DEFAULT_DETECTOR], Runner("cpu"))
    for name in sys.argv[1:]:
        decoder_for(Input(format=name))
