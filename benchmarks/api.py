"""CPU time of `tocsin.score` beside that of `tocsin replay`, in one process: `python -m benchmarks.api [ROWS]`."""

import contextlib
import sys
import tempfile
import time

import numpy as np
import pandas as pd
from typer.testing import CliRunner

import tocsin
from tocsin.cli import app

SERIES, ROUNDS = 100, 3
TABLES = ("scores", "alerts", "incidents")


def main(rows: int) -> None:
    row = np.arange(rows)
    frame = pd.DataFrame(
        {
            "time": pd.to_datetime(1_799_971_200 + row // SERIES * 60, unit="s"),
            "host": np.array([f"mq-{index}" for index in range(SERIES)])[row % SERIES],
            "value": np.random.default_rng(0).normal(50, 10, rows),
        }
    )

    def replay() -> None:
        done = CliRunner().invoke(app, ["replay", "table.parquet", *(f"--{name}={name}.parquet" for name in TABLES)])
        assert done.exit_code == 0, done.output

    def tables(result: tocsin.Result) -> list[object]:
        return [getattr(result, name) for name in (*TABLES, "notes")]

    def in_chunks() -> None:
        scorer = tocsin.Scorer()
        for start in range(0, rows, 10_000):
            tables(scorer.score(frame[start : start + 10_000]))

    runs = {
        "replay, Parquet to Parquet": replay,
        "score, a path": lambda: tables(tocsin.score("table.parquet")),
        "score, pandas": lambda: tables(tocsin.score(frame)),
        "Scorer, 10,000 rows a chunk": in_chunks,
    }
    seconds = dict.fromkeys(runs, np.inf)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        frame.to_parquet("table.parquet")
        for _ in range(ROUNDS):
            for title, run in runs.items():
                start = time.process_time()
                run()
                seconds[title] = min(seconds[title], time.process_time() - start)
    for title, spent in seconds.items():
        print(f"{title:30} {spent:6.2f} CPU s {spent / next(iter(seconds.values())):6.2f} of replay's")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
