import numpy as np
import pytest

from tests.support.log import Log
from tests.support.scoring import Result, noise

JOIN = {"name": "pump_*", "join": "pump"}


def test_a_metric_that_comes_less_often_is_joined_from_its_first_sample():
    log = Log(rule=[JOIN])
    for step in range(60):
        log.send([("pump", log.now_ms, "flow", 1.0)])
        if step % 6 == 5:
            log.send([("pump", log.now_ms, "heat", 2.0)], partition=0)
        log.wait(10)
    result = log.read()
    assert (len(result.score), (result.column("channel") == "heat").sum(), result.rejections) == (60, 10, [])


@pytest.mark.parametrize("rules", [[JOIN], []], ids=["joined", "sent apart"])
@pytest.mark.parametrize(("later_s", "every"), [(1, 1), (7, 1), (7, 6), (25, 1)])
def test_a_channel_that_comes_later_is_soon_waited_for(later_s, every, rules):
    log = Log(rule=rules)
    for second in range(1200):
        if second % 10 == 0:
            log.send([("pump", log.now_ms, "flow", 1.0)])
        if second >= 100 and (second - later_s) % (10 * every) == 0:
            log.send([("pump", log.now_ms - 1000 * later_s, "heat", 2.0)])
        log.wait(1)
    result = log.read()
    assert len(result.rejections) <= 1 + later_s // 10
    assert (result.column("channel") == "heat").sum() >= 106 // every


def test_each_joined_histogram_has_its_own_mean():
    log = Log(rule=[JOIN])
    for step in range(5):
        totals = {"read.rate": 20, "read.mean": 60, "write.rate": 10, "write.mean": 70}
        log.send([("pump", log.now_ms, name, total * step) for name, total in totals.items()], counter=True)
        log.wait(10)
    result = log.read()
    last = dict(zip(result.column("channel")[-4:], result.column("value")[-4:], strict=True))
    assert last == {"read.rate": 2, "read.mean": 3, "write.rate": 1, "write.mean": 7}


@pytest.mark.parametrize(
    ("before", "after", "gone"),
    [
        ([], [{"name": "pump_*", "ignore": True}], "pump_flow"),
        ([], [JOIN], "pump_flow"),
        ([JOIN], [], "pump"),
        ([JOIN], [JOIN | {"join_on": ["site"]}], "pump"),
    ],
    ids=["ignored", "joined", "no longer joined", "joined otherwise"],
)
def test_a_series_that_the_rules_remove_ends_its_alert_and_raises_no_other(before, after, gone):
    old, new = Log(rule=before), Log(rule=after)
    for value in [*(50 + noise(150)), 500]:
        old.send([(gone, old.now_ms, "value", value), ("host", old.now_ms, "value", 1.0)])
        old.wait(10)
    new.now_ms = old.now_ms
    for _ in range(30):
        new.send([("other", new.now_ms, "value", 1.0)])
        new.wait(10)
    first, second = old.engine(), new.engine()
    outputs = [first.process(old.records)]
    second.restore(first.snapshot())
    alerts = Result([*outputs, second.process(new.records)]).alerts
    assert [(alert.kind, alert.end_reason) for alert in alerts if alert.name == gone] == [
        ("anomaly", None),
        ("anomaly", "expired"),
    ]
    assert [alert.kind for alert in alerts if alert.name == "host"] == ["no_data"]
    assert np.unique([alert.name for alert in second.open_alerts]).tolist() == ["host"]
