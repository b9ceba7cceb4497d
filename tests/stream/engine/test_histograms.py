from dataclasses import replace

import numpy as np
import pytest

from stream.engine.shaping import Shaper
from stream.layout import Layout
from stream.log_records import Block
from stream.replay import histories, samples_of
from stream.samples import parse_key
from stream.settings import Settings
from tests.support.log import Log
from tests.support.scoring import score, series

BOUNDS = {"0.1": 0.1, "0.25": 0.25, "1": 1, "2.5": 2.5, "1e+01": 10, "+Inf": np.inf}


def parts(observations, name="wait_seconds", **labels):
    """As Prometheus has them, given each interval's observations."""

    def total(each):
        return np.cumsum([each(np.array(own, float)) for own in observations])

    return [
        series(total(len), f"{name}_count", labels=labels),
        series(total(sum), f"{name}_sum", labels=labels),
        *(
            series(total(lambda own, bound=bound: (own <= bound).sum()), f"{name}_bucket", labels=labels | {"le": le})
            for le, bound in BOUNDS.items()
        ),
    ]


def folded(given, **settings):
    return {
        (parse_key(found.key).name, *parse_key(found.key).labels.values()): dict(
            zip(found.channels, found.values.T.tolist(), strict=True)
        )
        for found in histories([samples_of(given)], Settings(**settings))
    }


SOME = [[], [0.05] * 50 + [0.5] * 10, [], [0.05] * 60, [99] * 6]


def test_the_parts_become_one_series_of_rate_mean_and_quantile():
    [(key, channels)] = folded(parts(SOME, route="/pay")).items()
    assert (key, sorted(channels)) == (("wait_seconds", "/pay"), ["mean", "p95", "rate"])
    np.testing.assert_allclose(channels["rate"], [np.nan, 1, 0, 1, 0.1])
    np.testing.assert_allclose(channels["mean"], [np.nan, 0.125, np.nan, 0.05, 99])
    np.testing.assert_allclose(channels["p95"], [np.nan, 0.25 + 0.75 * 0.7, np.nan, 0.095, 10])


@pytest.mark.parametrize("seed", range(5))
def test_the_quantile_lies_in_the_bucket_of_the_true_one(seed):
    rng = np.random.default_rng(seed)
    observations = [rng.lognormal(rng.uniform(-4, 1), 1, rng.integers(1, 300)) for _ in range(30)]
    found, bounds = folded(parts(observations))["wait_seconds",]["p95"], list(BOUNDS.values())[:-1]
    true = [min(np.quantile(own, 0.95, method="inverted_cdf"), 10) for own in observations]
    np.testing.assert_array_equal(
        np.searchsorted(bounds, np.array(found[1:]) - 1e-9), np.searchsorted(bounds, true[1:])
    )


def test_a_scrape_that_lacks_a_part_gives_no_wrong_figure():
    given = parts([[0.5] * 60] * 4)
    given[0].values[2] = given[4].values[2] = np.nan
    channels = folded(given)["wait_seconds",]
    np.testing.assert_allclose(
        [channels["mean"][1:], channels["p95"][1:]], [[0.5, np.nan, 0.5], [0.9625, np.nan, 0.9625]]
    )


def test_what_only_ends_like_a_part_is_left_alone():
    names = ["thread_count", "order_sum", "aws_elb_latency_sum", "s3_bucket", "job:wait_seconds_count"]
    assert folded([series([3, 2], name) for name in names]) == {(name,): {"value": [3, 2]} for name in names}
    stated = replace(samples_of([series([1], "wait_seconds_count")]), stated=np.array([True]))
    assert parse_key(Shaper(Settings().rules()).apply(stated).keys[0]).name == "wait_seconds_count"


def test_a_rule_says_what_is_a_histogram_and_what_is_not():
    assert list(folded(parts(SOME, "rows"), rule=[{"name": "rows", "histogram": True}])) == [("rows",)]
    assert len(folded(parts(SOME), rule=[{"name": "wait_seconds_*", "histogram": False}])) == 2 + len(BOUNDS)


def test_rules_match_the_parts_and_the_whole():
    assert list(folded(parts(SOME), rule=[{"name": "*_bucket", "ignore": True}])["wait_seconds",]) == ["rate", "mean"]
    assert list(folded(parts(SOME), rule=[{"channel": "p95", "ignore": True}])["wait_seconds",]) == ["rate", "mean"]
    assert folded(parts(SOME), rule=[{"name": "wait_seconds", "ignore": True}]) == {}


def test_joined_histograms_and_those_in_fields_stay_apart():
    given = parts(SOME, route="a") + parts([[2] * 60] * 5, route="b")
    joined = folded(given, rule=[{"name": "wait_*", "join": "web", "join_on": ["host"]}])["web",]
    assert (len(joined), joined["wait_seconds.a.mean"][1], joined["wait_seconds.b.p95"][1]) == pytest.approx(
        (6, 0.125, 2.425)
    )
    fields = [
        series({parse_key(one.key).name: one.values[:, 0]}, "prometheus", labels=parse_key(one.key).labels)
        for one in parts(SOME)
    ]
    assert sorted(folded(fields)["prometheus",]) == ["wait_seconds.mean", "wait_seconds.p95", "wait_seconds.rate"]


def test_a_slow_tail_is_one_alert_that_names_the_quantile():
    rng = np.random.default_rng(0)
    observations = [rng.lognormal(-2.5, 0.5, rng.poisson(600)) for _ in range(400)]
    for own in observations[300:330]:
        own[: len(own) // 12] = 1.1
    result = score(*parts(observations))
    assert result.fired_rows == [300]
    assert {"p95", "mean"} == {culprit.channel for culprit in result.fired[0].channels[:2]}


def test_parts_that_come_in_messages_of_their_own_reach_one_partition_and_one_sample():
    given, log, rng = parts([[0.5] * 60] * 30), Log(), np.random.default_rng(0)
    shaper = Shaper(log.settings.rules(), Layout(16))
    samples, owners = samples_of(given), set()
    for time_ms in np.unique(samples.time_ms):
        for cell in rng.permutation(np.flatnonzero(samples.time_ms == time_ms)):
            shaped = shaper.apply(samples.take(np.array([cell])))
            owners.update(shaper.partitions(shaped).tolist())
            log.records.append(Block.of(shaped, log.now_ms, "in"))
            log.wait(0.125)
        log.wait(59)
    result = log.read()
    assert (len(owners), result.rejections, len(result.score)) == (1, [], 30)
    assert np.isfinite(result.column("value")[3:]).all()
