"""The rule keys `limit`, `full` and `channel`."""

import numpy as np
import pytest
from pydantic import ValidationError

from stream.settings import Settings
from tests.support.log import Log
from tests.support.scoring import DAY, MINUTE_MS, START_MS, Result, noise, score, series

FULL = {"full": {"at": 100, "within": "4h"}}


def row(time_ms):
    return (time_ms - START_MS) // MINUTE_MS


def of_kind(result, kind):
    return [alert for alert in result.alerts if alert.kind == kind]


def test_a_limit_fires_during_warm_up_once_it_has_lasted_and_holds_for_days():
    values = np.r_[50, 95, 95, 50, np.full(5 * DAY, 95), np.full(30, 50)]
    rule = {"limit": {"above": 90, "for": "5m"}, "severity": "critical", "runbook": "https://wiki.example/disk"}
    result = score(values, rule=[rule])
    fired, ended = of_kind(result, "limit")
    assert (row(fired.started_at), row(fired.fired_at), row(ended.ended_at)) == (4, 9, 4 + 5 * DAY)
    assert (fired.summary, ended.end_reason) == ("metric is 95, above its limit of 90", "recovered")
    [page] = result.pages
    assert (page.fired_at, page.severity, page.runbook) == (fired.fired_at, "critical", rule["runbook"])
    assert row(result.incidents[-1].ended_at) >= 4 + 5 * DAY - 1


def test_a_value_that_hovers_at_its_limit_is_one_alert():
    result = score(np.r_[np.tile([9, 11, 11], 50), np.full(20, 11)], rule=[{"limit": {"below": 10}}])
    assert [alert.state for alert in of_kind(result, "limit")] == ["firing", "resolved"]


@pytest.mark.parametrize(("hours", "least_notice_h"), [(48, 3.5), (8, 3), (1, 0.5)])
@pytest.mark.parametrize("is_free_space", [False, True])
def test_a_disk_that_fills_is_told_of_in_time_and_stays_so_while_it_is_full(hours, least_notice_h, is_free_space):
    filling = np.r_[np.full(600, 40), np.linspace(40, 100, 60 * hours)]
    used = np.r_[filling + 0.05 * noise(len(filling)), np.full(4 * DAY, 100), np.full(300, 40)]
    rule = {"full": {"at": 0}} if is_free_space else FULL
    fired, ended = of_kind(score(100 - used if is_free_space else used, rule=[rule]), "forecast")
    notice = len(filling) - row(fired.fired_at)
    assert 60 * least_notice_h <= notice <= 270
    assert row(fired.full_at) == pytest.approx(len(filling), abs=0.6 * notice)
    assert (ended.end_reason, row(ended.ended_at)) == ("recovered", pytest.approx(len(filling) + 4 * DAY, abs=5))


@pytest.mark.parametrize(
    "used",
    [
        np.r_[np.full(600, 40), np.full(600, 85)],
        np.r_[np.full(600, 40), np.tile(np.linspace(40, 60, 60), 20)],
        np.r_[np.full(600, 40), np.linspace(40, 50, 15), np.full(600, 50)],
        np.linspace(95, 40, 600),
    ],
    ids=["a large file", "rotated logs", "a short burst", "it empties"],
)
def test_a_disk_that_is_not_filling_is_quiet(used):
    assert of_kind(score(used + 0.05 * noise(len(used)), rule=[FULL]), "forecast") == []


def test_rules_for_channels_leave_the_others_alone():
    values = {name: 50 + noise(400, seed) for seed, name in enumerate(["disk_a", "disk_b", "cpu", "fan"])}
    values["cpu"][200:210] -= 40
    values["fan"][300:310] -= 40
    rules = [{"channel": "disk_*", "limit": {"above": 10}}, {"channel": "cpu", "direction": "up"}]
    result = score(series(values), rule=[*rules, {"channel": "fan", "severity": "error"}])
    assert len({alert.id for alert in result.fired}) == 3
    assert [(alert.kind, alert.channels[0].channel, alert.severity) for alert in result.fired] == [
        ("limit", "disk_a", "warning"),
        ("limit", "disk_b", "warning"),
        ("anomaly", "fan", "error"),
    ]


@pytest.mark.parametrize(("rules", "reason"), [([{"limit": {"above": 90}}], "recovered"), ([], "expired")])
def test_an_open_limit_ends_under_its_id_after_a_restart(rules, reason):
    before, after = Log(rule=[{"limit": {"above": 90}}]), Log(rule=rules)
    for minute in range(20):
        after.now_ms = max(before.now_ms, after.now_ms)
        log = before if minute < 5 else after
        log.send([("disk", log.now_ms, "value", 95.0 if log is before else 50.0)])
        log.wait(60)
    first, second = before.engine(), after.engine()
    [fired] = first.process(before.records).alerts
    second.restore(first.snapshot())
    assert second.open_alerts == [fired]
    assert [(one.id, one.end_reason) for one in Result([second.process(after.records)]).alerts] == [(fired.id, reason)]


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ({"limit": {"for": "5m"}}, "needs `above` or `below`"),
        ({"limit": {"above": 10, "below": 90}}, "always alert"),
        ({"channel": "a", "detector": "tfcid"}, "`detector` is for a whole series"),
        ({"runbook": "javascript:alert(1)"}, "runbook"),
    ],
)
def test_a_rule_that_cannot_be_meant_is_refused(rule, cause):
    with pytest.raises(ValidationError, match=cause):
        Settings(rule=[rule])


def test_a_minute_of_writing_on_a_young_series_is_not_carried_hours_ahead():
    free = 70e9 - 1e8 * np.minimum(np.arange(200), 10)
    result = score(series(free, step_ms=10_000), rule=[{"full": {"at": 0, "within": "4h"}}])
    assert [alert for alert in result.fired if alert.kind == "forecast"] == []


def test_a_disk_that_fills_in_five_minutes_is_forecast_with_one_to_spare():
    free = 8e8 * np.clip(1 - (np.arange(330) - 300) / 30, 0, 1)
    result = score(series(free, step_ms=10_000), rule=[{"full": {"at": 0, "within": "4h"}}])
    [forecast] = [alert for alert in result.fired if alert.kind == "forecast"]
    assert forecast.fired_at < START_MS + 324 * 10_000
