"""Kinds of incident that imputation errors alone would miss, or lose among routine ones."""

import numpy as np
import pytest

from detectors.registry import settings_of, shipped_model
from tests.detectors.diffusion.test_scorer import evidence_of
from tests.support.scoring import noise, score, series
from trainer.fit import fit

SHIPPED = shipped_model("curriculum")
WITHOUT_NOVELTY = SHIPPED.with_manifest(settings=SHIPPED.manifest.settings | {"novelty": 0})
ROWS, START = 2400, 2000


def news_in(values, model=SHIPPED):
    """The novelty term alone."""
    plain = model.with_manifest(settings=model.manifest.settings | {"novelty": 0})
    return evidence_of(series(values), (model, ROWS)) - evidence_of(series(values), (plain, ROWS))


def commanded(**channels):
    """These channels, beside twenty flags of which one pulses in about every tenth sample."""
    commands = np.random.default_rng(0).geometric(0.2, ROWS) * (noise(ROWS, 9) > 1.3)
    return series({f"command{number:02d}": commands == number for number in range(1, 21)} | channels)


def test_busy_flags_do_not_drown_a_gauge():
    level = noise(ROWS)
    level[START : START + 10] += 7
    result = score(commanded(level=level), model=SHIPPED)
    assert result.fired_rows[-1] in range(START, START + 10)
    assert result.fired[-1].channels[0].channel == "level"
    assert result.score[500 : START - 10].max() < 0.5 * result.score[START:].max()


def test_a_flag_that_stays_set_counts_among_busy_ones():
    up = np.ones(ROWS)
    up[START : START + 60] = 0
    result = score(commanded(level=noise(ROWS), up=up), model=SHIPPED)
    assert result.fired_rows[-1] in range(START, START + 20)
    assert result.fired[-1].channels[0].channel == "up"


def test_a_quiet_flag_counts_at_once_and_again():
    up = np.ones(ROWS)
    up[[1000, START]] = 0
    assert score(series({"level": noise(ROWS), "up": up}), model=SHIPPED).fired_rows == [1000, START]


def lively_then_still():
    values = noise(ROWS)
    values[START:] *= 0.02
    return values


def smooth_then_rough():
    values = np.sin(np.arange(ROWS) / 40) + 0.01 * noise(ROWS)
    values[START:] += 0.1 * noise(ROWS - START, 1)
    return values


def beyond_its_range():
    values = np.sin(np.arange(ROWS) / 40) + 0.01 * noise(ROWS)
    values[START:] *= np.minimum(1 + np.arange(ROWS - START) / 100, 1.6)
    return values


@pytest.mark.parametrize("values", [lively_then_still, smooth_then_rough, beyond_its_range])
def test_what_a_channel_has_never_done_stands_out(values):
    news = news_in(values())
    assert news[START + 50 :].max() > max(0.5, 3 * news[1000 : START - 10].max())


def test_a_frequent_burst_is_less_news_than_its_first():
    often, once = noise(ROWS), noise(ROWS)
    for row in range(START % 25, ROWS, 25):
        often[row : row + 3] += 12
    once[START : START + 3] += 12
    routine, first = (news_in(values)[START : START + 3].max() for values in (often, once))
    assert first > 3 * routine


def test_peers_that_go_wrong_together_still_count():
    load = noise(ROWS)
    load[START:] += 5
    history = series({f"c{channel}": load + 0.05 * noise(ROWS, channel + 1) for channel in range(4)})
    evidence = evidence_of(history, (WITHOUT_NOVELTY, ROWS))
    assert evidence[START + 40 : START + 80].min() > evidence[500 : START - 10].mean() * 2


def test_a_calm_new_level_stops_being_news_under_a_model_that_knows_only_the_old_one():
    values = noise(ROWS)
    values[1200:] += 30
    model = fit([series(values[:1000])], "curriculum", settings_of("curriculum", {}), start=SHIPPED, steps=100)
    news = news_in(values, model)
    assert news[1750:1850].max() < 0.05 * news[1200:].max()
