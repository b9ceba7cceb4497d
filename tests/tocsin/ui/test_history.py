"""What the page makes of the samples topic must be what the engine scored."""

import numpy as np
import pytest

from stream.engine.shaping import Shaper
from stream.kafka.log import encode_record
from stream.log_records import Block
from stream.replay import samples_of
from stream.settings import Settings
from tests.stream.engine.test_histograms import parts
from tests.stream.engine.test_replicas import run_of
from tests.support.scoring import noise, score, series
from tocsin.ui.history import _Sieve, rates_among


@pytest.mark.parametrize(
    ("given", "rates"),
    [
        ([series(50 + noise(40)), series(noise(40), "metric_2")], set()),
        (parts([[0.5] * 60, [0.05, 2]] * 20), {"rate"}),
        ([run_of(1, 0, 20), run_of(2, 22, 40)], {"value"}),
    ],
    ids=["an untyped gauge", "a histogram", "a counter that restarts"],
)
def test_past_values_are_those_that_were_scored(given, rates):
    result, samples = score(*given), Shaper(Settings().rules()).apply(samples_of(given))
    keys, channels, values = map(result.column, ("key", "channel", "value"))
    sieve = _Sieve(keys[0], 0, 2**50)
    sieve.take([encode_record(Block.of(samples, 1))])
    is_own = (keys == keys[0]).repeat(len(values) // len(keys)) & np.isfinite(values)
    scored = {name: values[is_own & (channels == name)].tolist() for name in set(channels)}
    drawn = {name: line["value"][np.isfinite(line["value"])].tolist() for name, line in sieve.lines().items()}
    assert drawn == scored
    assert rates_among(sieve.counters) & drawn.keys() == rates
    assert any(output.counters for output in result.outputs) == bool(rates)
