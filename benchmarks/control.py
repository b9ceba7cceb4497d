"""How soon a rule takes effect under load, and how fast a backfill is beside a replay of the same file.

python -m benchmarks.control [--series N] [--days N]
"""

import threading
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from benchmarks.rig import (
    INTERVAL_S,
    START_S,
    deployments,
    parser_with_broker,
    run_tocsin,
    running,
    values_at,
    warmed_up,
)

RATE, SECONDS = 5000, 20


def write_history(path, series, rows):
    """It ends where the live samples begin."""
    step, host = np.divmod(np.arange(-rows * series, 0), series)
    columns = {
        "timestamp": START_S + INTERVAL_S * step,
        "host": pa.DictionaryArray.from_arrays(host, [f"host-{index:06}" for index in range(series)]),
        "region": pa.DictionaryArray.from_arrays(host % 3, ["eu-0", "eu-1", "eu-2"]),
        "value": values_at(step, host, np.random.default_rng(1)),
    }
    pyarrow.parquet.write_table(pa.table(columns), path)


def change_rules(deployment, system, load):
    (deployment.folder / "rules.toml").write_text('[[rule]]\ndirection = "up"\n')
    scored_s, took_s, is_over = [], [], threading.Event()

    def apply():
        time.sleep(SECONDS / 4)
        began = time.monotonic()
        deployment.tocsin("rules", "apply", "rules.toml")
        took_s.append(time.monotonic() - began)

    def watch():
        count = 0
        while not is_over.wait(0.05):
            if count < (count := system.metric("tocsin_samples_scored_total")):
                scored_s.append(time.monotonic())

    threads = [threading.Thread(target=work) for work in (apply, watch)]
    for thread in threads:
        thread.start()
    load.send_paced(RATE, SECONDS)
    is_over.set()
    for thread in threads:
        thread.join()
    print(f"`rules apply` took {took_s[0]:.1f} s from its start to every lane's reply", flush=True)
    print(f"Scores came at most {np.diff(scored_s).max():.1f} s apart", flush=True)


def main() -> None:
    parser = parser_with_broker(__doc__)
    parser.add_argument("--series", type=int, default=1000)
    parser.add_argument("--days", type=float, default=14)
    arguments = parser.parse_args()
    with deployments(arguments.bootstrap) as new, new() as deployment, running(deployment) as system:
        load = warmed_up(deployment, system, arguments.series)
        change_rules(deployment, system, load)
        system.finish(load)
        rows, folder = round(arguments.days * 86_400 / INTERVAL_S), deployment.folder
        write_history(folder / "history.parquet", arguments.series, rows)
        file = "history.parquet", "--name", "cpu_usage"
        replay, before_s = run_tocsin(folder, "replay", *file, "--alerts", "alerts.jsonl"), system.cpu_seconds()
        backfill = run_tocsin(folder, "backfill", *file)
        backfill_s = backfill.cpu_s + system.cpu_seconds() - before_s
        print(backfill.output.splitlines()[-1])
        for title, cpu_s in (("replay", replay.cpu_s), ("backfill, with the pipeline's share", backfill_s)):
            print(
                f"{title}: {rows * arguments.series / cpu_s:,.0f} samples per CPU-second ({replay.cpu_s / cpu_s:.2f})"
            )


if __name__ == "__main__":
    main()
