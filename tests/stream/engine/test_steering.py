"""Rules, silences, feedback and forgetting in a running engine."""

import numpy as np
import pytest

from stream.control.actions import Action, Feedback, Forget, Selector, SetRules, Silence, Undo
from stream.control.journal import Journal
from stream.control.questions import Count, Explain, Preview
from stream.log_records import Act
from stream.settings import Settings
from tests.support.scoring import DAY, MINUTE_MS, daily, noise
from tests.support.steering import Steered


def calm(rows, level=100.0, seed=0):
    return level + noise(rows, seed + rows)


def warm(rows=400, **settings):
    log = Steered(**settings)
    log.play(a=calm(rows), b=calm(rows, seed=1))
    return log


def rules(*tables):
    return SetRules(Settings(rule=list(tables)).rule_document())


def silence(log, minutes, **options):
    return log.act(Silence(Selector("a"), log.now_ms + minutes * MINUTE_MS, **options))


def test_rules_take_effect_from_the_next_sample_and_series_keep_their_state():
    log, new = warm(), rules({"name": "a", "limit": {"above": 50}}, {"name": "c", "direction": "up"})
    assert log.ask(Preview(new.rules)).counts == {"limit": 1}
    assert log.act(new)[1] == 1
    log.play(a=calm(3), b=calm(3))
    assert (log.alerts(), log.result.alerts[0].kind) == ([("firing", 400, None)], "limit")
    assert not log.outputs[-1].scores[0].warming_up.any()
    log.act(rules({"name": "a", "ignore": True}))
    assert (log.alerts()[1:], log.live.series_count) == ([("resolved", 402, "expired")], 1)
    log.check_recovery()


def test_rules_survive_their_trip_through_the_log():
    windows = [
        {"days": ["sun"], "at": "02:00", "duration": "90m", "zone": "Europe/Oslo"},
        {"start": "2027-03-01T08:00:00+01:00", "end": "2027-03-01T12:00:00Z"},
    ]
    table = {"name": "a", "maintenance": windows, "limit": {"below": 1, "for": "1.5s"}, "accept_after": "never"}
    log = Steered()
    log.act(rules(table, {"fire_after": 0, "join": "j", "join_on": ["host"]}))
    assert log.live.rules.rules == Settings(rule=[table, {"fire_after": 0, "join": "j", "join_on": ["host"]}]).rule


@pytest.mark.parametrize("document", [{"rule": [{"later_key": 1}]}, {"bootstrap": "elsewhere"}, {"detector": "new"}])
def test_rules_that_this_release_cannot_use_stop_nothing(document):
    log, journal = warm(30, rule=[{"direction": "up"}]), Journal()
    assert "cannot be used" in log.ask(Preview(document)).error
    assert log.act(SetRules(document))[1] == 0
    journal.add(log.records[-1].action)
    assert log.live.rules.rules == journal.settings(log.settings).rule == log.settings.rule


def test_an_action_is_taken_only_right_after_the_one_before_it():
    log = warm(30)
    log.records.append(Act("another", Action("second", 0, "ana", "", Forget(Selector()))))
    assert (log.read_on().replies, log.live.series_count) == ([], 2)


def test_a_deviation_that_a_rule_excuses_adds_nothing_to_a_page():
    log, names = Steered(rule=[{"direction": "up"}]), "abcdefgh"
    log.play(**{name: np.r_[calm(400, seed=seed), calm(10, 10), calm(30)] for seed, name in enumerate(names)})
    assert (log.alerts(), log.result.pages) == ([], [])


def test_a_silence_ends_an_alert_and_its_page_and_what_outlasts_it_fires_again():
    log = warm()
    log.play(a=calm(10, 900), b=calm(10))
    assert silence(log, 100)[1] == 1
    log.play(a=calm(2, 900), b=calm(2))
    assert [(one.state, one.end_reason) for one in log.result.incidents] == [
        ("firing", None),
        ("resolved", "suspended"),
    ]
    assert log.live.open_alerts == []
    log.play(a=calm(130, 900), b=np.r_[calm(20), calm(5, 900), calm(105)])
    log.play(a=calm(60), b=calm(60))
    assert log.alerts("a") == [
        ("firing", 400, None),
        ("resolved", 409, "suspended"),
        ("firing", 531, None),
        ("resolved", 542, "recovered"),
    ]
    assert len({alert.id for alert in log.result.alerts if alert.name == "a"}) == 2
    assert [page.series[0].name for page in log.result.pages] == ["a", "b", "a"]
    log.check_recovery()


@pytest.mark.parametrize("learns", [True, False])
def test_a_fault_within_a_silence_is_never_told_of(learns):
    log = warm(rule=[{"limit": {"above": 500}}])
    action, _ = silence(log, 1000, learns=learns)
    log.play(a=np.r_[calm(10, 900), calm(50)], b=calm(60))
    assert log.result.column("score", "a")[400:].any() == learns
    assert log.act(Undo(action))[1] == 1
    log.play(a=calm(30), b=calm(30))
    assert (log.alerts(), log.result.pages) == ([], [])
    log.play(a=calm(5, 900), b=calm(5))
    assert {alert.kind for alert in log.result.alerts} == {"limit", "anomaly"}
    log.check_recovery()


@pytest.mark.parametrize("is_open", [True, False])
@pytest.mark.parametrize("rows", [2, 40])
@pytest.mark.parametrize("then", ["larger", "opposite", "undo"])
def test_the_like_of_what_was_fine_is_quiet_and_nothing_else_is(is_open, rows, then):
    def bump(level):
        log.play(a=np.r_[calm(rows, level), calm(200)])

    log = Steered()
    log.play(a=np.r_[calm(600), calm(rows, 150)])
    if not is_open:
        log.play(a=calm(200))
    action = log.judge("fine")
    assert log.alerts()[-1][::2] == ("resolved", "dismissed" if is_open else "recovered")
    log.play(a=calm(200))
    pages = len(log.result.pages)
    bump(160)
    assert (len(log.result.fired), len(log.result.pages)) == (1, pages)
    if then == "undo":
        log.act(Undo(action))
    bump({"larger": 400, "opposite": 30, "undo": 165}[then])
    assert len(log.result.fired) == 2
    log.check_recovery()


