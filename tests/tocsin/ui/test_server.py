"""The page in Chromium and `tocsin status`, against a real pipeline."""

import re
import signal
import subprocess
import time

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.support.deployment import LIMIT_S, wait_for
from tests.support.programs import get, service
from tests.support.scoring import noise
from tests.tocsin.ui.stage import aside, deployed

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


def status_of(deployment, *flags):
    process = deployment.spawn("status", *flags, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    return process.communicate(timeout=LIMIT_S)[0], process.returncode


@pytest.fixture
def site(bootstrap, tmp_path):
    with (
        deployed(bootstrap, tmp_path, "partitions = 2\n[[rule]]\nno_data = false") as deployment,
        service(deployment, "ui", "--port", 0) as ui,
    ):
        deployment.ui, deployment.url = ui, re.search(r"http://127\.0\.0\.1:\d+/", ui.said())[0]
        yield deployment


def test_status_looks_at_the_topic_that_it_is_given(bootstrap, tmp_path):
    with deployed(bootstrap, tmp_path) as deployment:
        assert "There is no input topic elsewhere" in status_of(deployment, "--topic", "elsewhere")[0]


def test_it_answers_only_sound_questions_and_only_under_its_own_name(site):
    chart = f"{site.url}api/series/{'0' * 16}/chart"
    assert get(f"{site.url}api/status", Host="localhost:1")[0] == 200
    assert get(f"{site.url}api/status", Host="rebound.example")[0] == 403
    assert get(f"{site.url}api/series/{'0' * 16}")[0] == 404
    assert get(f"{chart}?from=1&to=2&channel=none")[0] == get(f"{site.url}api/incidents/none")[0] == 404
    assert get(f"{site.url}api/series?offset=x")[0] == 400
    for query in ("", "from=x&to=1", "from=2&to=1", f"from=0&to={10**30}", "from=1&to=2" + "&channel=1" * 17):
        assert get(f"{chart}?{query}")[0] == 400


def test_from_an_empty_page_to_a_spike_and_to_one_incident_of_300_series(site, page):
    page.goto(site.url)
    expect(page.locator("#findings")).to_contain_text("No pipeline is running")
    expect(page.locator("#about")).to_contain_text("Nothing to show yet")
    pipeline = site.start()
    said, code = status_of(site)
    assert (code, f"Fault: Nothing has been sent to {site.input_topic}." in said) == (1, True)
    pipeline.wait_until_ready()

    # Their faults begin over a minute, ten seconds apart.
    last_s, fleet = int(time.time()) - 20, []
    for row in range(90):
        values = 100 + noise(300, row) + 400 * (row >= 70 + np.arange(300) % 6)
        at_s = last_s - 10 * (89 - row)
        labels = ({"zone": "a", "pod": f"p{pod}"} for pod in range(300))
        fleet += ({"name": "cpu", "labels": one, "timestamp": at_s, "value": values[n]} for n, one in enumerate(labels))
    aside(site.send, fleet)
    expect(page.locator("#list a.row")).to_have_text([re.compile("300 series zone=a")])
    page.locator("#list a.row").click()
    members = set()
    for first in (1, 101, 201):
        expect(page.locator("#about .pager")).to_contain_text(f"{first} to {first + 99} of 300")
        members |= set(page.locator("#members .tag").all_text_contents())
        page.locator("#about").get_by_text("Next").click(force=True)
    assert members == {f"pod=p{pod}" for pod in range(300)}
    page.get_by_label("Find among them").fill("p29")
    page.locator("#members a").filter(has=page.get_by_text("pod=p29", exact=True)).click()
    expect(page).to_have_url(re.compile("#series=.*&alert=.*&incident="))

    now_s = int(time.time()) - 10
    messages = [
        *samples("pump", readings(0, 500), now_s, line="1"),
        *samples("pump", readings(1), now_s, line="2"),
        *samples(TAG, readings(2, 300, TAG), now_s - 1, **{TAG: TAG}),
        *samples("new\x1b[2J", readings(3)[:5], now_s),
        {"name": "lost", "tags": {TAG: 1}, "value": 1},
    ]
    aside(site.send, messages)
    page.click("#tab-alerts")
    page.locator("#list a.row", has_text="line=1").click()
    expect(page.locator(".story")).to_contain_text(re.compile(r"pump\{line=1\} flow is 5\d\d.*expected"))
    expect(page.locator(".panel h3").first).to_have_text(re.compile(r"flow.*% of the blame"))
    wait_for(lambda: page.drawn()[-1:] == [readings(0, 500)[-1]["flow"]], "the spike in the chart")
    assert page.drawn("time")[-1] == 1000 * now_s

    aside(site.send, samples("pump", [{"rpm": 9000, "flow": 41.5}], now_s + 1, line="1"))
    expect(page.locator(".story")).to_contain_text(re.compile("rpm has since gone further off.*9,000"))
    wait_for(lambda: page.drawn()[-1] == 9000, "the chart to move on")

    page.click("#tab-series")
    page.fill("#search", "new")
    expect(page.locator("#list a.row")).to_contain_text(["warming up"])
    page.fill("#search", "<img")
    page.locator("#list a.row", has_text="<img").click()
    expect(page.locator("h1")).to_have_text(f"{TAG} {TAG}={TAG}")
    expect(page.locator(".panel h3").first).to_contain_text(TAG)
    expect(page.locator("#figures")).to_contain_text("cs-lstm@shipped")
    assert page.locator("img").count() == 0

    said, code = status_of(site)
    assert code == 0
    for fact in (
        "1 instance",
        "302 firing",
        "304 in the latest scores, 1 warming",
        r"new\x1b[2J: 5 samples",
        "malformed",
    ):
        assert fact in said

    page.fill("#search", "pump line=2")
    aside(site.send, samples("pump", readings(1)[:1], int(time.time()), line="2"))
    expect(page.locator("#list a.row.well")).to_have_text(["no alertpump line=2"])
    pipeline.stop()
    expect(page.locator("#list a.row.idle")).to_have_text(["not being scoredpump line=2"])
    site.ui.send_signal(signal.SIGTERM)
    assert site.ui.wait(LIMIT_S) == 0
    expect(page.locator("#findings")).to_contain_text("This page is out of date")
