"""The page in Chromium and `tocsin status`, against a real pipeline."""

import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from stream.settings import Settings
from tests.support.deployment import LIMIT_S, Deployment, wait_for
from tests.support.programs import get, service
from tests.support.scoring import noise
from tocsin.ui.server import is_own_name

TAG = '<img src="x" onerror="document.title=1">'


def samples(name, values, last_s, **labels):
    first_s = last_s - len(values) + 1
    return [
        {"name": name, "labels": labels, "timestamp": first_s + row, "values": value}
        for row, value in enumerate(values)
    ]


def readings(seed, spike=0, channel="flow"):
    values = [{"rpm": 900 + a, channel: 40 + b} for a, b in zip(noise(300, seed), noise(300, seed + 9), strict=True)]
    values[-1][channel] += spike
    return values


def send(deployment, messages):
    """`Deployment.send` needs an event loop, and Playwright has this thread's."""
    with ThreadPoolExecutor() as thread:
        thread.submit(deployment.send, messages).result()


def status_of(deployment, *flags):
    process = deployment.spawn("status", *flags, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return process.communicate(timeout=LIMIT_S)[0], process.returncode


@pytest.fixture
def site(bootstrap, tmp_path):
    with (
        Deployment(bootstrap, tmp_path, "partitions = 2\n[[rule]]\nno_data = false") as deployment,
        service(deployment, "ui", "--port", 0) as ui,
    ):
        deployment.ui, deployment.url = ui, re.search(r"http://127\.0\.0\.1:\d+/", ui.said())[0]
        yield deployment


def test_status_looks_at_the_topic_that_it_is_given(bootstrap, tmp_path):
    with Deployment(bootstrap, tmp_path) as deployment:
        assert "There is no input topic elsewhere" in status_of(deployment, "--topic", "elsewhere")[0]


def test_it_answers_only_reads_and_only_under_its_own_name(site):
    chart = f"{site.url}api/series/{'0' * 16}/chart"
    assert get(f"{site.url}api/status", Host="localhost:1")[0] == 200
    assert get(f"{site.url}api/status", Host="rebound.example")[0] == 403
    assert get(f"{site.url}api/series/{'0' * 16}")[0] == 404
    assert get(f"{chart}?from=1&to=2&channel={10**30}")[0] == 200
    for query in ("", "from=x&to=1", "from=2&to=1", f"from=0&to={10**30}", "from=1&to=2" + "&channel=1" * 17):
        assert get(f"{chart}?{query}")[0] == 400


@pytest.mark.parametrize(
    ("host", "is_own"),
    [
        *[(host, True) for host in ("localhost", "LOCALHOST:80", "127.0.0.1:8090", "[::1]:8090", "tocsin.example")],
        *[(host, False) for host in ("", "localhost.example", "127.0.0.1.example:8090", "[", "localhost:x")],
    ],
)
def test_own_names(host, is_own):
    assert is_own_name(host, Settings(ui_url="https://tocsin.example/page/")) == is_own


def test_from_an_empty_page_to_a_spike_its_alert_and_its_chart(site, page):
    page.goto(site.url)
    expect(page.locator("#findings")).to_contain_text("No pipeline is running")
    expect(page.locator("#about")).to_contain_text("Nothing to show yet")
    site.start()
    said, code = status_of(site)
    assert (code, f"Fault: Nothing has been sent to {site.input_topic}." in said) == (1, True)

    now_s = int(time.time()) - 10
    send(
        site,
        [
            *samples("pump", readings(0, 500), now_s, line="1"),
            *samples("pump", readings(1), now_s, line="2"),
            *samples(TAG, readings(2, 300, TAG), now_s - 1, **{TAG: TAG}),
            *samples("new\x1b[2J", readings(3)[:5], now_s),
            {"name": "lost", "tags": {TAG: 1}, "value": 1},
        ],
    )
    page.get_by_text("2 began together").click()
    page.locator("a.row", has_text="line=1").click()
    expect(page.locator(".story")).to_contain_text(re.compile(r"pump\{line=1\} flow is 5\d\d.*expected"))
    expect(page.locator(".panel h3").first).to_have_text(re.compile(r"flow.*% of the blame"))
    wait_for(lambda: page.drawn()[-1:] == [readings(0, 500)[-1]["flow"]], "the spike in the chart")
    assert page.drawn("x")[-1] == time.strftime("%Y-%m-%d %H:%M:%S.000", time.gmtime(now_s))
    assert page.evaluate("document.querySelector('.js-plotly-plot').layout.shapes.length") > 0

    send(site, samples("pump", [{"rpm": 900, "flow": 41.5}], now_s + 1, line="1"))
    wait_for(lambda: page.drawn()[-1] == 41.5, "the chart to move on")

    box = page.locator(".nsewdrag").first.bounding_box()
    before, middle = page.drawn("x"), box["y"] + box["height"] / 2
    page.mouse.move(box["x"] + box["width"] / 4, middle)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2, middle, steps=3)
    page.mouse.up()
    wait_for(lambda: len(page.drawn()) < len(before) / 3, "the zoom")
    assert before[len(before) * 3 // 8] in page.drawn("x")

    page.click("#tab-series")
    expect(page.locator("a.row")).to_have_count(4)
    expect(page.locator("a.row", has_text="new")).to_contain_text("warming up")
    page.fill("#search", "line=2 PUMP")
    expect(page.locator("a.row")).to_have_text(["pump line=2"])
    page.fill("#search", "<img")
    page.locator("a.row", has_text="<img").click()
    expect(page.locator("h1")).to_have_text(f"{TAG} {TAG}={TAG}")
    expect(page.locator(".panel h3").first).to_contain_text(TAG)
    expect(page.locator("#figures")).to_contain_text("cs-lstm@shipped")
    assert page.locator("img").count() == 0

    page.set_viewport_size({"width": 380, "height": 700})
    wait_for(lambda: page.evaluate("document.documentElement.scrollWidth") <= 380, "it to fit a phone")
    page.get_by_text("Back to the list").click()
    expect(page.locator("#search")).to_be_visible()
    assert all(url.startswith(site.url) for url in page.requests)

    said, code = status_of(site)
    assert code == 0
    for fact in ("1 instance", "2 firing", "1 of 4 series is warming up", r"new\x1b[2J: 5 samples", "(malformed)"):
        assert fact in said

    site.ui.send_signal(signal.SIGTERM)
    assert site.ui.wait(LIMIT_S) == 0
    expect(page.locator("#findings")).to_contain_text("This page is out of date")
