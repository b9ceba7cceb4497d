import json
from dataclasses import replace

import numpy as np
import pytest

from stream.engine.shaping import Shaper
from stream.formats.base import decoder_for
from stream.formats.inputs import Input
from stream.layout import Layout
from stream.replay import histories, samples_of
from stream.samples import COUNTER, GAUGE, UNTYPED, parse_key
from stream.settings import Settings
from tests.support.scoring import noise, score, series


def shaped(*given, **settings):
    return histories([samples_of(given)], Settings(**settings))


@pytest.mark.parametrize(
    ("history", "rule"),
    [
        (lambda totals: series(totals, "requests_total"), {}),
        (lambda totals: series({"requests_total": totals}), {}),
        (series, {"counter": True}),
    ],
    ids=["name", "channel", "rule"],
)
def test_counters_become_rates_across_resets_and_holes(history, rule):
    [found] = shaped(history([600, 660, 780, 30, 90, np.nan, 330]), rule=[rule])
    np.testing.assert_array_equal(found.values[:, 0], [np.nan, 1, 2, np.nan, 1, np.nan, 2])


def test_a_rule_can_say_that_a_total_is_no_counter():
    [found] = shaped(series([8, 8, 16], "memory_total"), rule=[{"name": "memory_*", "counter": False}])
    assert found.values[:, 0].tolist() == [8, 8, 16]


@pytest.mark.parametrize(
    ("name", "kind", "rule", "is_counter"),
    [
        ("hits_total", "incremental", {}, False),
        ("hits", "absolute", {}, True),
        ("hits_total", "incremental", {"counter": True}, True),
        ("hits_total", "absolute", {"counter": False}, False),
        ("hits_total", "incremental", {"join": "web"}, False),
    ],
)
def test_a_rule_comes_before_the_stated_type_and_that_before_the_name(name, kind, rule, is_counter):
    event = {"name": name, "kind": kind, "timestamp": "2026-01-05T00:00:00Z", "counter": {"value": 5}}
    samples, _ = decoder_for(Input(format="vector")).decode([json.dumps(event).encode()], np.zeros(1, np.int64))
    assert Shaper(Settings(rule=[rule]).rules()).apply(samples).counter.tolist() == [is_counter]


def test_the_name_decides_only_for_the_values_whose_type_is_not_stated():
    samples = samples_of([series({"a_total": [1], "b_total": [1]})])
    samples = replace(samples, stated=np.array([True, False]))
    assert Shaper(Settings().rules()).apply(samples).counter.tolist() == [GAUGE, COUNTER]


@pytest.mark.parametrize(
    ("channel", "stated", "rule", "kind"),
    [
        ("io_time", None, {}, COUNTER),
        ("io_time", False, {}, GAUGE),
        ("io_time", False, {"channel": "io_*", "counter": True}, COUNTER),
        ("io_time", None, {"counter": False}, GAUGE),
        ("queued_total", None, {"ignore": False}, GAUGE),
    ],
)
def test_a_pack_comes_after_the_stated_type_and_before_the_name(channel, stated, rule, kind):
    samples = samples_of([series({channel: [1]}, "diskio")])
    samples = replace(samples, stated=np.array([stated is not None]), counter=np.array([bool(stated)]))
    assert Shaper(Settings(packs=["telegraf"], rule=[rule]).rules()).apply(samples).counter.tolist() == [kind]


def test_each_channel_has_its_own_type():
    samples = samples_of([series(dict.fromkeys(["sent", "sent_total", "used", "fill", "other"], (1,)), "box")])
    rules = [{"channel": "sent", "counter": True}, {"channel": "fill", "full": {"at": 100}}]
    kinds = Shaper(Settings(rule=rules).rules()).apply(samples).counter.tolist()
    assert kinds == [COUNTER, COUNTER, GAUGE, GAUGE, UNTYPED]


def test_a_rule_for_a_channel_of_a_joined_series_types_that_channel_alone():
    rules = [{"name": ["a", "b"], "join": "box"}, {"name": "box", "channel": "a", "counter": True}]
    [found] = shaped(series([60, 120], "a"), series([60, 120], "b"), rule=rules)
    assert dict(zip(found.channels, found.values[1].tolist(), strict=True)) == {"a": 1, "b": 120}


CLOCKS = ["node_time_seconds", "process_start_time_seconds", "backup_last_success_timestamp_seconds", "process.uptime"]
NO_CLOCKS = ["response_time_seconds", "uptime_percent", "restart_time_seconds", "info_messages"]


