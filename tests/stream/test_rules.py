from datetime import timedelta

import pytest

from detectors.errors import TocsinError
from stream.rules import Rule
from stream.settings import load_settings


def rules_of(tmp_path, text, **flags):
    (tmp_path / "tocsin.toml").write_text(text)
    return load_settings(tmp_path / "tocsin.toml", **flags).rules()


def test_every_matching_rule_applies_and_the_later_wins(tmp_path):
    rules = rules_of(
        tmp_path,
        """
        false_alerts_per_week = 2
        [[rule]]
        name = "pump*"
        direction = "up"
        fire_after = "1h30m"
        [[rule]]
        labels = { site = "north" }
        direction = "down"
        """,
    )
    both, neither = rules.policy("pump-1", {"site": "north"}), rules.policy("fan", {"site": "south"})
    assert (both.direction, both.fire_after, both.false_alerts_per_week) == ("down", timedelta(minutes=90), 2)
    assert (neither.direction, neither.fire_after) == ("both", timedelta(0))


def test_a_join_governs_its_series_without_the_labels_that_it_drops(tmp_path):
    rules = rules_of(
        tmp_path,
        """
        [[rule]]
        name = "node_*"
        labels = { job = "node", instance = "db-*" }
        join = "node"
        join_on = ["instance"]
        detector = "curriculum"
        """,
    )
    assert rules.policy("node", {"instance": "db-1"}).detector == "curriculum"
    assert rules.policy("node", {"instance": "web-1"}).detector == "cs-lstm"
    assert rules.policy("node", {"instance": "db-1", "job": "other"}).detector == "cs-lstm"
    assert rules.policy("node_load1", {"instance": "db-1"}).join is None


def test_flags_come_before_variables_and_those_before_the_file(tmp_path, monkeypatch):
    assert rules_of(tmp_path, "false_alerts_per_week = 1").defaults.false_alerts_per_week == 1
    monkeypatch.setenv("TOCSIN_FALSE_ALERTS_PER_WEEK", "2")
    assert rules_of(tmp_path, "false_alerts_per_week = 1").defaults.false_alerts_per_week == 2
    assert rules_of(tmp_path, "false_alerts_per_week = 1", false_alerts_per_week=3).defaults.false_alerts_per_week == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sensitivty = 1", "sensitivty .*unknown key"),
        ("[[rule]]\n[[rule]]\ndirektion = 'up'", "rule #2 direktion .*unknown key; did you mean direction"),
        ("[[rule]]\ndirection = 'sideways'", "direction .*'up', 'down' or 'both'"),
        ("[[rule]]\nfire_after = 'soon'", "fire_after .*such as 30s"),
        ("[[rule]]\nfalse_alerts_per_week = 0", "false_alerts_per_week .*greater than 0"),
        ("[[rule]]\nmin_deviation = nan", "min_deviation"),
        ("[[rule]]\ndetector = 'rcf'", "detector .*choose from cs-lstm"),
        ("detector = 'rcf'", "detector .*choose from cs-lstm"),
        ("[[rule]]\ngroup = '../up'", "group"),
        ("[[rule]]\ngate = { channel = 'rpm' }", "gate .*`above` or `below`"),
        ("[[rule]]\ngate = { channel = 'rpm', above = 10, below = 5 }", "gate .*never open"),
        ("[[rule]]\nmaintenance = [{ at = '02:00' }]", "maintenance #1 .*`duration`"),
        ("[[rule]]\nmaintenance = [{ at = '02:00', duration = '1h', zone = 'Mars' }]", "zone"),
        ("[[rule]]\ngroup = 'a'\n[[rule]]\ngroup = 'a'\ndetector = 'tfcid'", "group a .*cs-lstm and tfcid"),
        ("[[rule]", "cannot read .*line 1"),
    ],
)
def test_a_bad_key_or_value_is_named(tmp_path, text, message):
    with pytest.raises(TocsinError, match=message):
        rules_of(tmp_path, text)


@pytest.mark.parametrize("accept_after", ["never", "0s", "100s", "1d250ms"])
def test_a_rule_comes_back_from_its_json(accept_after):
    window = {"days": ["sun"], "at": "02:00", "duration": "2h", "zone": "Europe/Oslo"}
    keys = {"accept_after": accept_after, "limit": {"above": 1, "for": "5m"}, "maintenance": [window]}
    rule = Rule.model_validate({"name": ["a", "b*"], "labels": {"env": ["prod", "test"]}, **keys})
    assert Rule.model_validate_json(rule.model_dump_json(exclude_unset=True, by_alias=True)) == rule
    assert [rule.matches(name, {"env": "test"}) for name in ("a", "bc", "c")] == [True, True, False]
