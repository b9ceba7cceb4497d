"""Overload, a flood of series, a soak, and what checkpoints and a takeover cost.

python -m benchmarks.endurance overload|flood|soak|scale|takeover|idle [--minutes N] [--series N]
"""

import os
import re
import signal
import statistics
import time
from contextlib import ExitStack

import numpy as np

from benchmarks.rig import LIMIT_S, PATIENT, Load, deployments, parser_with_broker, running, warmed_up
from tests.support.deployment import wait_for

ROUND_SAMPLES = 2_000_000


def watch(system, load, rate, minutes, period_s):
    """Send at this rate, and print the system's size now and then."""
    began, first, rows = time.monotonic(), load.samples, []
    while (elapsed := time.monotonic() - began) < minutes * 60 - 1:
        load.send_paced(rate, min(period_s, minutes * 60 - elapsed), min(0.5, 10_000 / rate))
        behind = load.samples - system.metric("tocsin_samples_scored_total")
        rows.append((time.monotonic() - began, system.megabytes(), system.descriptors(), behind))
        print("  {:5.0f} s {:7.0f} MB {:4} descriptors {:12,.0f} samples behind".format(*rows[-1]), flush=True)
    return (load.samples - first) / (time.monotonic() - began), np.array(rows)


def overload(new_deployment, arguments):
    """Messages of 100 samples, so that this script can write faster than tocsin reads."""
    with new_deployment(PATIENT) as deployment, running(deployment) as system:
        load = warmed_up(deployment, system, arguments.series or 1000)
        load.per_message, load.batch_samples = 100, 5000
        # Its rate with a core to itself. This script and the broker take some of that away.
        capacity = system.rate(load, 1_000_000)
        for process in system.processes():
            for thread in process.threads():
                os.setpriority(os.PRIO_PROCESS, thread.id, 4)  # or on two cores it could starve this script
        began, scored = time.monotonic(), system.metric("tocsin_samples_scored_total")
        offered, rows = watch(system, load, 3 * capacity, arguments.minutes or 5, 30)
        taken = (system.metric("tocsin_samples_scored_total") - scored) / (time.monotonic() - began)
        print(f"offered {offered:,.0f} samples/s, scored {taken:,.0f}: {offered / taken:.1f} times its capacity")
        rejected = system.metric("tocsin_rejected_total")
        print(f"memory {rows[:, 1].min():.0f} to {rows[:, 1].max():.0f} MB, {rejected:.0f} samples rejected")