def test_clocks_and_info_constants_are_not_scored():
    given = [series([1], name) for name in (*CLOCKS, "go_info", "tocsin:score", *NO_CLOCKS)]
    found = shaped(*given, series({"uptime": [1], "load1": [1]}, "system"), series({"load1": [1]}, "uptime"))
    assert [(parse_key(one.key).name, one.channels) for one in found] == [
        *((name, ["value"]) for name in NO_CLOCKS),
        ("system", ["load1"]),
        ("uptime", ["load1"]),
    ]


@pytest.mark.parametrize("rule", [{"ignore": False}, {"limit": {"below": 300}}])
@pytest.mark.parametrize(
    ("name", "packs"), [("uptime_seconds", []), ("node_entropy_available_bits", ["node_exporter"])]
)
def test_a_rule_takes_back_what_a_name_or_a_pack_leaves_out(name, packs, rule):
    assert shaped(series([1], name), packs=packs) == []
    assert len(shaped(series([1], name), packs=packs, rule=[{"name": name, **rule}])) == 1


def test_shaping_is_the_same_after_its_memory_has_been_emptied(monkeypatch):
    monkeypatch.setattr("stream.engine.shaping.MAX_REMEMBERED", 3)
    shaper = Shaper(Settings().rules())
    for number in range(20):
        shaped = shaper.apply(samples_of([series([1], f"n{number % 7}_seconds_count"), series([1], "go_info")]))
        assert (parse_key(shaped.keys[0]).name, shaped.channels) == (f"n{number % 7}_seconds", ["rate"])


def test_a_reset_is_quiet_and_a_burst_alerts():
    steps = np.random.default_rng(0).poisson(600, 1500)
    steps[1200] *= 3
    assert score(series(np.concatenate([steps[:700].cumsum(), steps[700:].cumsum()]), "hits_total")).fired_rows == [
        1200
    ]


def test_a_cumulative_histogram_becomes_its_rate_and_mean():
    samples = samples_of([series({"rate": [0, 120, 120, 180], "mean": [0, 30, 30, 90]})])
    [found] = histories([replace(samples, counter=~samples.counter)], Settings())
    np.testing.assert_array_equal(found.values, [[np.nan, np.nan], [2, 0.25], [0, np.nan], [1, 1]])


def test_a_rule_joins_metrics_that_share_labels():
    found = shaped(
        series([1, 2], "node_load", labels={"host": "a"}),
        series([60, 180], "node_cpu_total", labels={"host": "a", "mode": "user"}),
        series([5, 6], "node_load", labels={"host": "b"}),
        series([7, 8], "queue", labels={"host": "a"}),
        rule=[{"name": "node_*", "join": "node", "join_on": ["host"]}],
    )
    assert [(parse_key(h.key).name, parse_key(h.key).labels, h.channels, h.values[1].tolist()) for h in found] == [
        ("node", {"host": "a"}, ["node_load", "node_cpu_total.user"], [2, 2]),
        ("node", {"host": "b"}, ["node_load"], [6]),
        ("queue", {"host": "a"}, ["value"], [8]),
    ]


def test_ignored_series_are_not_scored():
    given = [series(noise(5), "cpu", labels={"env": env}) for env in ("test-1", "prod")]
    result = score(*given, rule=[{"labels": {"env": "test*"}, "ignore": True}])
    assert result.column("labels").tolist() == [{"env": "prod"}] * 5


@pytest.mark.parametrize("count", [2, 6, 16])
def test_series_spread_evenly_whatever_the_rules(count):
    samples = samples_of([series([1], kind, labels={"n": str(n)}) for kind in ("fast", "slow") for n in range(1500)])
    owners = Shaper(Settings().rules(), Layout(count)).partitions(samples)
    spread = np.bincount(owners)
    assert len(spread) == count
    assert spread.min() > 0.8 * spread.mean()
    shaper = Shaper(Settings(rule=[{"name": "slow", "detector": "curriculum"}]).rules(), Layout(count))
    np.testing.assert_array_equal(shaper.partitions(samples), owners)
    assert shaper.are_slow(samples).tolist() == [False] * 1500 + [True] * 1500


def test_a_pin_places_its_series_and_no_other():
    samples = samples_of([series([1], labels={"n": str(n)}) for n in range(20)])
    owners = Shaper(Settings().rules(), Layout(4)).partitions(samples)
    owners[7] = (owners[7] + 1) % 4
    pinned = Layout(4, {samples.keys[samples.series[7]]: int(owners[7])})
    np.testing.assert_array_equal(Shaper(Settings().rules(), pinned).partitions(samples), owners)
