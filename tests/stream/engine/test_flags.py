"""Series in which gauges stand beside flags, as a spacecraft's or a controller's do."""

import numpy as np
import pytest

from tests.support.scoring import noise, score, series

ROWS, START = 2400, 2000
pytestmark = pytest.mark.parametrize("detector", ["cs-lstm", "curriculum"])


def commanded(**channels):
    """These channels, beside twenty flags of which one pulses in about every tenth sample."""
    commands = np.random.default_rng(0).geometric(0.2, ROWS) * (noise(ROWS, 9) > 1.3)
    return series({f"command{number:02d}": commands == number for number in range(1, 21)} | channels)


def test_busy_flags_do_not_drown_a_gauge(detector):
    level = noise(ROWS)
    level[START : START + 10] += 7
    result = score(commanded(level=level), detector=detector)
    assert result.fired_rows[-1] in range(START, START + 10)
    assert result.fired[-1].channels[0].channel == "level"
    assert result.score[500 : START - 10].max() < 0.5 * result.score[START:].max()


def test_a_flag_that_stays_set_counts_among_busy_ones(detector):
    up = np.ones(ROWS)
    up[START : START + 60] = 0
    result = score(commanded(level=noise(ROWS), up=up), detector=detector)
    assert result.fired_rows[-1] in range(START, START + 20)
    assert result.fired[-1].channels[0].channel == "up"


def test_a_quiet_flag_counts_at_once_and_again(detector):
    up = np.ones(ROWS)
    up[[1000, START]] = 0
    assert score(series({"level": noise(ROWS), "up": up}), detector=detector).fired_rows == [1000, START]


def test_a_smooth_channel_that_turns_rough_alerts(detector):
    values = np.sin(np.arange(ROWS) / 40) + 0.01 * noise(ROWS)
    values[START:] += 0.1 * noise(ROWS - START, 1)
    assert score(values, detector=detector).fired_rows[0] in range(START, START + 50)


def test_peers_that_go_wrong_together_still_count(detector):
    load = noise(ROWS)
    load[START:] += 12
    history = series({f"c{channel}": load + 0.05 * noise(ROWS, channel + 1) for channel in range(4)})
    assert score(history, detector=detector).column("alerting")[START + 40 : START + 80].all()
