"""The report in a browser."""

import re
from importlib.metadata import version

import numpy as np
import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect
from typer.testing import CliRunner

from detectors.errors import TocsinError
from stream.events import Output
from tests.support.deployment import wait_for
from tests.support.scoring import MINUTE_MS, START_MS, noise, score, series
from tests.tocsin.ui.shop import DAY_ROWS, FAULT, RULES, RUNBOOK, shop
from tocsin.cli import app
from tocsin.ui import report, report_charts, report_data, spool

TAG = "</script><!--<script><img src=x>$tail"


@pytest.fixture
def show(tmp_path, open_page):
    """Opens the report of these outputs."""

    def shown(outputs, tab=None, **options):
        with report.Report(path := tmp_path / "out.html", "title") as charts:
            for output in outputs:
                charts.write(output)
        (page := open_page(**options)).goto(path.as_uri())
        if tab:
            page.click(f"#tab-{tab}")
        return page

    return shown


def replayed(table, name, *flags):
    done = CliRunner().invoke(app, ["replay", str(table), "--report", str(path := table.with_name(name)), *flags])
    assert done.exit_code == 0, done.output
    return path.as_uri()


def choose(page, text):
    (row := page.locator("#list a.row", has_text=text).first).click()
    expect(row).to_have_attribute("aria-current", "true")


def rows_drawn(page):
    return (np.array(page.drawn("time")) - START_MS) // MINUTE_MS


def test_it_opens_on_an_incident_with_its_leading_series_and_the_week_before(show):
    histories = shop(START_MS, ["checkout"])
    page = show(score(*histories, rule=RULES).outputs, color_scheme="dark")
    expect(page.locator("#list a.row")).to_have_text([re.compile("4 series env=prod service=checkout.*critical")])
    expect(page.get_by_role("link", name="Runbook")).to_have_attribute("href", RUNBOOK)
    expect(page.locator(".panel h3").first).to_have_text("errors_per_second")
    expect(page.locator(".timeline")).to_contain_text("The incident fired, with 4 series")
    page.get_by_role("button", name="week before").click()
    expect(page.locator(".panel path.week:not(.lone)")).to_have_count(4)
    week_before = dict(zip(page.drawn("time", "week"), page.drawn("value", "week"), strict=True))
    assert week_before[histories[2].time_ms[FAULT.start]] == histories[2].values[FAULT.start - 7 * DAY_ROWS, 0]
    for place in ("#members a", "#title a", "h1"):
        assert [(one["id"], one["nodes"][0]["html"]) for one in Axe().run(page).response["violations"]] == []
        page.locator(place).first.click()
    page.fill("#search", "nothing like it")
    expect(page.locator("#list")).to_contain_text("None match")
    page.fill("#search", page.evaluate("part('incidents')[0].id"))
    expect(page.locator("#list a.row")).to_have_count(1)
    page.click("#tab-series")
    page.fill("#search", "queue")
    choose(page, "queue_depth")
    expect(page.locator("h1")).to_contain_text("queue_depth")


def test_it_shows_a_spike_keeps_text_as_text_and_loads_nothing(tmp_path, page):
    values = 50 + noise(30_000)
    values[20_000] = 777.25
    rows = (f"{START_MS + row * MINUTE_MS},{TAG},{value}\n" for row, value in enumerate(values))
    (tmp_path / "load.csv").write_text(f"timestamp,site,{TAG}\n" + "".join(rows))
    page.goto(address := replayed(tmp_path / "load.csv", "out.html"))
    page.click("#tab-alerts")
    choose(page, "777")
    expect(page.locator("h1")).to_have_text(f"load site={TAG}")
    expect(page.locator(".panel h3").first).to_have_text(TAG)
    assert (np.diff(rows_drawn(page)[1:-1]) == 1).all()

    for span, minutes in (("1 h", 60), ("1 d", 1440), ("7 d", 10_080), ("all", 30_000)):
        (button := page.get_by_role("button", name=span, exact=True)).click()
        expect(button).to_have_attribute("aria-pressed", "true")
        assert np.ptp(page.evaluate("pointer.frame.range")) == minutes * MINUTE_MS
        assert 777.25 in page.drawn()
    assert len(page.drawn()) < 20_000
    page.fill("#search", "nothing like it")
    expect(page.locator("#list")).to_contain_text("None match")
    page.locator("#title a").click()
    expect(page.locator("#about")).to_contain_text(f"channels: {TAG}")
    assert page.locator("img").count() == 0
    assert page.requests == [address]


