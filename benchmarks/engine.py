"""The engine without Kafka, beside krcf's Random Cut Forest in the same run.

python -m benchmarks.engine [--only interleaved|replay|memory ...]

Needs `pip install -e ".[dev,bench]"`. krcf is timed on one warmed-up forest, which stays in the cache: its best case.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv

from benchmarks.peer import random_cut_forest
from benchmarks.rig import INTERVAL_S, START_S, run_tocsin, values_at
from detectors.runner import Runner
from stream.engine.engine import Engine
from stream.log_records import Block, Progress, Tick
from stream.memory import collect_rarely, keep_freed_memory, release_freed_memory
from stream.samples import Samples, series_key
from stream.settings import Settings
from stream.texts import Texts

SERIES, WARM_UP_STEPS = 10_000, 300
ROUNDS, ROUND_STEPS, FOREST_SAMPLES = 5, 48, 10_000
REPLAY_ROWS = 5_000_000
WEEK_STEPS = 7 * 86_400 // INTERVAL_S


class Forest:
    def __init__(self):
        self._score, self._rng, self._step = random_cut_forest(), np.random.default_rng(1), 0
        self.rate()

    def rate(self):
        values = values_at(self._step + np.arange(FOREST_SAMPLES), 0, self._rng).tolist()
        self._step, began = self._step + FOREST_SAMPLES, time.process_time()
        for value in values:
            self._score(value)
        return FOREST_SAMPLES / (time.process_time() - began)


class Fed:
    """An engine, and the records that a router would write for it."""

    def __init__(self):
        self.engine, self._rng, self._step = Engine(Settings(), Runner()), np.random.default_rng(1), 0

    def advance(self, series, steps, steps_per_call, stride=1):
        """One sample of each of these series in turn, `stride` intervals apart. Returns samples per CPU-second."""
        seconds, scored = 0.0, 0
        for _ in range(steps // steps_per_call):
            records = [record for _ in range(steps_per_call) for record in self._records(series, stride)]
            began = time.process_time()
            output = self.engine.process(records)
            seconds += time.process_time() - began
            scored += sum(len(scores.score) for scores in output.scores)
            assert not output.rejections
        return scored / seconds

    def _records(self, series, stride):
        self._step += stride
        keys = [series_key("cpu_usage", {"host": f"host-{index:06}", "region": f"eu-{index % 3}"}) for index in series]
        index, now_ms = np.arange(len(keys), dtype=np.int32), (START_S + INTERVAL_S * self._step) * 1000
        value = values_at(np.full(len(keys), self._step), np.array(series), self._rng)
        columns = index, 0 * index, np.full(len(keys), now_ms), value, index < 0, index
        samples = Samples(Texts.of(keys), ["value"], *columns)
        progress = Progress("metrics", 0, now_ms + 5000, now_ms)
        return Block.of(samples, now_ms, "metrics"), Tick(now_ms + 5000, {"metrics": 1}, [progress])


def interleaved():
    fed, forest = Fed(), Forest()
    fed.advance(range(SERIES), WARM_UP_STEPS, 6)
    assert not fed.engine.warming_up_count
    print(f"\n{SERIES:,} interleaved series, samples per CPU-second: the median of {ROUNDS} rounds")
    for steps_per_call, title in ((1, "one sample of each series a call"), (6, "six, as in a backlog")):
        rounds = [(fed.advance(range(SERIES), ROUND_STEPS, steps_per_call), forest.rate()) for _ in range(ROUNDS)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(f"  {title:34} {ours:9,.0f}, krcf {theirs:6,.0f}: {ours / theirs:.1f} times")


def replay():
    forest, step = Forest(), np.arange(REPLAY_ROWS)
    time_s = pa.array(START_S + INTERVAL_S * step, pa.timestamp("s"))
    table = pa.table({"time": time_s, "value": values_at(step, 0, np.random.default_rng(1))})
    with tempfile.TemporaryDirectory() as folder:
        pyarrow.csv.write_csv(table[:1000], Path(folder, "short.csv"))
        pyarrow.csv.write_csv(table, Path(folder, "long.csv"))
        run_tocsin(folder, "replay", "short.csv")  # compiles, if need be
        before = forest.rate()
        cost = run_tocsin(folder, "replay", "long.csv", "--scores", "scores.parquet", "--alerts", "alerts.csv")
    ours, theirs = REPLAY_ROWS / cost.cpu_s, statistics.mean([before, forest.rate()])
    print(f"\n`tocsin replay` of {REPLAY_ROWS:,} rows, CSV to Parquet: {cost.cpu_s:.1f} CPU-s, {cost.peak_mb:,.0f} MB")
    print(f"  {ours:,.0f} rows per CPU-second, krcf's scoring alone {theirs:,.0f}: {ours / theirs:.1f} times")


def memory():
    """A series' state has a fixed size. Hourly samples after the first 300 write to all of its day and week."""
    engines, sizes = [], []
    for count in (100, SERIES):  # the first pays for what is loaded once
        fed = Fed()
        fed.advance(range(count), WARM_UP_STEPS, 1)
        fed.advance(range(count), WEEK_STEPS // 60, 1, stride=60)
        release_freed_memory()  # as an instance does after a checkpoint
        engines.append(fed.engine)
        sizes.append(psutil.Process().memory_info().rss)
    assert fed.engine.series_count == SERIES
    grown, state = sizes[1] - sizes[0], sum(array.nbytes for array in fed.engine.snapshot().values())
    print(f"\n{SERIES:,} series: the process grew by {grown / SERIES:,.0f} bytes each; {state / SERIES:,.0f} are state")


def main() -> None:
    parts = {part.__name__: part for part in (memory, interleaved, replay)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    collect_rarely()
    keep_freed_memory()
    for name in parser.parse_args().only:
        parts[name]()


if __name__ == "__main__":
    main()
