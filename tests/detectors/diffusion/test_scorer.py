"""The diffusion detectors as a user meets them, beyond the contract that all detectors share."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detectors.base import Frame, Names
from detectors.baseline.observer import DEFAULT_TOLERANCES, Baseline
from detectors.diffusion.scorer import DiffusionScorer
from detectors.registry import settings_of, shipped_model
from tests.support.scoring import MINUTE_MS, noise, runner, score, series
from trainer.fit import fit
from trainer.generator import wander

SHIPPED = shipped_model("curriculum")
BREAK = 1500


def pump(rows=1700, name="pump", broken=False):
    """Flow follows rpm. When broken it mirrors it instead, from a crossing on: the same values, just as smooth."""
    rng = np.random.default_rng(0)
    load = wander(rng, 1700, 8)
    load[BREAK - 1] = 0
    follows = np.where(broken & (np.arange(1700) >= BREAK) & (np.arange(1700) < BREAK + 60), -load, load)
    channels = {"flow": 40 + 3 * follows + 0.1 * noise(1700, 1), "hum": noise(1700, 2), "rpm": 1500 + 90 * load}
    return series({channel: values[:rows] for channel, values in channels.items()}, name)


@cache
def trained(detector):
    return fit([pump(1200)], detector, settings_of(detector, settings_of(detector, {}).TINY), start=None)


def frame_of(values, first_row=0, rows_of_channels=None, series_row=0):
    """Infinite values stand for cells that the sample does not have."""
    order = np.arange(values.shape[1]) if rows_of_channels is None else np.argsort(rows_of_channels)
    values = values[:, order]
    present = ~np.isinf(values)
    return Frame(
        np.full(len(values), series_row, np.int32),
        MINUTE_MS * (first_row + np.arange(len(values))),
        np.ones(len(values), bool),
        np.append(0, present.sum(1).cumsum()),
        np.nonzero(present)[1].astype(np.int32),
        values[present],
    )


def scored(scorer, baseline, frame, model):
    return scorer.score(frame, baseline.observe(frame, DEFAULT_TOLERANCES.repeat(len(frame.series))), model)


def errors_of(history, *stretches, scorer=None, baseline=None, rows_of_channels=None):
    """Each sample's largest error, in spreads. Each stretch is a model and the row up to which it scores."""
    order = range(len(history.channels)) if rows_of_channels is None else np.argsort(rows_of_channels)
    scorer = scorer or DiffusionScorer(Names([history.key], [history.channels[i] for i in order]), runner())
    baseline, parts, start = baseline or Baseline(scorer.names), [], 0
    for model, end in stretches:
        parts.append(scored(scorer, baseline, frame_of(history.values[start:end], start, rows_of_channels), model))
        start = end
    parts.append(scorer.flush(np.array([0]), model))
    np.testing.assert_array_equal(np.concatenate([part.frame.time_ms for part in parts]), MINUTE_MS * np.arange(start))
    errors = [np.nan_to_num(np.abs(part.frame.value - part.mean) / part.spread) for part in parts]
    return np.concatenate(
        [np.maximum.reduceat(e, p.frame.first_cell[:-1]) for e, p in zip(errors, parts, strict=True) if len(e)]
    )


@pytest.mark.parametrize("kind", ["shipped", "curriculum", "tfcid"])
def test_a_broken_relation_between_channels_that_look_normal_alone_is_caught(kind):
    model, history = SHIPPED if kind == "shipped" else trained(kind), pump(broken=True)
    result = score(history, model=model)
    [row] = result.fired_rows
    assert BREAK <= row < BREAK + 60
    assert {culprit.channel for culprit in result.fired[0].channels[:2]} == {"flow", "rpm"}
    assert not score(pump(), model=model).fired


@pytest.mark.parametrize("kind", ["shipped", "curriculum"])
def test_a_channel_is_not_blamed_for_the_silence_of_its_peer(kind):
    history = pump()
    history.values[1300:1600, 0] = np.nan
    assert not score(history, model=SHIPPED if kind == "shipped" else trained(kind)).fired


@pytest.mark.parametrize("row", range(300, 304))
def test_the_healthy_neighbours_of_a_drop_are_not_taken_for_a_rise(row):
    history = pump(400)
    history.values[row : row + 15, 0] -= 40
    result = score(history, model=SHIPPED)
    assert result.fired_rows == [row]
    assert result.fired[0].channels[0].value < result.fired[0].channels[0].lower
    flow, expected = history.values[:, 0], result.column("expected")[::3]
    assert (flow - expected)[row - 8 : row + 25].max() < 10


