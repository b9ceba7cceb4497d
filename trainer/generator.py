"""Generated series of many kinds. The shipped weights have seen nothing else."""

import numpy as np

from detectors.base import History
from detectors.compiled import compiled
from detectors.time_units import DAY_MS, MINUTE_MS
from stream.samples import series_key

START_MS = 1_700_000_000_000
INTERVALS_MS, INTERVAL_SHARES = (
    [1000, 10_000, MINUTE_MS, 5 * MINUTE_MS, 15 * MINUTE_MS, 60 * MINUTE_MS],
    [4, 4, 50, 32, 5, 5],
)


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


@compiled()
def _filter(shocks: np.ndarray, keep: float) -> np.ndarray:
    out = shocks.copy()
    for row in range(1, len(out)):
        out[row] += keep * out[row - 1]
    return out


def wander(rng: np.random.Generator, rows: int, memory_rows: float) -> np.ndarray:
    """Gaussian noise of unit variance that forgets over about `memory_rows`."""
    keep = np.exp(-1 / memory_rows)
    shocks = rng.normal(size=rows)
    shocks[1:] *= np.sqrt(1 - keep**2)
    return _filter(shocks, keep)


def _wave(rng: np.random.Generator, turns: np.ndarray) -> np.ndarray:
    """A random periodic shape between 0 and 1, at these phases."""
    grid, kind = np.linspace(0, 1, 2048, endpoint=False), rng.random()
    if kind < 0.55:
        decay, harmonics = rng.uniform(0.7, 2.5), np.arange(1, rng.choice([2, 3, 5, 12]))
        shape = sum(rng.normal(1) / k**decay * np.sin(2 * np.pi * (k * grid + rng.random())) for k in harmonics)
    elif kind < 0.8:
        distances = [(grid - rng.random() + 0.5) % 1 - 0.5 for _ in range(rng.integers(1, 5))]
        shape = sum(rng.normal(1) * np.exp(-0.5 * (d / log_uniform(rng, 0.01, 0.2)) ** 2) for d in distances)
    elif kind < 0.92:
        shape = np.tanh((np.sin(2 * np.pi * grid) + rng.uniform(-0.7, 0.7)) * log_uniform(rng, 2, 100))
    else:
        shape = grid * rng.choice([-1, 1])
    scaled = (shape - np.min(shape)) / (np.ptp(shape) + 1e-9)
    return np.interp((turns + rng.random()) % 1, grid, scaled, period=1)


def _daily(rng: np.random.Generator, time_ms: np.ndarray) -> np.ndarray:
    days, rows = time_ms / DAY_MS, len(time_ms)
    day_rows = DAY_MS / (time_ms[1] - time_ms[0])
    shape = _wave(rng, days + log_uniform(rng, 1e-4, 1e-2) * wander(rng, rows, day_rows))
    shape *= np.exp(log_uniform(rng, 0.003, 0.2) * wander(rng, rows, day_rows))
    if rng.random() < 0.4:
        shape *= np.where((days + rng.integers(7)) % 7 >= 5, rng.uniform(0.05, 1.2), 1)
    if rng.random() < 0.6:
        # Holidays and campaigns: some hours, now and then, are smoothly much busier or quieter.
        for day in rng.uniform(days[0], days[-1], rng.poisson(min(days[-1] - days[0], 100) / 3)):
            shape *= np.exp(rng.normal(0, 0.35) * np.exp(-0.5 * ((days - day) / log_uniform(rng, 0.04, 0.6)) ** 2))
    return shape


def _cycle(rng: np.random.Generator, rows: int) -> np.ndarray:
    period = log_uniform(rng, 4, 500)
    period = round(period) if rng.random() < 0.4 else period
    pace = 1 + (rng.random() < 0.5) * log_uniform(rng, 0.002, 0.1) * wander(
        rng, rows, period * log_uniform(rng, 0.5, 10)
    )
    size = np.exp((rng.random() < 0.5) * log_uniform(rng, 0.01, 0.2) * wander(rng, rows, 2 * period))
    return _wave(rng, np.cumsum(pace) / period) * size


def _jobs(rng: np.random.Generator, time_ms: np.ndarray) -> np.ndarray:
    """Scheduled work: a pulse every so many minutes."""
    interval_ms = time_ms[1] - time_ms[0]
    period_ms = max(rng.choice([5, 10, 15, 30, 60, 60, 360, 1440, 1440]) * MINUTE_MS, 4 * interval_ms)
    turn, into_ms = np.divmod(time_ms + rng.integers(period_ms), period_ms)
    if period_ms > 20 * interval_ms and rng.random() < 0.5:
        into_ms = (into_ms - rng.integers(4, size=turn[-1] - turn[0] + 1)[turn - turn[0]] * interval_ms) % period_ms
    sizes = np.exp(log_uniform(rng, 0.02, 0.5) * rng.normal(size=turn[-1] - turn[0] + 1))
    return (into_ms < interval_ms * log_uniform(rng, 1, max(period_ms / interval_ms / 12, 1))) * sizes[turn - turn[0]]


