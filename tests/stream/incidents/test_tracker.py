"""Small fleets from samples to incidents, by replay and by the live path's logic."""

import re
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np
import pytest

from stream.incidents.pacing import HOLD_MS, Pace, Pacer, Report
from stream.incidents.pulse import Decision, Pulse, Sign
from stream.incidents.tracker import Tracker
from stream.kafka.batches import MAX_VALUE_BYTES
from stream.kafka.pulses import decode_report, encode_report
from stream.log_records import Block
from stream.replay import samples_of
from stream.samples import series_key
from stream.texts import Texts
from tests.support.log import Log, cells
from tests.support.scoring import MINUTE_MS, START_MS, noise, score, series

NAMES = ("cpu", "memory", "requests", "latency", "queue")
ROWS = 500


def fleet(*faults, services=12):
    """Each fault is a service, its rows, and the factor of each of its first metrics."""
    values = 100 + 2 * noise((services, len(NAMES), ROWS))
    for service, rows, factors in faults:
        values[service, : len(factors), rows] *= np.array(factors)[:, None]
    return [
        series(values[service, metric], name, labels={"service": f"s{service}"})
        for service in range(services)
        for metric, name in enumerate(NAMES)
    ]


def outline(incidents):
    return [((one.fired_at - START_MS) // MINUTE_MS, one.series[0].labels["service"]) for one in incidents]


def test_a_clean_fleet_pages_nobody():
    assert score(*fleet()).incidents == []


def test_series_that_go_wrong_together_are_one_incident_which_ends_with_them():
    result = score(*fleet((3, slice(300, 330), [9, 1.5, 1.5, 1.5])))
    [page], last = result.pages, result.incidents[-1]
    assert (len(result.fired), page.labels, page.series[0].name) == (4, {"service": "s3"}, "cpu")
    assert page.summary.startswith("4 series of service=s3, led by: cpu{service=s3} is")
    assert (last.id, last.end_reason) == (page.id, "recovered")
    assert (last.ended_at - START_MS) // MINUTE_MS == pytest.approx(330, abs=3)


def test_unrelated_faults_are_apart_and_a_long_one_hides_no_other():
    result = score(*fleet((1, slice(200, None), [9] * 3), (2, slice(200, 220), [9] * 3), (5, slice(400, 420), [9] * 3)))
    assert sorted(outline(result.pages)) == [(200, "s1"), (200, "s2"), (400, "s5")]


def test_one_series_that_drops_to_zero_pages_unless_its_rule_says_never():
    histories = fleet((7, slice(300, None), [0]))
    assert outline(score(*histories).pages) == [(pytest.approx(301, abs=1), "s7")]
    assert score(*histories, rule=[{"name": "cpu", "page": "never"}]).pages == []


@pytest.mark.parametrize("after_a_gap", [False, True])
def test_a_small_fault_that_lasts_does_not_hide_an_outage_of_its_series(after_a_gap):
    histories = fleet((7, slice(400, None), [1.3]), (7, slice(470, None), [0]))
    if after_a_gap:
        histories = [one._replace(time_ms=one.time_ms - 120 * MINUTE_MS * (np.arange(ROWS) < 400)) for one in histories]
    page = score(*histories).pages[-1]
    assert (outline([page]), page.series[0].name) == ([(pytest.approx(471, abs=1), "s7")], "cpu")
    assert " 0, expected " in page.summary


@pytest.mark.parametrize(("row", "leaders"), [(302, ["cpu"]), (307, ["cpu", "queue"])])
def test_a_limit_under_an_open_incident_leads_it_or_pages_anew(row, leaders):
    histories = fleet((3, slice(300, 330), [9, 9]), (3, slice(row, 330), [1, 1, 1, 1, 1.2]))
    result = score(*histories, rule=[{"name": "queue", "limit": {"above": 112}, "direction": "down"}])
    assert [page.series[0].name in ("cpu", "memory") for page in result.pages] == [name == "cpu" for name in leaders]
    latest = [event for event in result.incidents if event.state != "resolved"][-1]
    assert "above its limit of 112" in latest.summary


def test_an_incident_whose_series_tails_off_and_is_back_has_recovered():
    result = score(*fleet((3, slice(300, 330), [9]), (3, slice(330, 333), [1.3])))
    assert [event.end_reason for event in result.incidents if event.state == "resolved"] == ["recovered"]


def test_an_incident_lasts_as_long_as_a_series_is_pinned_far_off():
    histories = fleet(services=2)
    histories[0].values[280:460] = 450
    [_, end] = score(*histories).incidents
    assert (end.end_reason, (end.ended_at - START_MS) // MINUTE_MS) == ("recovered", pytest.approx(460, abs=5))


def test_a_graver_fault_elsewhere_is_not_taken_in():
    histories = fleet((3, slice(300, 330), [9, 9]), (4, slice(302, 330), [1, 1, 1, 1, 9]))
    pages = score(*histories, rule=[{"name": "queue", "labels": {"service": "s4"}, "severity": "critical"}]).pages
    assert [(page.labels["service"], page.severity) for page in pages] == [("s3", "warning"), ("s4", "critical")]


@pytest.mark.parametrize(
    "rule", [{"severity": "critical"}, {"limit": {"above": 500, "for": "2m"}}], ids=["graver", "with a limit"]
)
def test_a_later_fault_of_another_metric_in_the_same_place_pages_if_its_rule_asks_for_more(rule):
    histories = fleet((3, slice(300, 330), [9, 9]), (3, slice(306, 330), [1, 1, 1, 1, 9]))
    first, second = score(*histories, rule=[{"name": "queue", **rule}]).pages
    assert (first.severity, second.series[0].name) == ("warning", "queue")


def test_an_incident_that_outlasts_its_leader_names_what_is_still_wrong():
    events = score(*fleet((3, slice(300, 305), [20]), (3, slice(301, 400), [1, 9]))).incidents
    assert [(event.state, event.series[0].name) for event in (events[0], *events[-2:])] == [
        ("firing", "cpu"),
        ("updated", "memory"),
        ("resolved", "cpu"),
    ]
    assert events[-2].updated_at < START_MS + 345 * MINUTE_MS


def test_an_acknowledgement_lapses_when_the_incident_gets_graver():
    tracker, limit = Tracker(1), partial(Sign, kind="limit", alerting=True, urgency="rule")
    tracker.take(Pulse([limit(START_MS, series_key("disk", {}))]))
    [page] = tracker.advance(START_MS + 10_000)
    assert [event.acknowledged_by for event in tracker.decide(Decision(page.id, "ana"))] == ["ana"]
    tracker.take(Pulse([limit(START_MS + 10_000, series_key("heat", {}), severity="critical")]))
    assert [(one.severity, one.acknowledged_by) for one in tracker.advance(START_MS + 20_000)] == [("critical", None)]


def test_an_incident_that_opens_before_any_alert_says_how_far_off_its_leader_is():
    result = score(*fleet((3, slice(300, 330), [9] * 4)), rule=[{"fire_after": "20m"}])
    [page] = result.pages
    assert re.search(r"led by: \w+{service=s3} is [89]\d\d\.?\d*, expected about (9\d|10\d)", page.summary)


def reports_of(log):
    engine = log.engine()
    for offset, record in enumerate(log.records, 1):
        pulse = Pulse()
        for part in engine.process([record]).pulses:
            pulse.extend(part)
        clock = engine.clock
        watermark_ms, wall_ms = clock.ordered_ms - 2000, max(clock.wall_ms, START_MS) + 100
        yield Report("fast 0", 1, (clock.wall_ms, offset, 0), watermark_ms, clock.last_input_ms, wall_ms, pulse)


def send(log, samples):
    log.offset += 1
    log.records.append(Block.of(replace(samples, origin=np.full(len(samples), log.offset)), log.now_ms, "in", 0))
    log.last_input_ms = log.now_ms
    log.wait(0.5)
    log.records.append(log.records.pop(-2))  # a tick tells of input about when it is routed
    log.wait(29.5)
    log.wait(30)


def test_the_live_path_finds_what_replay_does_whenever_it_is_restarted_or_hears_a_repeat():
    histories, log = fleet((1, slice(200, 260), [9] * 3), (2, slice(400, 420), [0]), services=4), Log()
    samples = samples_of(histories)
    for row in range(ROWS):
        send(log, samples.take(np.flatnonzero(samples.time_ms == START_MS + row * MINUTE_MS)))
    pacer, heard, rng = Pacer(1), [], np.random.default_rng(0)
    for value in (value for report in reports_of(log) for value in encode_report(report)):
        for _ in range(rng.integers(1, 3)):
            heard += pacer.hear(decode_report(value))
        if rng.random() < 0.3:
            pacer = Pacer(1, msgspec.msgpack.decode(msgspec.msgpack.encode(pacer.state()), type=Pace))
    assert len({incident.id for incident in heard}) == 2
    assert heard == score(*histories).incidents


@pytest.mark.parametrize(("is_replaced", "pages"), [(False, ["5 series of host=h2 have fallen silent"]), (True, [])])
def test_a_silent_host_is_one_incident_and_a_rollout_is_none(is_replaced, pages):
    log, pacer, rng = Log(), Pacer(1), np.random.default_rng(0)
    for minute in range(90):
        hosts = ["h0", "h1", *(["h2"] if minute < 60 else ["h3"] * is_replaced)]
        keys = [series_key(name, {"host": host}) for host in hosts for name in NAMES]
        samples = cells([(f"{row:02}", log.now_ms, "value", 100 + rng.normal()) for row in range(len(keys))])
        send(log, replace(samples, keys=Texts.of(keys)))
    heard = [incident for report in reports_of(log) for incident in pacer.hear(report)]
    assert [incident.summary for incident in heard if incident.state == "firing"] == pages


def test_a_lane_that_is_behind_holds_up_the_others_for_a_minute():
    pacer, broken = Pacer(1), Sign(START_MS, series_key("disk", {}), "limit", alerting=True, urgency="rule")
    for second in range(120):
        at_ms = START_MS + 1000 * second
        pulse = Pulse([broken] * (second == 0), latest_ms=at_ms)
        behind = Report("fast 1", 2, (at_ms, 0, 0), START_MS - 3_600_000, 0, at_ms, Pulse())
        if pacer.hear(behind) + pacer.hear(Report("fast 0", 2, (at_ms, 0, 0), at_ms, at_ms, at_ms, pulse)):
            break
    assert HOLD_MS <= 1000 * second <= HOLD_MS + 15_000


def test_a_large_pulse_goes_in_pieces_that_kafka_takes():
    births = [(START_MS, series_key("x" * 200, {"n": str(number)})) for number in range(10_000)]
    values = encode_report(Report("fast 0", 1, (1, 1, 0), 1, 1, 1, Pulse(births=births)))
    assert max(map(len, values)) < MAX_VALUE_BYTES
    assert [birth for value in values for birth in decode_report(value).pulse.births] == births