@pytest.mark.parametrize("verdict", ["fine", "normal"])
def test_an_incident_that_a_person_ends_does_not_page_again_while_its_noisy_fault_goes_on(verdict):
    def fault(rows):
        return {name: 8 * (100 + 8 * noise(rows, rows + seed)) for seed, name in enumerate("abcdefgh")}

    log = Steered()
    log.play(**{name: 100 + 8 * noise(600, seed) for seed, name in enumerate("abcdefgh")})
    log.play(**fault(2))
    [page], decided = log.result.pages, len(log.outputs)
    log.act(Feedback(page.id, verdict, log.live.open_alerts))
    log.play(**fault(120))
    assert [event.state for output in log.outputs[decided:] for event in output.incidents] == ["resolved"]
    # A new level is accepted at once, and noise that is eight times as loud is still news.
    assert verdict == "normal" or log.live.open_alerts == []


@pytest.mark.parametrize(
    ("rule", "alert_ends", "page_ends"),
    [
        ({"direction": "down"}, True, True),
        ({"min_relative_deviation": 10}, True, True),
        ({"min_deviation": 500}, False, False),
        ({"page": "never"}, False, True),
    ],
)
def test_a_new_rule_ends_what_it_would_not_have_raised(rule, alert_ends, page_ends):
    log = warm()
    log.play(a=calm(10, 900), b=calm(10))
    log.act(rules(rule))
    log.play(a=calm(2, 900), b=calm(2))
    assert log.alerts() == [("firing", 400, None), *[("resolved", 409, "expired")] * alert_ends]
    assert [event.state for event in log.result.incidents] == ["firing", *["resolved"] * page_ends]
    log.check_recovery()


def test_a_dip_that_was_fine_does_not_excuse_an_outage():
    log = Steered()
    log.play(a=np.r_[calm(600), calm(5, 20), calm(100)])
    log.judge("fine")
    log.play(a=np.r_[calm(5, 20), calm(100), np.zeros(5)])
    assert [row for state, row, _ in log.alerts() if state == "firing"] == [600, 810]


@pytest.mark.parametrize(("verdict", "alerts"), [(None, 0), ("real", 1)])
def test_a_nightly_fault_that_was_called_real_is_not_learned_and_pages_each_time(verdict, alerts):
    log, night = Steered(), (np.arange(DAY) >= 180) & (np.arange(DAY) < 270)
    log.play(a=daily(3 * DAY) + noise(3 * DAY))
    for day in range(7):
        before = len(log.result.fired), len(log.result.pages)
        log.play(a=daily(DAY) + noise(DAY, day) + 25 * night)
        if verdict and not day:
            log.judge(verdict)
    assert (len(log.result.fired), len(log.result.pages)) == (before[0] + alerts, before[1] + alerts)


def test_a_fault_that_was_called_real_does_not_become_normal_until_that_is_taken_back():
    log = Steered(rule=[{"accept_after": "2h"}])
    log.play(a=np.r_[calm(600), calm(10, 150)])
    action = log.judge("real")
    log.play(a=calm(600, 150))
    assert log.alerts() == [("firing", 600, None)]
    log.act(Undo(action))
    log.play(a=calm(100, 150))
    assert log.alerts()[-1][::2] == ("resolved", "new_normal")
    log.check_recovery()


@pytest.mark.parametrize("age", [600, 4 * DAY])
@pytest.mark.parametrize("lasted", [1, 90])
def test_a_change_that_is_called_normal_is_accepted_at_once_and_can_be_taken_back(age, lasted):
    log = Steered()
    log.play(a=np.r_[calm(age), calm(lasted, 150)])
    action = log.judge("normal")
    log.play(a=calm(200, 150))
    assert log.alerts() == [("firing", age, None), ("resolved", age + lasted - 1, "new_normal")]
    assert log.outputs[-1].scores[-1].expected[-1] == pytest.approx(150, abs=3)
    log.act(Undo(action))
    log.play(a=calm(30, 150))
    assert [state for state, *_ in log.alerts()[2:]] == ["firing"]
    assert log.outputs[-1].scores[-1].expected[-1] == pytest.approx(100, abs=3)
    if age < DAY:
        log.check_recovery()


def test_a_series_that_is_forgotten_warms_up_again_at_its_new_level():
    log = warm()
    log.play(a=calm(5, 900), b=calm(5))
    assert log.act(Forget(Selector("a")))[1] == 1
    log.play(a=calm(100, 900), b=calm(100))
    assert log.alerts() == [("firing", 400, None), ("resolved", 404, "expired")]
    assert [int(log.result.column("warming_up", name)[405:].sum()) for name in "ab"] == [24, 0]
    log.check_recovery()


def test_a_series_says_why_it_is_or_is_not_alerting():
    def said():
        return " ".join(log.ask(Explain(Selector("a"))).explanations[0].sentences)

    log = warm(10, rule=[{"direction": "up"}])
    assert "warming up" in said()
    log.play(a=np.r_[calm(400), 0])
    assert "not alerting, though its latest score is" in said()
    log.play(a=np.r_[calm(100), 900])
    assert f"is alerting ({log.result.alerts[-1].id})" in said()
    assert silence(log, 10)[0] in said()
    assert log.ask(Count(Selector("A"))).names == ["a", "b"]
