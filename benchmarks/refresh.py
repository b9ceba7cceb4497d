"""What a round of `tocsin refresh` costs as the number of series grows, at default settings.

python -m benchmarks.refresh [--series 2500 25000] [--rows 5000] [--bootstrap HOST:PORT]
"""

import argparse
import os
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from stream.kafka.log import encode_record
from stream.log_records import Block
from stream.samples import Samples, series_key
from stream.texts import Texts
from tests.support.deployment import Deployment
from tocsin.broker import Broker

START_MS = 1_700_000_000_000
BLOCK_CELLS = 5000


def fill(deployment: Deployment, series: int, rows: int) -> None:
    """One partition of one-minute series, each block holding one sample of each of its series, as live traffic does."""
    rng, messages = np.random.default_rng(0), []
    keys = [series_key("load", {"host": f"host-{number}"}) for number in range(series)]
    for row in range(rows):
        for first in range(0, series, BLOCK_CELLS):
            own = keys[first : first + BLOCK_CELLS]
            index, time_ms = np.arange(len(own), dtype=np.int32), START_MS + 60_000 * row
            value = (50 + 20 * np.sin(row / 229 + index) + 3 * rng.normal(size=len(own))).round()
            columns = index, 0 * index, np.full(len(own), time_ms), value, index < 0, 0 * index
            samples = Samples(Texts.of(own), ["value"], *columns)
            messages.append(encode_record(Block.of(samples, time_ms)))
        if len(messages) >= 100 or row == rows - 1:
            deployment.send(messages, topic=deployment.topics.samples, partition=0)
            messages = []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, nargs="+", default=[2500, 25_000])
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--bootstrap")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        bootstrap = options.bootstrap or stack.enter_context(Broker(0, folder / "kafka")).bootstrap
        for series in options.series:
            with Deployment(bootstrap, folder / str(series), "partitions = 1") as deployment:
                fill(deployment, series, options.rows)
                with deployment.spawn("refresh", "--seed", 0, stdout=subprocess.PIPE) as process:
                    report = process.stdout.read()
                    _, status, usage = os.wait4(process.pid, 0)
                if status:
                    raise SystemExit("refresh failed")
                print(
                    f"{series:,} series, {series * options.rows:,} values in the topic:"
                    f" {usage.ru_utime + usage.ru_stime:.0f} CPU-s, {usage.ru_maxrss >> 10:,} MB at most\n{report}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