def test_alone_neither_of_those_channels_raises_an_alert():
    flow, _, rpm = pump(broken=True).values.T
    assert not score(series(flow, "flow"), series(rpm, "rpm"), model=SHIPPED).fired


@pytest.mark.parametrize("detector", ["curriculum", "tfcid"])
def test_training_beats_linear_interpolation(detector):
    values = np.sin(np.arange(1300) / 1.5) + 0.03 * noise(1300)
    small = settings_of(detector, {"channel_masks": False, "width": 32, "depth": 1, "batch": 16})
    model = fit([series(values[:1000])], detector, small, start=None, steps=250)
    error = np.abs(score(series(values), model=model).column("expected") - values)[1000:-4].mean()
    known = np.flatnonzero(np.arange(1300) // small.block % 2)
    assert error < 0.5 * np.abs(np.interp(np.arange(1300), known, values[known]) - values).sum() / len(known)


@pytest.mark.parametrize("width", [1, 64, 150])
def test_the_shipped_model_scores_any_width(width):
    load = np.sin(np.arange(400) / 30)
    history = series({f"c{channel:03d}": load + 0.1 * noise(400, channel) for channel in range(width)})
    culprits = history.values[:, -max(width // 16, 1) :]
    culprits[350:355] += 10
    result = score(history, model=SHIPPED)
    assert result.fired_rows[0] in range(346, 355)
    assert result.fired[0].channels[0].channel in history.channels[-culprits.shape[1] :]


def test_a_tfcid_series_without_a_model_is_scored_by_its_shipped_one():
    outputs = score(pump(200), detector="tfcid").outputs
    assert {part.model for output in outputs for part in output.scores} == {"tfcid@shipped"}


@settings(derandomize=True, max_examples=8, deadline=None)
@given(st.lists(st.integers(1, 149), unique=True, max_size=6), st.permutations(range(3)), st.booleans())
def test_sampled_scores_depend_neither_on_cuts_nor_on_rows(cuts, rows_of_channels, own_model):
    model = trained("tfcid") if own_model else SHIPPED
    model = model.with_manifest(settings=model.manifest.settings | {"steps": 2, "samples": 2, "start": "noise"})
    history = pump(150)
    history.values[:80, 1], history.values[::7, 0], history.values[120:130, 2] = np.inf, np.inf, np.nan
    cut = errors_of(history, *((model, end) for end in [*sorted(cuts), 150]), rows_of_channels=rows_of_channels)
    np.testing.assert_allclose(cut, errors_of(history, (model, 150)), rtol=1e-4, atol=1e-4)


def test_a_series_goes_on_after_a_flush():
    history = pump(200)
    scorer = DiffusionScorer(Names([history.key], history.channels), runner())
    baseline = Baseline(scorer.names)
    errors_of(history, (SHIPPED, 101), scorer=scorer, baseline=baseline)
    assert scorer.flush(np.array([0]), SHIPPED) is None
    later = scored(scorer, baseline, frame_of(history.values[101:], 101), SHIPPED)
    assert later.frame.time_ms[0] == 101 * MINUTE_MS
    assert len(later.frame.time_ms) >= 99 - settings_of("curriculum", {}).look_ahead
    assert np.isfinite(later.mean).all()


def test_a_forgotten_series_leaves_nothing_behind():
    history = pump(200)
    scorer = DiffusionScorer(Names([history.key], history.channels), runner())
    errors_of(history, (trained("curriculum"), 200), scorer=scorer)
    scorer.forget(np.array([0]), np.arange(3))
    assert not any(any(table.rows.tobytes()) for table in scorer.tables().values())


def test_a_change_of_model_needs_no_warm_up_and_makes_no_burst():
    far_sighted = SHIPPED.with_manifest(settings=SHIPPED.manifest.settings | {"hop": 28})
    history = pump(500)
    errors = errors_of(history, (far_sighted, 250), (trained("tfcid"), 400), (SHIPPED, 500))
    assert (errors[64:] > 0).all()
    assert errors[220:].max() < 1.5 * errors_of(pump(500), (trained("tfcid"), 500)).max() + 0.5


def test_another_series_with_the_same_channels_is_not_held_to_that_ones_levels():
    other = pump(600, "bigger pump")
    other.values[:, 0] *= 50
    assert not score(other, model=trained("curriculum")).fired


def test_the_shipped_weights_are_small_and_have_seen_no_real_series():
    assert len(SHIPPED.weights_file) < 2_000_000
    assert (SHIPPED.manifest.trained_on, SHIPPED.manifest.channels) == (None, [])