def _noise(rng: np.random.Generator, rows: int) -> np.ndarray:
    kind = rng.random()
    if kind < 0.55:
        noise = rng.normal(size=rows)
    elif kind < 0.8:
        noise = rng.standard_t(rng.uniform(2.5, 8), rows)
    elif kind < 0.95:
        noise = rng.lognormal(0, rng.uniform(0.3, 1.2), rows)
    else:
        noise = rng.uniform(-1.7, 1.7, rows)
    if rng.random() < 0.5:
        noise = _filter(noise - np.median(noise), rng.uniform(-0.4, 0.95))
    if rng.random() < 0.1:
        width = rng.integers(2, 12)
        noise = np.convolve(noise, np.ones(width), "same")
    noise = (noise - np.median(noise)) / np.std(noise)
    if rng.random() < 0.3:
        noise *= np.exp(rng.uniform(0.1, 0.6) * wander(rng, rows, log_uniform(rng, 10, 500)))
    return noise


def _bursts(rng: np.random.Generator, rows: int) -> np.ndarray:
    starts = rng.random(rows) < log_uniform(rng, 0.002, 0.05)
    return _filter(starts * rng.lognormal(0, rng.uniform(0.1, 1), rows), float(rng.choice([0, rng.uniform(0.2, 0.9)])))


def _levels(rng: np.random.Generator, rows: int, dwell_rows: float) -> np.ndarray:
    """Steps between a few levels."""
    stay = np.cumsum(rng.random(rows) < 1 / dwell_rows)
    return rng.choice(rng.random(rng.integers(2, 6)), stay[-1] + 1)[stay]


def metric(rng: np.random.Generator, time_ms: np.ndarray) -> np.ndarray:
    rows, kind = len(time_ms), rng.random()
    if kind < 0.03:
        return np.round(_levels(rng, rows, log_uniform(rng, 50, 5000)), 2) * 100
    signal = np.zeros(rows)
    if kind < 0.55:
        signal += _daily(rng, time_ms)
    if 0.5 < kind < 0.8:
        signal += _cycle(rng, rows) + (rng.random() < 0.25) * rng.random() * _cycle(rng, rows)
    noise_size = log_uniform(rng, 0.004, 0.3)
    if rng.random() < 0.15:
        signal += noise_size * log_uniform(rng, 2, 40) * _jobs(rng, time_ms)
    if rng.random() < 0.6:
        signal += noise_size * log_uniform(rng, 0.1, 5) * wander(rng, rows, log_uniform(rng, 10, 3000))
    if rng.random() < 0.15:
        signal += rng.normal() * np.linspace(0, 1, rows) * log_uniform(rng, 0.1, 5)
    if rng.random() < 0.12:
        signal += noise_size * log_uniform(rng, 2, 30) * _bursts(rng, rows)
    if rng.random() < 0.08:
        signal += noise_size * log_uniform(rng, 3, 30) * _levels(rng, rows, log_uniform(rng, 30, 2000))
    signal += log_uniform(rng, 0.01, 2) - signal.min()

    finish = rng.random()
    if finish < 0.17:
        rate = signal / signal.mean() * log_uniform(rng, 0.01, 300)
        return rng.poisson(rate * rng.gamma(shape := log_uniform(rng, 1, 300), 1 / shape, rows)).astype(float)
    growth = (signal / signal.mean()) ** rng.choice([0, 0, 0.5, 1])
    values = signal + noise_size * growth * _noise(rng, rows)
    if finish < 0.22:
        return np.maximum(values - np.quantile(values, rng.uniform(0.1, 0.9)), 0)
    if finish < 0.3:
        step = noise_size * log_uniform(rng, 0.3, 4)
        return np.round(values / step) * rng.choice([1, 0.1, 0.25])
    return values * log_uniform(rng, 1e-3, 1e6)


def generate(rng: np.random.Generator, rows: int) -> History:
    """One series of one channel, with no incident in it. Some of the `rows` may be missing."""
    interval_ms = rng.choice(INTERVALS_MS, p=np.divide(INTERVAL_SHARES, sum(INTERVAL_SHARES)))
    time_ms = START_MS + (rng.integers(10_000) + np.arange(rows)) * interval_ms
    values = metric(rng, time_ms)
    if rng.random() < 0.2:
        values[rng.random(rows) < log_uniform(rng, 1e-3, 0.03)] = np.nan
        for start in rng.integers(rows, size=rng.integers(4)):
            values[start : start + int(log_uniform(rng, 2, max(rows / 20, 3)))] = np.nan
    return History(series_key(f"generated-{rng.integers(2**48):x}", {}), ["value"], time_ms, values[:, None])
