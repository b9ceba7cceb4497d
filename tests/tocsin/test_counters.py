import numpy as np

from stream.samples import parse_key
from tests.support.scoring import daily, noise, score, series
from tocsin.counters import Counters


def test_only_what_keeps_rising_and_is_not_converted_is_found():
    total = np.cumsum(5 + noise(3000))
    restarted = np.where(np.arange(3000) < 1700, total, total - total[1699])
    restarted[::50] = np.nan
    result = score(
        series({"level": noise(3000), "bytes": restarted, "bytes_total": total}, "net"),
        series(total, "ruled"),
        series(daily(3000), "smooth"),
        series(np.arange(3000) // 1000, "version"),
        rule=[{"name": "ruled", "counter": True}],
    )
    counters = Counters()
    assert not list(counters)
    for output in result.outputs:
        for scores in output.scores:
            counters.note(scores)
    assert [(parse_key(key).name, channel) for key, channel in counters] == [("net", "bytes")]
