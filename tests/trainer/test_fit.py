import numpy as np
import pytest

from detectors.errors import TocsinError
from detectors.registry import settings_of, shipped_model, with_settings
from tests.support.scoring import noise, score, series
from trainer.fit import fit, starting_point
from trainer.generator import generate
from trainer.incidents import plant

SETTINGS = settings_of("cs-lstm", {})


def tuned(*histories, **options):
    return fit(histories, "cs-lstm", SETTINGS, start=shipped_model("cs-lstm"), **options)


def zigzag(seed, rows=3000):
    """Each value undoes the one before, far more than in anything that the shipped weights have seen."""
    values = noise(rows, seed)
    for row in range(3, rows):
        values[row] += -0.9 * values[row - 3]
    return series(values)


def test_training_improves_the_forecast_of_other_series_of_the_kind():
    def error(model):
        result = score(zigzag(1), model=model)
        return np.nanmean(np.abs(result.column("expected") - result.column("value")))

    assert error(tuned(zigzag(0), steps=120)) < 0.9 * error(None)


def test_training_is_seeded_and_reports_progress():
    progress = []
    models = [
        fit([zigzag(0, 600)], "cs-lstm", SETTINGS, start=None, steps=10, seed=seed, on_progress=progress.append)
        for seed in (1, 1, 2)
    ]
    assert models[0].manifest == models[1].manifest != models[2].manifest
    assert progress[:10] == pytest.approx(np.arange(1, 11) / 10)


@pytest.mark.parametrize(
    "values", [50 + noise(150), np.full(150, 3.0), np.r_[noise(149), 1e300]], ids=["noise", "flat", "huge"]
)
def test_150_rows_give_a_model_that_works(values):
    later = 50 + noise(1000, 1)
    later[900] += 20
    assert score(later, model=tuned(series(values), steps=20)).fired_rows == [900]


def test_a_short_ordinary_history_leaves_the_scores_as_they_were():
    history = series(50 + np.random.default_rng(0).standard_t(3, 600))
    np.testing.assert_array_equal(score(history, model=tuned(history)).score, score(history).score)


def test_too_little_data_is_named():
    with pytest.raises(TocsinError, match="at least 150 values; the longest, pump, has 149"):
        tuned(series(noise(20), "fan"), series(np.r_[noise(149), [np.nan] * 99], "pump"))


def test_shipped_weights_are_the_start_only_where_they_fit():
    assert starting_point("cs-lstm", SETTINGS) is shipped_model("cs-lstm")
    assert starting_point("cs-lstm", settings_of("cs-lstm", {}, "paper")) is None


def test_a_setting_that_shapes_the_weights_cannot_be_changed_for_scoring():
    with pytest.raises(TocsinError, match="changing block needs `tocsin train`"):
        with_settings(shipped_model("cs-lstm"), {"block": "8"})


def test_sampler_settings_can_be_changed_for_scoring():
    changed = with_settings(shipped_model("curriculum"), {"steps": "3"})
    assert (changed.weights_file, changed.manifest.settings["steps"]) == (shipped_model("curriculum").weights_file, 3)


@pytest.mark.parametrize("seed", range(40))
def test_planting_changes_generated_series_only_where_it_says(seed):
    rng = np.random.default_rng(seed)
    history = generate(rng, 1500)
    disturbed, planted = plant(history, rng)
    assert not np.isinf(disturbed.values).any()
    np.testing.assert_array_equal(disturbed.values[~planted], history.values[~planted])
    assert 0 < planted.mean() < 0.25
    assert (disturbed.values[planted] != history.values[planted]).any()
