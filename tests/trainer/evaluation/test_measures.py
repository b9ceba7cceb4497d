from math import exp, sqrt

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trainer.evaluation.adjusted import best_adjusted_f1
from trainer.evaluation.alerts import match_alerts
from trainer.evaluation.baselines import alerts_like, step_scores
from trainer.evaluation.nab import nab_points, probation_rows
from trainer.evaluation.report import Findings, Truth, measure
from trainer.evaluation.vus import buffer_rows, vus_pr


def drawn(text):
    return np.array([mark == "#" for mark in text])


def labelled(rows, *spans):
    label = np.zeros(rows, bool)
    for start, stop in spans:
        label[start:stop] = True
    return label


def test_vus_without_a_buffer_is_average_precision_times_the_share_of_events_found():
    # The first hit: half the rows of half the events, at precision 1. The second: everything, at precision 2/3.
    assert vus_pr(drawn("#...#."), np.array([9, 0, 8, 0, 7, 0.0]), 0) == pytest.approx(0.25 + 0.75 * 2 / 3)


def test_vus_gives_a_near_miss_partial_credit():
    # Buffers 0 and 1 reach nowhere: the event is found second, at precision 1/2.
    credit = sqrt(1 / 2)
    first_recall = credit / (1 + credit / 2)
    with_buffer_2 = first_recall * credit + (1 - first_recall) * (1 + credit) / 2
    score = np.array([0, 0, 8, 9, 0, 0.0])
    assert vus_pr(drawn("..#..."), score, 2) == pytest.approx((0.5 + 0.5 + with_buffer_2) / 3)


def test_vus_counts_a_row_between_two_close_events_as_anomalous():
    # Without a buffer both events are found at precision 2/3. With one, the three rows are one flawless event.
    assert vus_pr(drawn("..#.#.."), np.array([0, 0, 8, 9, 8, 0, 0.0]), 2) == pytest.approx((2 / 3 + 2 / 3 + 1) / 3)


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.booleans(), min_size=1, max_size=80).filter(any), st.integers(0, 20), st.integers(0, 99))
def test_vus_is_1_for_perfect_scores_and_depends_only_on_their_order(flags, buffer, seed):
    label = np.array(flags)
    score = np.random.default_rng(seed).integers(0, 9, len(label)).astype(float)
    assert vus_pr(label, label * 1.0, buffer) == pytest.approx(1)
    volume = vus_pr(label, score, buffer)
    assert 0 < volume < 1 + 1e-9
    assert vus_pr(label[::-1], np.exp(score)[::-1], buffer) == pytest.approx(volume)


@pytest.mark.parametrize(
    ("values", "buffer"),
    [
        (np.sin(np.arange(2000) * 2 * np.pi / 48), 48),
        (1e300 * np.where(np.arange(2000) > 50, np.sin(np.arange(2000) * 2 * np.pi / 24), np.nan), 24),
        (np.sin(np.arange(4000) * 2 * np.pi / 350), 125),
        (np.zeros(500), 125),
        (np.full(500, np.nan), 125),
        (np.ones(2), 125),
    ],
)
def test_the_buffer_is_the_period_when_there_is_one(values, buffer):
    assert buffer_rows(values) == buffer


def sigmoid(position):
    return 2 / (1 + exp(5 * position)) - 1


@pytest.mark.parametrize(
    ("detections", "points"),
    [
        ([], 0),
        ([100], 2),
        ([100, 105, 109], 2),
        ([105], 1 + sigmoid(-0.5) / sigmoid(-1)),
        ([10], 0),
        ([50, 99], -0.22),
        ([112], 0.11 * sigmoid(3 / 9)),
        ([100, 190], 1.89),
    ],
)
def test_nab_rewards_the_first_detection_in_a_window_and_charges_for_those_outside(detections, points):
    assert nab_points(labelled(200, (5, 8), (100, 110)), np.array(detections, int), 30) == (pytest.approx(points), 2)


def test_nab_probation_is_15_percent_up_to_750_rows():
    assert (probation_rows(1000), probation_rows(20_000)) == (150, 750)


def test_adjusted_f1_credits_whole_runs_and_delay_f1_only_early_hits():
    labels = [drawn(".####."), drawn("##..")]
    scores = [np.array([0, 0, 0, 0, 9, 5.0]), np.array([3, 0, 0, 0.0])]
    assert best_adjusted_f1(labels, scores) == pytest.approx(12 / 13)  # at 3: six rows found, one false
    assert best_adjusted_f1(labels, scores, 3) == pytest.approx(12 / 13)
    assert best_adjusted_f1(labels, scores, 2) == pytest.approx(12 / 16)  # at 0: everything is flagged
    assert best_adjusted_f1([drawn("..")], [np.ones(2)]) is None


@pytest.mark.parametrize(
    ("started", "first_alert", "false"),
    [
        ([], [-1, -1], 0),
        ([39, 91], [-1, -1], 2),
        ([40, 90], [0, 1], 0),
        ([50, 55, 61], [0, -1], 0),
        ([5, 72], [1, 1], 1),
    ],
)
def test_an_alert_catches_the_incidents_it_starts_within_ten_rows_of(started, first_alert, false):
    # The first two runs are ten rows apart, and so one incident.
    matches = match_alerts(labelled(100, (50, 53), (62, 65), (80, 81)), np.array(started, int))
    assert (matches.incident_start.tolist(), matches.first_alert.tolist()) == ([50, 80], first_alert)
    assert matches.false_alerts == false


def test_the_step_baseline_divides_by_the_mean_step_so_far_and_skips_gaps():
    values = np.array([[0, 5], [1, 5], [np.nan, 5], [0, 5], [4, 5.0]])
    assert step_scores(values) == pytest.approx([0, 0.5, 0, 0.5, 1])


@pytest.mark.parametrize(
    ("count", "rows"), [(0, [[], []]), (1, [[11], []]), (2, [[10], [50]]), (3, [[10, 80], [50]]), (9, [[10, 80], [50]])]
)
def test_a_baseline_raises_as_many_alerts_as_asked_one_for_each_burst(count, rows):
    first, second = np.zeros(100), np.zeros(100)
    first[[10, 11, 20, 80]], second[50] = [7, 9, 8, 2], 5
    assert [opened.tolist() for opened in alerts_like([first, second], count)] == rows


def test_alert_measures_add_up_over_series():
    hours_ms = np.arange(169) * 3_600_000
    truths = [
        Truth("a", hours_ms, labelled(169, (40, 45), (100, 105), (150, 151)), 0, 0),
        Truth("b", hours_ms, labelled(169), 0, 0),
    ]
    findings = [
        Findings(truths[0].label * 1.0, np.array([41, 95]), np.array([44, 96])),
        Findings(np.zeros(169), np.array([10, 50, 90]), np.array([10, 50, 90])),
    ]
    measures = measure(truths, findings, 10)
    assert (measures.incidents, measures.caught, measures.false_alerts) == (3, 2, 3)
    assert (measures.alert_precision, measures.alert_recall, measures.alert_f1) == (2 / 5, 2 / 3, 1 / 2)
    assert measures.false_alerts_per_series_week == 1.5
    assert measures.median_delay_s == 2 * 3600  # four hours late, and early, which counts as none
    assert measures.nab_score == pytest.approx(100 * (1 + sigmoid(-0.2) / sigmoid(-1) - 4 * 0.11) / 6)
    assert (measures.vus_pr, measures.vus_pr_by_series) == (1, {"a": 1})
