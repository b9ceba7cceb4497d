import numpy as np
import pytest

from detectors.baseline.channel import USUAL
from detectors.evidence.terms import ERROR
from stream.engine import summaries
from stream.events import Culprit
from tests.support.scoring import MINUTE_MS, START_MS, noise, score, series


def with_incidents(*incidents):
    """Each is (first row, length, size)."""
    values = 100 + noise(1500)
    for row, length, size in incidents:
        values[row : row + length] += size
    return values


def test_one_incident_is_one_alert_that_fires_then_resolves():
    result = score(
        series({"flow": with_incidents((800, 5, -30), (808, 1, -30), (818, 4, -60)), "rpm": noise(1500, 1)}, "pump")
    )
    firing, resolved = result.alerts
    assert (firing.state, firing.kind, firing.started_at) == ("firing", "anomaly", START_MS + 800 * MINUTE_MS)
    assert [culprit.channel for culprit in firing.channels] == ["flow", "rpm"]
    assert firing.summary.startswith("pump flow is 6") or firing.summary.startswith("pump flow is 7")
    assert (resolved.id, resolved.state, resolved.end_reason) == (firing.id, "resolved", "recovered")
    assert 822 <= (resolved.ended_at - START_MS) / MINUTE_MS <= 840
    assert resolved.peak_score == pytest.approx(result.score.max(), abs=1e-3)
    assert resolved.peak_score > firing.peak_score >= 1


@pytest.mark.parametrize(
    ("rule", "rows"),
    [
        ({}, [500, 800, 1100]),
        ({"direction": "up"}, [500, 1100]),
        ({"direction": "down"}, [800]),
        ({"min_deviation": 40}, [800, 1100]),
        ({"min_relative_deviation": 0.7}, [1100]),
        ({"fire_after": "5m"}, [800]),
        ({"resolve_after": "6h"}, [500]),
        ({"name": "other", "direction": "down"}, [500, 800, 1100]),
        ({"maintenance": [{"start": "2026-01-05T13:00:00Z", "end": "2026-01-05T14:00:00Z"}]}, [500, 1100]),
        ({"maintenance": [{"days": ["mon"], "at": "19:00", "duration": "30m", "zone": "Europe/Oslo"}]}, [500, 800]),
        (
            {"maintenance": [{"days": ["tue"], "at": "19:00", "duration": "30m", "zone": "Europe/Oslo"}]},
            [500, 800, 1100],
        ),
    ],
)
def test_rules_choose_which_incidents_alert(rule, rows):
    assert score(with_incidents((500, 1, 30), (800, 10, -50), (1100, 2, 100)), rule=[rule]).fired_rows == rows


def test_an_alert_fires_once_its_time_to_fire_is_up():
    [alert] = score(with_incidents((800, 10, -50)), rule=[{"fire_after": "5m"}]).fired
    assert alert.fired_at - alert.started_at == 5 * MINUTE_MS


def test_a_closed_gate_suspends_alerts_and_learning():
    running = (np.arange(1500) // 300) % 2 == 0
    flow = with_incidents((890, 10, 30), (1400, 1, -15)) * running
    pump = series({"flow": flow, "rpm": (1500 + 5 * noise(1500, 1)) * running})
    gated = score(pump, rule=[{"gate": {"channel": "rpm", "above": 0}}])
    assert gated.fired_rows == [890, 1400]
    assert gated.alerts[1].end_reason == "suspended"
    assert (gated.score[~running] == 0).all()
    assert 300 in score(pump).fired_rows


@pytest.mark.parametrize(
    ("channel", "numbers", "summary"),
    [
        ("flow", (12.13, 41.5, 38.9, 44.2), "pump{site=a} flow is 12.1, expected 39 to 44"),
        ("value", (0.9, 0.2, 0.171, 0.232), "pump{site=a} is 0.9, expected 0.17 to 0.23"),
        (
            "value",
            (1e12 + 20, 1e12, 1e12 - 3, 1e12 + 3),
            "pump{site=a} is 1000000000020, expected 999999999997 to 1000000000003",
        ),
        ("value", (2.5e-8, 1e-9, 0.7e-9, 1.3e-9), "pump{site=a} is 2.5e-08, expected 7e-10 to 1.3e-09"),
        ("value", (1e300, 0, -0.2, 3.1), "pump{site=a} is 1e+300, expected 0 to 3"),
        ("value", (5, 5, 3, 7), "pump{site=a} is 5, within 3 to 7, but does not move as it usually does"),
    ],
)
def test_a_summary_has_the_digits_that_matter(channel, numbers, summary):
    assert (
        summaries.firing("pump", {"site": "a"}, Culprit(channel, *numbers, 1.0), ERROR, np.zeros((), USUAL), True, 0)
        == summary
    )
