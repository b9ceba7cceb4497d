import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

from detectors.errors import TocsinError
from stream.engine.meaning import Meaning, meaning_of
from stream.packs import PackName, pack_rules
from stream.rules import Rule, Rules
from stream.samples import COUNTER, GAUGE
from stream.settings import Settings, load_settings
from tests.support.scoring import noise, score, series

# The series that node_exporter 1.5.0 exposed on a virtual machine, without those that describe it.
EXPOSED = [
    Meaning(line.partition("{")[0], {"job": "node", **dict(re.findall(r'(\w+)="([^"]*)"', line))}, "value")
    for line in (Path(__file__).parents[1] / "fixtures/node_exporter.txt").read_text().splitlines()
]


def test_the_node_exporter_pack_names_only_what_is_exposed():
    patterns = {
        pattern
        for rule in pack_rules(["node_exporter"])
        for pattern in ([rule.name] if isinstance(rule.name, str) else rule.name)
    }
    absent = {pattern for pattern in patterns if not any(fnmatchcase(one.name, pattern) for one in EXPOSED)}
    assert absent == {"up", "scrape_*", "node_hwmon_temp_celsius", "node_md_disks"}


def test_the_node_exporter_pack_keeps_few_series_and_types_them_all():
    rules = Settings(packs=["node_exporter"]).rules()
    kept = {meant.name: meant.kind for one in EXPOSED if (meant := meaning_of(rules, one))}
    assert 15 < len(kept) < 30
    untyped = {"node_vmstat_pgmajfault", "node_vmstat_pswpout", "node_vmstat_oom_kill", "node_netstat_Tcp_RetransSegs"}
    counters = {name for name in kept if name.endswith(("_total", "ListenDrops"))} | untyped
    assert kept == {name: COUNTER if name in counters else GAUGE for name in kept}


@pytest.mark.parametrize("pack", get_args(PackName))
def test_a_pack_leaves_other_sources_alone_and_survives_as_json(pack):
    rules = Settings(packs=[pack]).rules()
    again = Rules(
        [Rule.model_validate_json(one.model_dump_json(exclude_unset=True, by_alias=True)) for one in rules.rules]
    )
    assert again.rules == rules.rules
    for name in ("http_requests_total", "go_goroutines", "pump"):
        sent = Meaning(name, {"job": "shop"}, "value")
        assert meaning_of(rules, sent) == meaning_of(Rules(), sent)


def test_an_unknown_pack_is_named_with_those_that_exist(tmp_path):
    (tmp_path / "tocsin.toml").write_text('packs = ["node"]')
    with pytest.raises(TocsinError, match=r"packs #1 .*'node_exporter', 'kubernetes' or 'telegraf'"):
        load_settings(tmp_path / "tocsin.toml")


ROWS = np.arange(400)
FILLING = np.clip((ROWS - 200) / 150, 0, 1)


@pytest.mark.parametrize(
    ("pack", "given"),
    [
        ("node_exporter", series(1e9 * (1 - FILLING), "node_filesystem_avail_bytes", labels={"fstype": "xfs"})),
        ("kubernetes", series(1e9 * (1 - FILLING), "kubelet_volume_stats_available_bytes")),
        ("telegraf", series({"used_percent": 40 + 60 * FILLING, "inodes_total": ROWS * 0 + 9}, "disk")),
    ],
    ids=get_args(PackName),
)
def test_a_file_system_that_fills_is_one_incident_before_it_is_full(pack, given):
    [page] = score(given, packs=[pack]).pages
    assert given.time_ms[200] < page.fired_at < given.time_ms[300]


@pytest.mark.parametrize("seed", range(3))
def test_a_burn_a_filling_disk_and_a_stop_on_a_quiet_host_are_one_incident_each(seed):
    rng, minute = np.random.default_rng(seed), np.arange(82 * 6) / 6
    burning, stopped = (minute >= 40) & (minute < 45), minute >= 78
    filled = np.where((minute >= 57) & (minute < 65), (minute - 57) / 8, 0)

    def metric(name, values, **labels):
        values = np.where(stopped, 0 if name == "up" else np.nan, 10 * values.cumsum() if "_total" in name else values)
        return series(values, name, step_ms=10_000, labels={"instance": "a:9100", "job": "node", **labels})

    def stirring(size):
        return size * rng.lognormal(0, 0.7, len(minute))

    running = rng.poisson(0.05, len(minute)) + 4 * burning
    given = [
        metric("up", np.ones(len(minute))),
        *(metric("node_cpu_seconds_total", (1 - stirring(0.01)) * ~burning, mode="idle", cpu=cpu) for cpu in "01"),
        metric("node_load1", np.convolve(running, 0.154 * 0.846 ** np.arange(60))[: len(minute)].round(2)),
        metric("node_pressure_cpu_waiting_seconds_total", stirring(0.003) + 0.95 * burning),
        metric("node_memory_MemAvailable_bytes", 8e9 - stirring(1e7)),
        metric("node_network_receive_bytes_total", stirring(500), device="eth0"),
        metric("node_filesystem_avail_bytes", 8e8 * (1 - filled), mountpoint="/data"),
    ]
    burn, fill, stop = score(*given, packs=["node_exporter"]).pages
    assert re.match("node_(cpu|load|pressure_cpu)", burn.series[0].name)
    assert (fill.series[0].name, stop.series[0].name) == ("node_filesystem_avail_bytes", "up")
    fired = [(page.fired_at - given[0].time_ms[0]) / 60_000 for page in (burn, fill, stop)]
    assert fired == [pytest.approx(41.5, abs=1.5), pytest.approx(60.5, abs=3.5), pytest.approx(79, abs=1)]


def test_an_image_that_is_always_full_raises_nothing():
    given = series(ROWS * 0, "node_filesystem_avail_bytes", labels={"fstype": "squashfs"})
    assert score(given, series(noise(400)), packs=["node_exporter"]).alerts == []


def test_telegrafs_counters_and_gauges_share_a_measurement():
    fields = {"bytes_recv": 600.5 * ROWS, "speed": ROWS * 0 + 1000, "err_in": ROWS * 0}
    rule = {"name": "net", "channel": "speed", "ignore": False}
    result = score(series(fields, "net", labels={"interface": "eth0"}), packs=["telegraf"], rule=[rule])
    last = dict(zip(result.column("channel")[-3:], result.column("value")[-3:], strict=True))
    assert last == pytest.approx({"bytes_recv": 600.5 / 60, "speed": 1000, "err_in": 0})


def test_a_crash_loop_pages_and_a_rollout_does_not():
    labels = {"namespace": "shop", "pod": "cart-1", "container": "cart", "reason": "CrashLoopBackOff"}
    looping = series(ROWS >= 300, "kube_pod_container_status_waiting_reason", labels=labels)
    rollout = series((ROWS >= 100) & (ROWS < 108), "kube_deployment_status_replicas_unavailable")
    assert [page.series[0].labels for page in score(looping, rollout, packs=["kubernetes"]).pages] == [labels]


def test_a_container_that_restarts_stays_one_series():
    def container(identity, rows):
        labels = {"pod": "cart-1", "container": "cart", "id": identity, "name": identity}
        return series(1e8 + noise(50), "container_memory_working_set_bytes", time_ms=60_000 * rows, labels=labels)

    result = score(container("a", ROWS[:50]), container("b", ROWS[52:102]), packs=["kubernetes"])
    assert result.column("labels").tolist() == [{"container": "cart", "pod": "cart-1"}] * 100
