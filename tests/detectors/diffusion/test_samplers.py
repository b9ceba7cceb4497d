"""The solvers on Gaussian data, for which the best denoiser and every solver's goal are known exactly."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from detectors.diffusion.samplers import Schedule, keyed_noise, median, schedule_named, solve

MEAN, DEVIATION = 1.5, 0.5
COSINE = schedule_named("cosine")


def marginal(schedule, level):
    alpha, sigma = schedule.alpha[level], schedule.sigma[level]
    return alpha * MEAN, math.hypot(alpha * DEVIATION, sigma)


def shrinkage(schedule, level):
    """The slope of the best clean estimate in the standardised state."""
    return schedule.alpha[level] * DEVIATION**2 / marginal(schedule, level)[1]


def sample(sampler, steps, standard, schedule=COSINE):
    def denoise(state, level):
        centre, deviation = marginal(schedule, level)
        clean = MEAN + shrinkage(schedule, level) * (state - centre) / deviation
        return (schedule.alpha[level] * state - clean) / schedule.sigma[level]

    def noise(level):
        return torch.randn(standard.shape, generator=torch.Generator().manual_seed(level), dtype=torch.float64)

    centre, deviation = marginal(schedule, schedule.levels)
    return solve(sampler, schedule, steps, denoise, centre + deviation * standard, noise)


def flow_error(sampler, steps, schedule=COSINE):
    """The exact flow keeps the standardised state, down to the last level."""
    standard = torch.linspace(-2, 2, 9, dtype=torch.float64)
    exact = MEAN + shrinkage(schedule, schedule.descent(steps)[-1]) * standard
    return (sample(sampler, steps, standard, schedule) - exact).abs().max().item()


@pytest.mark.parametrize("sampler", ["ddim", "dpm++"])
def test_deterministic_solvers_follow_the_exact_flow(sampler):
    assert flow_error(sampler, 1000) < 0.003
    assert flow_error(sampler, 50, schedule_named("quadratic")) < 0.06


def test_ddim_is_of_first_order_and_dpm_solver_of_second():
    # Orders are in the stride of log(alpha / sigma), so on this schedule twice the steps halve every stride.
    angles = torch.linspace(4, -8, 1001, dtype=torch.float64).exp().atan()
    even = Schedule(angles.sin().tolist(), angles.cos().tolist())
    for sampler, gain in (("ddim", 2), ("dpm++", 4)):
        assert flow_error(sampler, 100, even) / flow_error(sampler, 200, even) == pytest.approx(gain, rel=0.1)
    assert flow_error("dpm++", 25) < flow_error("ddim", 25) / 3


def test_ancestral_sampling_draws_from_the_data():
    drawn = sample("ddpm", 500, torch.randn(20_000, generator=torch.Generator().manual_seed(0), dtype=torch.float64))
    assert drawn.mean().item() == pytest.approx(MEAN, abs=0.015)
    assert drawn.std().item() == pytest.approx(DEVIATION, abs=0.015)


@pytest.mark.parametrize("sampler", ["ddpm", "ddim", "dpm++"])
def test_one_step_gives_the_mean(sampler):
    assert sample(sampler, 1, torch.zeros(1, dtype=torch.float64)).item() == pytest.approx(MEAN)


def test_the_schedules_end_where_the_published_ones_do():
    assert 1 / COSINE.alpha[1000] == pytest.approx(20_291, abs=1)
    assert schedule_named("quadratic").alpha[50] ** 2 == pytest.approx(3.4e-5, rel=0.02)


@settings(derandomize=True, max_examples=30)
@given(st.integers(1, 1000))
def test_levels_fall_strictly_and_never_reach_zero(steps):
    levels = COSINE.descent(steps)
    assert levels == sorted(set(levels), reverse=True)
    assert (levels[0], len(levels), min(levels) > 0) == (1000, steps, True)


def test_noise_is_standard_normal_and_unrelated_between_neighbours():
    seeds = 1_800_000_000_000 + torch.arange(200)
    noise = keyed_noise(seeds, 0, 32, 16)
    assert noise.mean().item() == pytest.approx(0, abs=0.01)
    assert noise.std().item() == pytest.approx(1, abs=0.01)
    assert (noise**4).mean().item() == pytest.approx(3, abs=0.1)
    for other in (keyed_noise(seeds, 1, 32, 16), *(noise.roll(1, axis) for axis in range(3))):
        assert (noise * other).mean().item() == pytest.approx(0, abs=0.015)


def test_noise_does_not_depend_on_the_batch():
    alone = keyed_noise(torch.tensor([-7]), 3, 8, 2)
    assert torch.allclose(keyed_noise(torch.tensor([1, -7]), 3, 8, 40)[1:, :, :2], alone)


def test_the_median_of_an_even_count_lies_between_the_middle_two():
    assert median(torch.tensor([9.0, 1.0, 2.0, 4.0])) == 3
