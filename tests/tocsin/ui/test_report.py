import json
import re

import numpy as np
import pytest
from playwright.sync_api import expect
from typer.testing import CliRunner

from detectors.errors import TocsinError
from stream.events import Output
from tests.support.deployment import wait_for
from tests.support.scoring import MINUTE_MS, START_MS, noise, score, series
from tocsin.cli import app
from tocsin.ui import report

TAG = "</script><!--<script><img src=x>$tail"


def parts_of(path):
    found = re.findall(r'<script type="application/json" id="data-([\w-]+)">(.*?)</script>', path.read_text())
    return {name: json.loads(text) for name, text in found}


def written(path, outputs):
    with report.Report(path, "title") as charts:
        for output in outputs:
            charts.write(output)
    return parts_of(path)


@pytest.fixture
def table(tmp_path):
    values = 50 + noise(30_000)
    values[20_000] = 777.25
    rows = (f"{START_MS + row * MINUTE_MS},{TAG},{value}\n" for row, value in enumerate(values))
    (tmp_path / "load.csv").write_text(f"timestamp,site,{TAG}\n" + "".join(rows))
    return tmp_path / "load.csv"


@pytest.fixture
def replayed(table):
    done = CliRunner().invoke(app, ["replay", str(table), "--report", str(table.with_suffix(".html"))])
    assert done.exit_code == 0, done.output
    return table.with_suffix(".html")


def test_the_report_shows_a_spike_keeps_text_as_text_and_loads_nothing(replayed, page):
    page.goto(replayed.as_uri())
    page.locator("a.row", has_text="777").click()
    expect(page.locator("h1")).to_have_text(f"load site={TAG}")
    expect(page.locator(".panel h3").first).to_have_text(TAG)
    wait_for(lambda: 777.25 in page.drawn(), "the spike")
    minutes = np.array(page.drawn("x"), "M8[m]")
    assert (np.diff(minutes[1:-1]).astype(int) == 1).all()

    page.get_by_role("button", name="all").click()
    wait_for(lambda: len(page.drawn()) > len(minutes), "the whole series")
    assert 777.25 in page.drawn()
    assert len(page.drawn()) < 3000
    page.fill("#search", "nothing like it")
    expect(page.locator("#list")).to_contain_text("None match")
    assert page.locator("img").count() == 0
    assert page.requests == [replayed.as_uri()]


def test_past_its_limits_it_charts_the_strongest_and_says_so(tmp_path, monkeypatch):
    for limit, value in {"MAX_ALERTS": 2, "MAX_LINES": 3, "BUCKETS": 30, "READ_CELLS": 700}.items():
        monkeypatch.setattr(report, limit, value)
    spikes = {"calm": 0, "small": 15, "large": 1000, "quiet": 0, "medium": 60}
    histories = [series(noise(2000) + spike * (np.arange(2000) == 900), name) for name, spike in spikes.items()]
    parts = written(tmp_path / "out.html", score(*histories).outputs)
    charted = {one["name"]: parts[f"chart-{one['id']}"]["lines"]["0"]["value"] for one in parts["series"]}
    assert len(charted) == 3
    for history, name in zip(histories, spikes, strict=True):
        if name in ("large", "medium"):
            assert {history.values.min(), history.values.max()} <= set(charted[name])
            assert len(charted[name]) < 300
    assert [note["text"][:34] for note in parts["status"]["findings"]] == [
        "These are the 2 strongest of 3 ale",
        "3 of 5 series are charted, those w",
    ]


def test_no_scores_make_an_empty_report(tmp_path):
    assert written(tmp_path / "out.html", [Output()])["series"] == []


def test_a_failed_replay_leaves_an_earlier_report_alone(tmp_path):
    (path := tmp_path / "out.html").write_text("earlier")
    with pytest.raises(KeyError), report.Report(path, ""):
        raise KeyError
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "earlier")
    with pytest.raises(TocsinError, match=r"must end in \.html"):
        report.Report(tmp_path / "data.csv", "")
