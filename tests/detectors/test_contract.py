"""What every registered detector must do. Each one's shipped model is driven through the engine."""

import numpy as np
import pytest

from detectors.model import Model
from detectors.registry import DETECTORS, settings_of, shipped_model
from stream.engine.engine import Engine
from stream.replay import replay, samples_of
from stream.settings import Settings
from tests.support.scoring import Result, noise, runner, score, series

ROWS = 400


def plant(seed, name="plant", rows=ROWS):
    wave = np.sin(2 * np.pi * np.arange(rows) / 24)
    return series(
        {"flow": 40 + 3 * wave + 0.3 * noise(rows, seed), "rpm": 1500 + 90 * wave + 9 * noise(rows, seed + 100)}, name
    )


@pytest.fixture(params=DETECTORS)
def model(request):
    return shipped_model(request.param)


def assert_equal(one, other):
    np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-4)


def rows_of(history, start, end):
    return history._replace(time_ms=history.time_ms[start:end], values=history.values[start:end])


@pytest.mark.parametrize(
    "values",
    [
        np.zeros(ROWS),
        np.full(ROWS, 7.25),
        np.full(ROWS, np.nan),
        np.where(noise(ROWS) > 0, noise(ROWS, 1), np.nan),
        1e12 + noise(ROWS),
        1e-300 * noise(ROWS),
        1e300 * noise(ROWS),
        np.where(np.arange(ROWS) % 150 == 149, -1.7e308, noise(ROWS)),
    ],
    ids=["zero", "flat", "all missing", "half missing", "offset", "tiny", "huge", "huge spikes"],
)
def test_every_sample_gets_one_finite_score(model, values):
    history = series({"a": values, "b": values[::-1]})
    result = score(history, model=model)
    np.testing.assert_array_equal(result.column("time_ms"), history.time_ms)
    assert np.isfinite(result.score).all()
    assert (result.score >= 0).all()


def test_scoring_starts_within_100_samples(model):
    result = score(plant(0), model=model)
    warming_up = result.column("warming_up")
    assert warming_up[0]
    assert not warming_up[100:].any()
    assert (result.score[warming_up] == 0).all()
    assert (result.score[100:] > 0).all()


def test_scores_are_the_same_after_save_and_load(model, tmp_path):
    model.save(tmp_path)
    loaded = Result(list(replay([samples_of([plant(0)])], Settings(), Model.load(tmp_path))))
    np.testing.assert_array_equal(loaded.score, score(plant(0), model=model).score)


@pytest.mark.parametrize("size", [1, 37])
def test_scores_do_not_depend_on_batch_size(model, size):
    history = plant(0, rows=200)
    chunks = [samples_of([rows_of(history, start, start + size)]) for start in range(0, 200, size)]
    assert_equal(Result(list(replay(chunks, Settings(), model, runner()))).score, score(history, model=model).score)


def test_scores_do_not_depend_on_companions(model):
    companions = [plant(1, "before", 250), series(1e9 * noise(150), "wild")]
    together = score(companions[0], plant(0), companions[1], model=model)
    assert_equal(together.column("score", "plant"), score(plant(0), model=model).score)


def test_a_restored_engine_goes_on_as_if_unbroken(model):
    history = plant(0)
    history.values[245:255, 0] += 20
    first, second = (Engine(Settings(), runner(), model=model) for _ in range(2))
    outputs = [first.process_file_chunk(samples_of([rows_of(history, 0, 260)]))]
    second.restore(first.snapshot())
    outputs += [second.process_file_chunk(samples_of([rows_of(history, 260, ROWS)])), second.finish()]
    unbroken = score(history, model=model)
    assert_equal(Result(outputs).score, unbroken.score)
    assert [(a.id, a.state) for a in Result(outputs).alerts] == [(a.id, a.state) for a in unbroken.alerts] != []


def test_the_future_is_not_used(model):
    history, changed = plant(0), plant(0)
    changed.values[300:] += 50
    known = 300 - getattr(settings_of(model.manifest.detector, model.manifest.settings), "look_ahead", 0)
    plain, other = score(history, model=model).score, score(changed, model=model).score
    assert_equal(plain[:known], other[:known])
    assert other[300] > plain[300]


def test_a_planted_spike_is_found_and_blamed(model):
    history = plant(0)
    history.values[333, 1] += 600
    result = score(history, model=model)
    assert result.score.argmax() == 333
    [alert] = result.fired
    assert alert.channels[0].channel == "rpm"
    assert alert.channels[0].upper < alert.channels[0].value == history.values[333, 1]
