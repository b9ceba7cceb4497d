"""What commands cost from start to end, and how that grows with ten times the input.

python -m benchmarks.waits [--only commands|kafka|growth|partitions ...]

Run it twice after installing: the first time includes compiling.
"""

import json
import subprocess
import tempfile
import time
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.rig import (
    INTERVAL_S,
    LIMIT_S,
    PATIENT,
    START_S,
    System,
    deployments,
    parser_with_broker,
    run_tocsin,
    running,
    values_at,
    warmed_up,
)
from tests.support.deployment import wait_for

PAGE_SERIES = 10_000


def write_table(path, rows, series=1, channels=1, labelled=False):
    """`rows` of each series."""
    rng, (step, host) = np.random.default_rng(2), np.divmod(np.arange(rows * series), series)
    columns = {"time": pa.array(START_S + INTERVAL_S * step, pa.timestamp("s"))}
    columns["host"] = pa.array([f"host-{index}" for index in range(series)]).take(host)
    columns |= {f"c{index}": values_at(step, host + index, rng) for index in range(channels)}
    pyarrow.csv.write_csv(pa.table(columns | ({"label": (step % 500 == 250) * 1} if labelled else {})), path)


def show(folder, title, command, status=0):
    cost = run_tocsin(folder, *command.split(), status=status)
    print(f"  {title:52} {cost.cpu_s:6.1f} CPU-s {cost.peak_mb:6,.0f} MB", flush=True)


def commands(folder):
    write_table(folder / "short.csv", 1000, labelled=True)
    write_table(folder / "week.csv", 10_000, series=10)
    show(folder, "--help", "--help")
    show(folder, "an unknown flag", "replay --unknown", status=2)
    show(folder, "a file that is not there", "replay absent.csv", status=1)
    show(folder, "models list", "models list")
    show(folder, "replay, 1,000 rows", "replay short.csv")
    show(folder, "replay --report, 1,000 rows", "replay short.csv --report report.html")
    show(folder, "evaluate, 1,000 rows", "evaluate short.csv")
    show(folder, "train, 1,000 rows", "train short.csv --out short")
    show(folder, "train, 10 series of 10,000 rows", "train week.csv --out week")


def growth(folder):
    for title, shape in {
        "100 series of 2,000 rows": (2000, 100, 1),
        "ten times the rows": (20_000, 100, 1),
        "ten times the series": (2000, 1000, 1),
        "ten times the channels": (2000, 100, 10),
    }.items():
        write_table(folder / "table.csv", *shape)
        show(folder, f"replay, {title}", "replay table.csv --scores scores.parquet")


def kafka(new_deployment):
    with new_deployment(PATIENT) as deployment:
        began, folder = time.monotonic(), deployment.folder
        with running(deployment) as system:
            print(f"  {'run, until ready':52} {system.cpu_seconds():6.1f} CPU-s, {time.monotonic() - began:.1f} s")
            warmed_up(deployment, system, PAGE_SERIES)
            show(folder, f"status, {PAGE_SERIES:,} series", "status")
            show(folder, "alerts --no-follow", "alerts --no-follow")
            web_page(deployment)
        for rows in (1000, 1_000_000):
            write_table(folder / "table.csv", rows // 100, series=100)
            show(folder, f"produce, {rows:,} rows", "produce table.csv")


def web_page(deployment):
    page, opener = System(), urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with deployment.spawn("ui", "--port", 0, stdout=subprocess.PIPE) as page.process:
        try:
            address = page.process.stdout.readline().split()[-1]
            print(f"  {'ui, until it answers':52} {page.cpu_seconds():6.1f} CPU-s")

            def get(path):
                with opener.open(f"{address}api/{path}") as response:
                    return json.load(response)

            wait_for(lambda: not get("status")["loading"], "the page", LIMIT_S)
            title = f"ui, until it has {get('status')['figures']['series']:,} series' latest scores"
            print(f"  {title:52} {page.cpu_seconds():6.1f} CPU-s {page.megabytes():6,.0f} MB")
            chart = f"series/{get('series')['rows'][0]['id']}/chart?from=0&to={2**44}&channel=value"
            for title, path in {
                "status": "status",
                "incidents": "incidents",
                "search": "series?q=7",
                "chart": chart,
            }.items():
                before = page.cpu_seconds()
                for _ in range(20):
                    get(path)
                print(f"  {f'ui, a request for the {title}':52} {(page.cpu_seconds() - before) / 20:6.3f} CPU-s")
        finally:
            page.process.kill()


def partitions(new_deployment):
    counts, runs = (4, 40), []
    with ExitStack() as stack:
        for count in counts:
            deployment = stack.enter_context(new_deployment(f"{PATIENT}partitions = {count}"))
            system = stack.enter_context(running(deployment))
            runs.append((system, warmed_up(deployment, system, 1000)))
        # In turns, since a machine's speed drifts.
        rates = np.array([[system.rate(load, 1_000_000) for system, load in runs] for _ in range(3)])
        for count, rate, (system, _) in zip(counts, np.median(rates, 0), runs, strict=True):
            print(
                f"  {count} partitions of each topic: {rate:,.0f} samples per CPU-second, {system.megabytes():,.0f} MB"
            )
    print(f"  ratio {np.median(rates[:, 1] / rates[:, 0]):.0%}")


def main() -> None:
    parser = parser_with_broker(__doc__)
    names = ["commands", "growth", "kafka", "partitions"]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    arguments = parser.parse_args()
    for part in (commands, growth):
        if part.__name__ in arguments.only:
            with tempfile.TemporaryDirectory() as folder:
                part(Path(folder))
    if parts := [part for part in (kafka, partitions) if part.__name__ in arguments.only]:
        with deployments(arguments.bootstrap) as new_deployment:
            for part in parts:
                part(new_deployment)


if __name__ == "__main__":
    main()
