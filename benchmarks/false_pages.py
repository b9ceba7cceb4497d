"""False pages against their budget, on clean generated fleets that start cold.

python -m benchmarks.false_pages [SERIES WEEKS FLEETS]
"""

import sys
from collections.abc import Iterator

import numpy as np

from detectors.base import History
from stream.replay import replay, samples_of
from stream.samples import Samples, series_key
from stream.settings import Settings
from tests.support.false_alerts import DAY, KINDS, MINUTE_MS, WEEK

FLEETS = (10, 4, 20), (1000, 4, 1), (20_000, 1, 1)
SERVICE_SERIES, CHUNK_SERIES = 10, 50
MIXED = KINDS | {
    "latency": lambda rng, rows: (rng.lognormal(3, rng.choice([0.1, 0.3, 0.6]), rows), 0),
    "wandering": lambda rng, rows: (50 + np.convolve(rng.normal(size=rows + 99), 0.95 ** np.arange(100), "valid"), 0),
}


def clean_fleet(series: int, rows: int, rng: np.random.Generator) -> Iterator[Samples]:
    """Services of ten metrics, each of which is of one kind throughout the fleet."""
    kinds, time_ms = list(MIXED.values()), np.arange(rows) * MINUTE_MS
    for first in range(0, series, CHUNK_SERIES):
        histories = []
        for service, metric in (divmod(n, SERVICE_SERIES) for n in range(first, min(first + CHUNK_SERIES, series))):
            key = series_key(f"metric_{metric}", {"service": f"s{service}"})
            histories.append(History(key, ["value"], time_ms, kinds[metric % len(kinds)](rng, rows)[0][:, None]))
        yield samples_of(histories)


def measure(series: int, weeks: float, fleets: int) -> str:
    alerts, fired_ms = 0, []
    for seed in range(fleets):
        chunks = clean_fleet(series, round(weeks * WEEK), np.random.default_rng(seed))
        for output in replay(chunks, Settings(), incidents=True):
            alerts += sum(alert.state == "firing" for alert in output.alerts)
            fired_ms += [incident.fired_at for incident in output.incidents if incident.state == "firing"]
    early = sum(time_ms < DAY * MINUTE_MS for time_ms in fired_ms)
    total = weeks * fleets
    return f"{series:>7,} {total:>12g} {alerts / total:>14,.1f} {len(fired_ms) / total:>13.2f} {early / fleets:>18.2f}"


if __name__ == "__main__":
    print(" series  fleet-weeks  alerts a week  pages a week  pages on first day")
    for fleet in [(int(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]))] if sys.argv[1:] else FLEETS:
        print(measure(*fleet), flush=True)