def flood(new_deployment, arguments):
    with new_deployment() as deployment, running(deployment) as system:
        known, count = warmed_up(deployment, system, 1000), arguments.series or 1_000_000
        one_off = Load(deployment, count, name="request")
        print(f"before: {system.megabytes():.0f} MB")
        for _ in range(10):
            one_off.send(count // 10)
            known.send(1000)
            wait_for(
                lambda: (
                    system.metric("tocsin_samples_scored_total") + system.metric("tocsin_rejected_total")
                    >= known.samples + one_off.samples
                ),
                "every sample to be scored or rejected",
                LIMIT_S,
            )
            series, turned_away = system.metric("tocsin_series"), system.metric("tocsin_rejected_total", cause="limit")
            assert series - 1000 + turned_away == one_off.samples, "a known series lost a sample"
            print(f"  {series:9,.0f} series, {turned_away:9,.0f} turned away, {system.megabytes():6.0f} MB", flush=True)


def soak(new_deployment, arguments):
    with new_deployment() as deployment, running(deployment) as system:
        load = warmed_up(deployment, system, arguments.series or 1000)
        # A day and a bit, so that the series' own histories are full and any growth is a leak.
        load.send(1500 * load.series)
        system.finish(load)
        _, rows = watch(system, load, 2000, arguments.minutes or 30, 60)
        system.finish(load)
        half = rows[len(rows) // 2 :]
        print(f"memory {rows[:, 1].min():.0f} to {rows[:, 1].max():.0f} MB", end=", ")
        print(f"{np.polyfit(half[:, 0], half[:, 1], 1)[0] * 3600:+.1f} MB an hour over the second half")
        print(f"{rows[:, 2].min():.0f} to {rows[:, 2].max():.0f} descriptors", end=", ")
        print(f"{system.metric('tocsin_checkpoints_total'):.0f} checkpoints, all {load.samples:,} samples scored")


def scale(new_deployment, arguments):
    """The rate with many series beside that with 1,000, and the share of checkpoints in it."""

    def totals(deployment, system):
        written = [system.metric("tocsin_written_bytes_total", topic=topic) for topic in deployment.topics[1:3]]
        counts = [system.metric(f"tocsin_{name}_total") for name in ("checkpoints", "checkpoint_cpu_seconds")]
        return np.array([*written, *counts])

    with ExitStack() as stack:
        counts, runs = (1000, arguments.series or 100_000), []
        for series in counts:
            deployment = stack.enter_context(new_deployment(PATIENT))
            system = stack.enter_context(running(deployment))
            print(f"{system.megabytes():,.0f} MB without series")
            runs.append((deployment, system, warmed_up(deployment, system, series)))
        before, rounds, sizes_mb = np.array([totals(*run[:2]) for run in runs]), [], np.zeros(2)
        # In turns, since a machine's speed drifts; and until the many series have all been checkpointed.
        while len(rounds) < 3 or (totals(deployment, system) - before[1])[2] < deployment.settings.partitions:
            rounds.append([system.rate(load, ROUND_SAMPLES) for _, system, load in runs])
            # The most seen, since a checkpoint hands the batches' buffers back for a moment.
            sizes_mb = np.maximum(sizes_mb, [system.megabytes() for _, system, _ in runs])
        rates, samples = list(map(statistics.harmonic_mean, zip(*rounds, strict=True))), ROUND_SAMPLES * len(rounds)
        for index, run in enumerate(runs):
            saved, scores, count, saving_s = totals(*run[:2]) - before[index]
            print(f"{counts[index]:,} series: {rates[index]:,.0f} samples per CPU-second over {samples:,} samples")
            print(f"  {sizes_mb[index]:,.0f} MB; {count:.0f} checkpoints", end="")
            print(f" took {saving_s * rates[index] / samples:.1%} of the CPU", end="")
            print(f" and wrote {saved / 1e6:,.0f} MB; scores wrote {scores / 1e6:,.0f} MB")
    grown_bytes = (sizes_mb[1] - sizes_mb[0]) * 1e6 / (counts[1] - counts[0])
    print(f"ratio {rates[1] / rates[0]:.0%}; {grown_bytes:,.0f} bytes a series more")


def takeover(new_deployment, arguments):
    """Kill one of two instances just before its checkpoints are due, which is the worst moment."""
    with new_deployment('checkpoint_every = "0s"') as deployment, running(deployment) as survivor:
        victim = deployment.start().wait_until_ready()
        series = arguments.series or 10_000
        load = Load(deployment, series)

        def scored():
            return sum(one.metric("tocsin_samples_scored_total") for one in (survivor, victim))

        def advance(steps):
            load.send(steps * series)
            wait_for(lambda: scored() >= load.samples, "the scores", LIMIT_S)

        for _ in range(2):
            saved, steps = victim.metric("tocsin_checkpoints_total"), 0
            while victim.metric("tocsin_checkpoints_total") < saved + 2:
                advance(10)
                steps += 10
        advance(steps - 20)
        saved = victim.metric("tocsin_checkpoints_total") - saved - 2
        began = time.monotonic()
        victim.stop(signal.SIGKILL)
        wait_for(lambda: survivor.metric("tocsin_series") == series and survivor.metric("tocsin_ready"), "it", LIMIT_S)
        took = re.findall(r"took over.*seconds=([\d.]+)", survivor.instance.log)[-2:]
        print(f"{series:,} series, {steps - 20} samples each since the checkpoints ({saved:.0f} newer ones)")
        print(
            f"ready {time.monotonic() - began:.1f} s after kill -9; loading and replay took {max(map(float, took))} s"
        )


def idle(new_deployment, arguments):
    """Without input, and with little."""
    for wait in ("0s", "100ms", "1s"):
        with new_deployment(f'batch_wait = "{wait}"') as deployment, running(deployment) as system:
            load = warmed_up(deployment, system, arguments.series or 1000)
            for rate in (0, 100, 1000):
                before = system.cpu_seconds()
                load.send_paced(rate, 15)
                print(f"{wait:>5}, {rate:,} samples a second: {(system.cpu_seconds() - before) / 15:.1%} of a core")


def main() -> None:
    runs = {run.__name__: run for run in (overload, flood, soak, scale, takeover, idle)}
    parser = parser_with_broker(__doc__)
    parser.add_argument("run", choices=runs)
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--series", type=int)
    arguments = parser.parse_args()
    with deployments(arguments.bootstrap) as new_deployment:
        runs[arguments.run](new_deployment, arguments)


if __name__ == "__main__":
    main()