@pytest.mark.parametrize(
    ("heading", "flags", "zone"),
    [("time", ["--zone", "America/Denver"], "America/Denver"), ("Time (GMT-07:00)", [], "UTC-07:00")],
)
def test_it_says_what_made_it_and_keeps_the_zone_of_its_file(tmp_path, page, heading, flags, zone):
    times = np.datetime_as_string(np.datetime64("2026-01-05T00:00:00") + 60 * np.arange(300))
    rows = [f"{at},{value + 700 * (row == 200)}" for row, (at, value) in enumerate(zip(times, noise(300), strict=True))]
    (table := tmp_path / "load.csv").write_text("\n".join([f"{heading},flow", *rows, f"{times[-1]},9", "no time,3"]))
    (config := tmp_path / "a.toml").write_text(
        'false_alerts_per_week = 0.5\nwebhook_url = "http://localhost/secret"\n'
        '[[rule]]\nfire_after = "1m"\nname = "other"'
    )
    page.goto(replayed(table, "plain.html", "--skip-bad", *flags))
    plain = page.title()
    page.goto(replayed(table, "tuned.html", "--skip-bad", "--config", str(config), *flags))
    assert page.title() != plain
    page.click("#tab-alerts")
    choose(page, "flow")
    expect(page.locator(".story")).to_contain_text(f"2026-01-05 03:20:00 {zone}")
    expect(page.locator(".axis")).to_contain_text("03:00")
    page.get_by_role("button", name="UTC", exact=True).click()
    expect(page.locator(".story")).to_contain_text("2026-01-05 10:20:00 UTC")
    expect(page.locator(".axis")).to_contain_text("10:00")

    expect(page.locator("#findings")).to_contain_text("1 sample was rejected. Parts of the input were passed over.")
    page.get_by_text("See which").click()
    facts = {
        "Files": f"load.csv: {table.stat().st_size:,} bytes",
        "How they were read": "line 303",
        "Rejected samples": "conflict",
        "Version": version("tocsin"),
        "Model": "cs-lstm@shipped",
        "Options for reading": "skip_bad = true",
        "Settings": "false_alerts_per_week = 0.5",
        "Rules": 'fire_after = "1m"',
    }
    for title, fact in facts.items():
        expect(page.locator(f"[data-key='{title}']")).to_contain_text(fact)
    assert "secret" not in (tmp_path / "tuned.html").read_text()


def test_a_gap_is_no_line_however_the_series_is_thinned_and_a_counter_says_that_it_is_a_rate(show, monkeypatch):
    monkeypatch.setattr(report_charts, "BUCKETS", 40)
    monkeypatch.setattr(spool, "READ_CELLS", 701)
    rows, values = np.delete(np.arange(3000), slice(701, 711)), 50 + noise(2990)
    values[1990:2000] = np.nan
    gappy = series(values, "gappy", time_ms=START_MS + MINUTE_MS * rows)
    page = show(score(gappy, series(60.0 * np.arange(99), "sent_total")).outputs, "series")
    choose(page, "gappy")
    drawn, gaps = rows_drawn(page), np.flatnonzero(np.isnan(np.array(page.drawn(), float)))
    assert [drawn[gaps[0] - 1], drawn[gaps[0] + 1], drawn[gaps[1] - 1], drawn[gaps[-1] + 1]] == [700, 711, 1999, 2010]
    page.evaluate("span => change({span})", [START_MS + row * MINUTE_MS for row in (699, 712)])
    assert page.locator("path.value").get_attribute("d").count("M") >= 2
    expect(page.locator(".panel h3").first).to_have_text("value")
    choose(page, "sent_total")
    expect(page.locator(".panel h3").first).to_contain_text("a counter, shown per second")


@pytest.mark.parametrize("rows", [515, 900], ids=["still firing", "ended"])
def test_only_the_wrong_samples_have_red_dots(show, rows):
    values = 50 + noise(rows)
    values[500:508] += 60
    result = score(values)
    for scores in (part for output in result.outputs for part in output.scores):
        after = (scores.time_ms - START_MS) // MINUTE_MS == 510
        scores.value[after], scores.score[after] = scores.upper[after] + 0.1, 2
    page = show(result.outputs, "alerts")
    choose(page, "metric")
    assert page.locator("path.wrong").get_attribute("d").count("M") == 8


