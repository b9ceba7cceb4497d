"""Series whose senders restart, overlap and run side by side."""

import uuid

import numpy as np
import pytest

from stream.engine.replicas import MAX_REPLICAS, REPLICA_LABEL
from stream.engine.shaping import Shaper
from stream.layout import Layout
from stream.log_records import Block
from stream.replay import samples_of
from stream.samples import series_key
from tests.support.log import Log
from tests.support.scoring import MINUTE_MS, START_MS, Result, score, series

SERVICE = {"service.name": "billing"}


def run_of(seed, first, last, rate=600, offset_ms=0, labels=None, start=0):
    """One process's counter, over these minutes."""
    rng, minutes = np.random.default_rng(seed), np.arange(first, last)
    own = {"service.instance.id": str(uuid.UUID(bytes=rng.bytes(16), version=4)), "process.pid": str(seed)}
    totals = start + rng.poisson(rate, len(minutes)).cumsum()
    time_ms = START_MS + MINUTE_MS * minutes + offset_ms
    return series(totals, "requests_total", time_ms=time_ms, labels=SERVICE | (own if labels is None else labels))


def live(*runs, minutes, layout=None, **settings):
    """Sent as they happen, beside a series that goes on."""
    log = Log(**settings)
    shaper = Shaper(log.settings.rules(), layout or Layout(1))
    samples = samples_of([*runs, series(np.ones(minutes), "other")])
    for minute in range(minutes):
        own = samples.take((samples.time_ms - START_MS) // MINUTE_MS == minute)
        log.wait(55)
        log.records.append(Block.of(shaper.apply(own), log.now_ms, "in"))
        log.last_input_ms = log.now_ms
        log.wait(5)
    return log


def replicas(result):
    """The rates of each, by its number."""
    labels, rates = (
        result.column("labels")[result.column("name") == "requests_total"],
        result.column("value", "requests_total"),
    )
    numbers = np.array([int(own.get(REPLICA_LABEL, 1)) for own in labels])
    return {number: rates[numbers == number] for number in np.unique(numbers).tolist()}


@pytest.mark.parametrize("begins", [103, 100, 97], ids=["after a gap", "at once", "beside the old one"])
def test_a_service_that_restarts_stays_one_warm_series(begins):
    rate = np.where(np.arange(begins, 150) < 110, 600, 2000)
    log = live(run_of(1, 0, 100), run_of(2, begins, 150, rate, start=10**6), minutes=150)
    engine = log.engine()
    result = Result([engine.process(log.records)])
    assert [(alert.kind, alert.labels, row) for alert, row in zip(result.fired, result.fired_rows, strict=True)] == [
        ("anomaly", SERVICE, 110)
    ]
    assert (engine.series_count, result.rejections) == (2, [])


@pytest.mark.parametrize("offset_ms", [0, 20_000], ids=["in step", "out of step"])
def test_replicas_are_scored_apart(offset_ms):
    runs = [run_of(number, 0, 100, 600 * number, number * offset_ms // 2) for number in (1, 2, 3)]
    result = live(*runs, minutes=100).read()
    assert (result.alerts, result.rejections) == ([], [])
    assert {number: round(np.nanmean(own)) for number, own in replicas(result).items()} == {1: 10, 2: 20, 3: 30}


def rollout():
    old = [run_of(number, 0, 63 + 4 * number, offset_ms=7000 * number) for number in range(3)]
    return old + [run_of(3 + number, 61 + 4 * number, 120, offset_ms=5000 * number + 900) for number in range(3)]


def test_a_rollout_raises_nothing_and_leaves_nothing_behind():
    log = live(*rollout(), minutes=120)
    engine = log.engine()
    result = Result([engine.process(log.records)])
    assert (result.alerts, result.rejections, engine.series_count, engine.warming_up_count) == ([], [], 4, 0)
    assert not result.column("warming_up")[result.column("time_ms") > START_MS + 75 * MINUTE_MS].any()
    assert np.nanmax(np.abs(result.column("value", "requests_total") - 10)) < 2


def test_a_replica_that_dies_is_missed():
    result = live(run_of(1, 0, 30), run_of(2, 0, 50), minutes=50).read()
    assert [(alert.kind, alert.labels) for alert in result.alerts] == [("no_data", SERVICE)]


def test_the_outcome_is_the_same_across_restarts_and_in_a_file():
    log = live(*rollout(), minutes=120)
    whole, engine, outputs = replicas(log.read()), log.engine(), []
    for start in range(0, len(log.records), 17):
        outputs.append(engine.process(log.records[start : start + 17]))
        arrays, engine = engine.snapshot(), log.engine()
        engine.restore(arrays)
    np.testing.assert_equal(replicas(Result(outputs)), whole)
    samples = samples_of(rollout())
    in_a_file = log.engine().process_file_chunk(
        Shaper(log.settings.rules()).apply(samples.take(np.argsort(samples.time_ms)))
    )
    # Live, the spare series is forgotten between its senders.
    np.testing.assert_equal(
        [replicas(Result([in_a_file]))[number] for number in (1, 2, 3)], [whole[n] for n in (1, 2, 3)]
    )


def test_all_senders_of_a_series_reach_one_partition():
    shaper = Shaper(Log().settings.rules(), Layout(16))
    owners = shaper.partitions(shaper.apply(samples_of([run_of(seed, 0, 1) for seed in range(20)])))
    assert set(owners.tolist()) == {Layout(16).partition_of(series_key("requests_total", SERVICE))}


@pytest.mark.parametrize(
    ("labels", "rule", "kept"),
    [
        ({"service.instance.id": "web-1:8080"}, {}, True),
        ({"service.instance.id": "627cc493-f310-47de-96bd-71410b7dec09"}, {"drop_labels": []}, True),
        ({"service_instance_id": "627cc493-f310-47de-96bd-71410b7dec09", "container_id": "ab"}, {}, False),
        ({"pod": "web-7d9f"}, {}, True),
        ({"pod": "web-7d9f"}, {"drop_labels": ["pod"]}, False),
    ],
)
def test_which_labels_are_dropped(labels, rule, kept):
    result = score(run_of(0, 0, 1, labels=labels), rule=[rule])
    assert result.column("labels").tolist() == [SERVICE | labels if kept else SERVICE]


def test_a_series_without_the_dropped_label_is_one_more_sender():
    given = run_of(1, 0, 9, labels={}), run_of(2, 0, 9, 1200, labels={"pod": "a"})
    result = live(*given, minutes=9, rule=[{"drop_labels": ["pod"]}]).read()
    assert {number: round(np.nanmean(own)) for number, own in replicas(result).items()} == {1: 10, 2: 20}


def test_a_stored_series_keeps_its_labels_and_is_missed_when_it_stops():
    stored = run_of(1, 0, 30)
    result = live(stored, minutes=50, layout=Layout(1, {stored.key: 0})).read()
    assert set(result.column("key").tolist()) == {stored.key, series_key("other", {})}
    assert [(alert.kind, len(alert.labels)) for alert in result.alerts] == [("no_data", 3)]


def test_adding_drop_labels_raises_no_alert_for_the_series_as_it_was():
    before = live(run_of(1, 0, 30, labels={"pod": "a"}), minutes=50)
    engine = Log(rule=[{"drop_labels": ["pod"], "name": "requests_total"}]).engine()
    assert (engine.process(before.records).alerts, engine.series_count) == ([], 1)


def test_senders_beyond_the_limit_are_rejected():
    result = score(*(run_of(seed, 0, 1) for seed in range(MAX_REPLICAS + 2)))
    assert (len(result.score), [one.cause for one in result.rejections]) == (MAX_REPLICAS, ["limit"] * 2)


def test_places_are_bounded_and_those_in_use_survive(monkeypatch):
    monkeypatch.setattr("stream.engine.replicas.SPARE_ROWS", 0)
    one_offs = [run_of(9, minute, minute + 1, labels={"pod": "a", "n": str(minute)}) for minute in range(1, 90)]
    steady = [run_of(number, 0, 90, 600 * number, labels={"pod": str(number)}) for number in (1, 2)]
    log = live(*steady, *one_offs, minutes=90, max_series=5, rule=[{"drop_labels": ["pod"]}])
    engine = log.engine()
    result = Result([engine.process(log.records)])
    assert len(engine.snapshot()["replicas.places"]) < 20
    rates = replicas(result)
    assert (np.nanmax(rates[1]) < 13, np.nanmin(rates[2]) > 17, np.isfinite(rates[2]).sum()) == (True, True, 89)
