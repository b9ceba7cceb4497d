"""One real Prometheus, read both ways: by its remote write into `tocsin receive`, and as history."""

import pytest

from stream.kafka.wire import now_ms
from tests.stream.cells import cells, counters
from tests.support.deployment import Deployment, wait_for
from tests.support.prometheus import Prometheus
from tests.tocsin.receiving.scraping import exporter
from tests.tocsin.receiving.senders import received, receiver
from tocsin.prometheus.history import read_history
from tocsin.prometheus.query import Query


def typed_cells(samples):
    return set(zip(cells(samples), counters(samples), strict=True))


def test_history_has_the_series_samples_and_types_of_the_live_path(bootstrap, tmp_path):
    with (
        Deployment(bootstrap, tmp_path, "partitions = 1") as deployment,
        receiver(deployment) as server,
        exporter() as target,
    ):
        soon = {"metadata_config": {"send_interval": "500ms"}, "queue_config": {"batch_send_deadline": "100ms"}}
        config = {
            "global": {"scrape_interval": "300ms", "external_labels": {"site": "north", "job": "overruled"}},
            "scrape_configs": [{"job_name": "test", "static_configs": [{"targets": [target.address]}]}],
            "remote_write": [{"url": f"{server.url}/api/v1/write", **soon}],
        }

        def scrapes_ms():
            """Those since the types have been known."""
            live = typed_cells(received(deployment))
            found = sorted(cell[2] for cell, is_counter in live if is_counter and cell[0].startswith("scrapes{"))
            return len(found) > 5 and found

        with Prometheus(tmp_path / "prometheus", config=config).running() as prometheus:
            _, start_ms, *_, end_ms, _ = wait_for(scrapes_ms, "scrapes with types")
            query = Query(prometheus.url, ('{job="test"}',), start_ms, end_ms)
            history = set().union(*map(typed_cells, read_history(query, deployment.settings)))
        assert history == {one for one in typed_cells(received(deployment)) if start_ms <= one[0][2] < end_ms}
        assert {is_counter for _, is_counter in history} == {True, False, None}
        assert all("site=north" in cell[0] for cell, _ in history)


def test_backfill_teaches_the_series_that_then_go_live(bootstrap, tmp_path):
    live_ms = now_ms()
    past = [(live_ms - 60_000 * (100 - row), 600 * row) for row in range(100)]
    config = {"global": {"external_labels": {"site": "north"}}}
    with (
        Deployment(bootstrap, tmp_path, "partitions = 1") as deployment,
        Prometheus(tmp_path / "prometheus", history={'sent_total{job="a"}': past}, config=config).running() as source,
    ):
        deployment.start().wait_until_ready()
        said = deployment.tocsin("backfill", "--prometheus", source.url, "--match", "sent_total", "--since", "1d")
        assert "Taught 1 series, from 100 samples." in said
        series = {"name": "sent_total", "labels": {"job": "a", "site": "north"}}
        deployment.send([series | {"timestamp": live_ms + 60_000 * row, "value": 60_000 + 600 * row} for row in (0, 1)])
        score = deployment.events("scores", 2)[1]
        assert (score["warming_up"], score["channels"]["value"]["value"]) == (False, 10)
        assert score["channels"]["value"]["expected"] == pytest.approx(10, rel=0.01)