def test_what_is_left_out_for_size_can_be_found_and_says_so(show, monkeypatch):
    for limit, value in {"MAX_LINES": 5, "BUCKETS": 50, "WIDE_PLACES": 1, "NARROW_PLACES": 2}.items():
        monkeypatch.setattr(report_charts, limit, value)
    monkeypatch.setattr(report_data, "MAX_ALERTS", 3)
    spikes = {"calm": 0, "least": 15, "first": 9000, "second": 700, "third": 60, "uncharted": 0}
    histories = [
        series(noise(1500, row) + spike * (np.arange(1500) == 300 + 200 * row), name)
        for row, (name, spike) in enumerate(spikes.items())
    ]
    wide = series({f"c{index}": noise(60, index) for index in range(70)}, "wide")
    result = score(*histories, wide)
    page = show([Output(scores=one.scores, alerts=one.alerts) for one in result.outputs], "alerts")
    expect(page.locator("#findings p")).to_contain_text(["the 3 strongest of 4 alerts", "5 of 76 channels are charted"])
    for name, row, samples in (("first", 700, 200), ("second", 900, 28), ("third", 1100, 0)):
        choose(page, name)
        assert max(page.drawn()) > 0.9 * spikes[name]
        assert set(range(row - samples // 2, row + samples // 4)) <= set(rows_drawn(page))
        expect(page.locator(".caveats")).to_have_text("" if name == "first" else re.compile("Samples were left out"))
    # No line is drawn across what was left out.
    strokes = re.findall(r"(-?[\d.]+) [-\d.]+(?=L(-?[\d.]+))", page.locator("path.value").get_attribute("d"))
    assert all(float(end) - float(start) < 20 for start, end in strokes)
    assert page.locator("path.lone").first.get_attribute("d").count("M") >= 2
    page.click("#tab-series")
    choose(page, "least")
    expect(page.locator("[data-key=Alerts]")).to_contain_text("1 more are not listed")
    choose(page, "uncharted")
    expect(page.locator(".empty")).to_contain_text("left out to keep this report small")
    choose(page, "wide")
    expect(page.locator("[data-key=Channels]")).to_contain_text(re.compile("These have no charts.*c69"))


def test_every_channel_of_a_wide_series_can_be_charted(show):
    page = show(score(series({f"c{index}": noise(60, index) for index in range(70)})).outputs)
    page.get_by_role("button", name="c69").click()
    wait_for(lambda: page.drawn(panel=4) == noise(60, 69).tolist(), "its values")


@pytest.mark.parametrize("rows", [530, 900], ids=["still firing", "ended"])
def test_a_channel_that_goes_wrong_later_and_by_more_is_named(show, rows):
    channels = {f"c{index}": 50 + noise(rows, index) for index in range(8)}
    channels["c1"][500:530] += 30
    channels["c7"][510:530] += 900
    page = show(score(series(channels)).outputs, "alerts")
    page.locator("#list a.row").last.click()
    expect(page.locator(".story")).to_contain_text(re.compile(r"c7 .*it was 9\d\d"))
    expect(page.locator(".panel h3").first).to_contain_text("c7")


def test_series_that_are_not_alike_do_not_look_alike(show):
    long = "projects/acme/regions/europe-west1/clusters/production/namespaces/payments/" * 3
    histories = [series(noise(99), labels={"path": f"{long}{end}"}) for end in (10, 1, 2)]
    page = show(score(*histories, series(noise(9), "brief")).outputs, "series")
    expect(page.locator("#list a.row.idle")).to_have_text(["too short to scorebrief"])
    expect(page.locator("#list a.row.well")).to_contain_text(["no anomaly"] * 3)
    tags = page.locator("#list .tag").all()
    assert len({tag.screenshot() for tag in tags}) == 3
    page.fill("#search", f"path={long}1")
    expect(page.locator("#list .tag")).to_have_text([f"path={long}1", f"path={long}10"])
    page.fill("#search", "brief")
    choose(page, "brief")
    expect(page.locator("#about")).to_contain_text("Only 9 samples")
    expect(page.locator("#about")).not_to_contain_text("scored by")


def test_no_scores_make_an_empty_report(show):
    expect(show([Output()]).locator("#about")).to_contain_text("Nothing to show")


def test_a_failed_replay_leaves_an_earlier_report_alone(tmp_path):
    (path := tmp_path / "out.html").write_text("earlier")
    with pytest.raises(KeyError), report.Report(path, ""):
        raise KeyError
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "earlier")
    with pytest.raises(TocsinError, match=r"must end in \.html"):
        report.Report(tmp_path / "data.csv", "")
