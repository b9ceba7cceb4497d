"""The live page in a browser, on real topics that hold what a pipeline would have published."""

import re
import shutil
import time

import msgspec
import numpy as np
import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from stream.engine import alerts
from stream.kafka.topics import ensure_topics, own_configs
from stream.kafka.wire import now_ms
from stream.ledger import series_id, series_of
from stream.samples import series_key
from tests.support.alerting import fired
from tests.support.deployment import wait_for
from tests.support.programs import get_json
from tests.support.scoring import MINUTE_MS, noise, score, series
from tests.tocsin.ui.firefox import firefox
from tests.tocsin.ui.shop import DAY_ROWS, FAULT, RUNBOOK, STEP_MS, shop
from tests.tocsin.ui.stage import aside, deployed, flat_scores, make_again, publish, route, serving
from tocsin.broker import Broker
from tocsin.ui import archivist, watcher
from tocsin.ui.report import Report

CONFIG = f"""
partitions = 1
[[rule]]
labels = {{ service = "checkout" }}
runbook = "{RUNBOOK}"
[[rule]]
name = "queue_depth"
limit = {{ above = 150 }}
maintenance = [{{ at = "{time.strftime("%H:00", time.gmtime(time.time() - 6 * 3600))}", duration = "30m" }}]
"""
CLIPPED_LABELS = """() => {
    const card = document.querySelector("#plots").getBoundingClientRect();
    const isClipped = (label) => {
        const box = label.getBoundingClientRect();
        const overflows = label instanceof HTMLElement && label.scrollWidth > label.clientWidth;
        return box.left < card.left || box.right > card.right || overflows;
    };
    return [...document.querySelectorAll("#plots text, .readout")].filter(isClipped).map((label) => label.textContent);
}"""


@pytest.fixture(autouse=True)
def quick_surveys(monkeypatch):
    monkeypatch.setattr(watcher, "SURVEY_S", 0.5)


def fill_with_shop(deployment):
    """The scores topic has only the last day."""
    deployment.shop = shop(last_ms := now_ms() // STEP_MS * STEP_MS, ["checkout"])
    result = deployment.result = score(*deployment.shop, rule=deployment.settings.rule)
    for output in result.outputs:
        output.scores = [part.take(np.flatnonzero(part.time_ms > last_ms - 86_400_000)) for part in output.scores]
    route(deployment, deployment.shop)
    publish(deployment, *result.outputs)
    [deployment.incident] = result.pages


@pytest.fixture(scope="module")
def shop_site(bootstrap, tmp_path_factory):
    with deployed(bootstrap, tmp_path_factory.mktemp("shop"), CONFIG) as deployment:
        fill_with_shop(deployment)
        with serving(deployment.settings) as deployment.url:
            yield deployment


@pytest.fixture
def site(bootstrap, tmp_path):
    with deployed(bootstrap, tmp_path, "partitions = 1") as deployment, serving(deployment.settings) as deployment.url:
        yield deployment


def lately(samples=60):
    return now_ms() - 1000 * np.arange(samples)[::-1]


def over_its_limit():
    return score(series([1, 99]), rule=[{"limit": {"above": 9}}])


def values_at(page, history, rows, layer="now"):
    """Those of the first panel at the times of these rows."""
    drawn = page.evaluate(f"pointer.frame?.panels[0].{layer} ?? {{time: [], value: []}}")
    line = dict(zip(drawn["time"], drawn["value"], strict=True))
    return [line.get(time_ms) for time_ms in history.time_ms[rows].tolist()]


def shows_lead(page, site, layer="now", days=0):
    [lead] = [one for one in site.shop if series_id(one.key) == series_of(site.incident.series[0])]
    wanted = lead.values[FAULT.start - days * DAY_ROWS : FAULT.stop - days * DAY_ROWS, 0].tolist()
    wait_for(lambda: values_at(page, lead, FAULT, layer) == wanted, f"the values of {days} days before")


def test_from_the_first_screen_to_an_incident_and_one_of_its_series(shop_site, page):
    started_s = shop_site.incident.started_at // 1000
    page.goto(shop_site.url)
    page.locator("#list a.row", has_text="4 series").click()
    expect(page).to_have_url(f"{shop_site.url}#incident={shop_site.incident.id}")
    expect(page.locator(".story")).to_contain_text(
        re.compile(r"4 series +env=prod service=checkoutqueue_depth is \d+, above")
    )
    expect(page.get_by_role("link", name="Runbook")).to_have_attribute("href", RUNBOOK)
    expect(page.locator(".timeline")).to_contain_text(re.compile("Began.*went wrong.*fired.*incident came back"))
    expect(page.locator(".panel")).to_have_count(4)
    expect(page.locator(".axis")).to_have_count(1)
    shows_lead(page, shop_site)

    for zone, hours in (("Asia/Tokyo", 9), ("UTC", 0)):
        page.get_by_role("button", name=zone).click()
        began = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(started_s + 3600 * hours))
        expect(page.locator(".story")).to_contain_text(f"began {began} {zone}")
    for layer, days in (("day", 1), ("week", 7)):
        page.get_by_role("button", name=f"{layer} before").click()
        shows_lead(page, shop_site, layer, days)
        expect(page.locator(f".panel path.{layer}:not(.lone)")).to_have_count(4)

    page.locator("#members a", has_text="queue_depth").click()
    expect(page.locator("h1")).to_have_text("queue_depth env=prod service=checkout")
    expect(page.locator("[data-key=Rules] li")).to_have_text(
        [re.compile("checkout.*runbook"), re.compile("queue_depth.*above = 150")]
    )
    expect(page.locator("[data-key=Alerts] a.row", has_text="above its limit of 150")).to_have_count(1)
    expect(page.locator(".legend")).to_contain_text("limitmaintenance")
    [window] = page.evaluate("pointer.frame.panels[0].windows")
    assert (window["from"] % 3_600_000, window["to"] - window["from"]) == (0, 30 * MINUTE_MS)

    box, (first_ms, last_ms) = page.locator(".panel > svg").first.bounding_box(), page.evaluate("pointer.frame.range")
    page.mouse.move(box["x"] + box["width"] * 0.5, box["y"] + 50)
    expect(page.locator(".readout").first).to_contain_text(re.compile(r"expected \d+ to \d+ · day before \d"))
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.7, box["y"] + 50, steps=3)
    page.mouse.up()
    wait_for(lambda: np.ptp(page.evaluate("pointer.frame.range")) < (last_ms - first_ms) / 4, "the zoom")
    page.get_by_text("Its incident").click()
    expect(page.locator(".timeline")).to_be_visible()
    assert all(url.startswith((shop_site.url, "data:")) for url in page.requests)


def test_the_main_flows_work_in_firefox(shop_site, tmp_path):
    with Report(path := tmp_path / "shop.html", "shop") as report:
        for output in shop_site.result.outputs:
            report.write(output)
    with firefox(tmp_path) as tab:
        for address in (shop_site.url, path.as_uri()):
            tab.navigate(address)
            tab.click("#list a.row", "4 series")
            tab.find(".timeline", "The incident came back to normal")
            tab.click("button", "day before")
            wait_for(lambda: len(tab.find_elements("css selector", "path.day:not(.lone)")) >= 3, "the day before")
            tab.click("#members a", "latency_p99_ms")
            tab.find("h1", "latency_p99_ms")
            mouse = tab.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
            mouse.pointer_move(0, 0, origin=tab.find(".panel > svg")).pointer_down()
            mouse.pointer_move(90, 0, origin="pointer").pointer_up().perform()
            tab.find(".readout", "expected")
            tab.find("button[aria-pressed=false]", "alert")
            tab.click("#tab-series")
            tab.find("#search").send_keys("memory")
            tab.click("#list a.row:first-child", "memory_bytes")
            tab.find("h1", "memory_bytes")
            tab.find("path.band")


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_nothing_keeps_anyone_from_reading_it(shop_site, open_page, scheme):
    page = open_page(color_scheme=scheme, bypass_csp=True)
    page.goto(f"{shop_site.url}#incident={shop_site.incident.id}")
    for part, then in ((".timeline", "#members a"), ("[data-key=Rules]", "#tab-alerts"), ("#list .firing", "h1")):
        page.locator(part).first.wait_for()
        assert [(one["id"], one["nodes"][0]["html"]) for one in Axe().run(page).response["violations"]] == []
        page.locator(then).first.click()


def test_on_a_phone_a_swipe_over_a_chart_scrolls_the_page(shop_site, open_page):
    page = open_page(viewport={"width": 380, "height": 640}, is_mobile=True, has_touch=True)
    page.goto(shop_site.url)
    page.locator("#list a.row").tap()
    (chart := page.locator(".panel > svg").nth(1)).scroll_into_view_if_needed()
    box, before = chart.bounding_box(), page.evaluate("[scrollY, pointer.frame.range]")
    touch, y = page.context.new_cdp_session(page), box["y"] + 40
    touch.send("Input.dispatchTouchEvent", {"type": "touchStart", "touchPoints": [{"x": 150, "y": y}]})
    for step in range(1, 9):
        point = {"x": 150 + 6 * step, "y": y - 15 * step}
        touch.send("Input.dispatchTouchEvent", {"type": "touchMove", "touchPoints": [point]})
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    wait_for(lambda: page.evaluate("scrollY") > before[0] + 50, "the page to scroll")
    assert page.evaluate("[view.span, pointer.frame.range]") == [None, before[1]]
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
    page.get_by_text("Back to the list").tap()
    expect(page.locator("#search")).to_be_visible()


def test_a_link_still_opens_its_charts_when_scores_and_samples_are_gone(bootstrap, tmp_path, page):
    with deployed(bootstrap, tmp_path, CONFIG) as site:
        fill_with_shop(site)
        with serving(site.settings):
            wait_for(lambda: len(aside(site.raw, site.topics.excerpts)) >= 4, "the excerpts")
        aside(make_again, site.settings, site.topics.scores, site.topics.samples)
        with serving(site.settings) as url:
            page.goto(f"{url}#incident={site.incident.id}")
            page.get_by_role("button", name="week before").click()
            shows_lead(page, site)
            shows_lead(page, site, "week", 7)
            expect(page.locator(".panel path.band")).to_have_count(4)
            page.locator(".panel h3 a").first.click()
            expect(page.locator("[data-key=Rules]")).to_be_visible()
            shows_lead(page, site)


def test_it_says_when_it_cannot_keep_excerpts(site, page, monkeypatch):
    monkeypatch.setattr(archivist, "WRITE_LIMIT_S", 0.5)
    aside(site.set_topic_config, site.topics.excerpts, max_message_bytes=100)
    publish(site, *over_its_limit().outputs)
    page.goto(site.url)
    expect(page.locator("#findings")).to_contain_text(f"cannot write to {site.topics.excerpts}")
    wait_for(lambda: page.drawn() == [1, 99], "its chart all the same")


def test_what_has_no_scores_is_charted_from_its_samples_and_a_counter_as_its_rate(site, page):
    time_ms = lately(200)
    history = series(np.arange(200) * 7.0, "sent", time_ms=time_ms)
    route(site, [history, series(noise(200), "other", time_ms=time_ms)], counters=True)
    publish(site, scores=[flat_scores([("sent", {})], time_ms[-5:], 7.0)])
    page.goto(f"{site.url}#series={series_id(history.key)}")
    wait_for(lambda: page.drawn()[:140] == [7] * 140, "its earlier rates")
    expect(page.locator(".panel h3").first).to_contain_text("a counter, shown per second")


def test_a_firing_series_found_by_search_keeps_its_alert_in_the_address_and_in_view(site, page):
    pumps = [("pump", {"line": str(line)}) for line in (1, *range(10, 20), *range(100, 200))]
    lookalikes = [(f"a_pump_{number}", {"line": "1"}) for number in range(150)]
    alert = fired("pump", 0.3, {"line": "1"})
    noisy = [fired(name, 0.1, labels) for name, labels in lookalikes[:3]]
    publish(site, scores=[flat_scores(pumps + lookalikes, lately(30))], alerts=[alert, *noisy])
    page.goto(site.url)
    page.click("#tab-series")
    for query in ("line=1 PUMP", 'pump{line="1"}', "pump 1", "pump* line=1"):
        page.fill("#search", "nothing like it")
        expect(page.locator("#list")).to_contain_text("None match")
        page.fill("#search", query)
        expect(page.locator("#list a.row").first).to_have_text("firingpump line=1")
    page.locator("#list a.row").first.click()
    expect(page).to_have_url(f"{site.url}#series={series_of(alert)}&alert={alert.id}")
    publish(site, alerts=[alerts.resolve(alert, now_ms(), "recovered")])
    expect(page.locator(".story")).to_contain_text(re.compile("recovered.*pump is odd"))
    expect(page.locator(".panel rect.alert").first).to_be_attached()


def test_a_silence_grows_longer_and_a_new_normal_does_not_look_recovered(site, page):
    silence = fired("quiet", 0.5, kind="no_data")
    silence.summary = "nothing has come from quiet for 10 seconds"
    ends = [alerts.resolve(fired(reason, 5), now_ms(), reason) for reason in ("recovered", "new_normal")]
    publish(site, alerts=[silence, *ends])
    page.goto(site.url)
    page.click("#tab-alerts")
    row = page.locator("#list a.row", has_text="nothing has come")
    seconds = int(re.search(r"for (\d+)", first := row.locator("p").first.text_content())[1])
    assert seconds >= 30 or "min" in first
    expect(row.locator("p").first).not_to_have_text(first)
    looks = {}
    for word in ("recovered", "new normal"):
        row = page.locator("#list a.row", has=page.locator("b", has_text=word))
        looks[word] = row.evaluate("row => getComputedStyle(row, '::before').backgroundColor")
    assert len(set(looks.values())) == 2
    row.click()
    expect(page.locator(".story")).to_contain_text("did not recover")


def test_focus_and_scroll_position_outlast_updates_and_going_back(site, page):
    events = [fired(f"s{number:02}", 2 + number) for number in range(60)]
    old = [alerts.resolve(fired("s40", 100 + number), now_ms(), "recovered") for number in range(19)]
    publish(site, scores=[flat_scores([("s40", {})], lately())], alerts=events + old)
    page.goto(site.url)
    page.click("#tab-alerts")
    (row := page.locator("#list a.row.firing", has_text="s40")).focus()
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("s40")
    page.locator("#detail").evaluate("detail => detail.scrollTop = 300")
    scrolled = page.locator("#list").evaluate("list => list.scrollTop")
    publish(site, alerts=[alerts.resolve(events[40], now_ms(), "recovered"), fired("newest")])
    expect(page.locator("#list")).to_contain_text("newest")
    expect(page.locator(".story")).to_contain_text("recovered")
    expect(row).to_have_count(0)
    assert f"alert={events[40].id}" in page.evaluate("document.activeElement.href")
    assert page.locator("#list").evaluate("list => list.scrollTop") >= scrolled > 0
    assert page.locator("#detail").evaluate("detail => detail.scrollTop") > 200

    page.locator("#list a.row", has_text="s41").click()
    expect(page.locator("h1")).to_have_text("s41")
    page.go_back()
    expect(page.locator("h1")).to_have_text("s40")
    assert page.locator("#detail").evaluate("detail => detail.scrollTop") > 200


def test_labels_of_any_size_fit_and_differ(site, open_page):
    page, time_ms = open_page(viewport={"width": 380, "height": 700}), lately()
    sizes = {"huge": (-8.7654321e14, 3), "bytes": (3.2e12, 4e11), "vast": (1e300, 1e299), "tiny": (3e-12, 1e-13)}
    for name, (level, spread) in sizes.items():
        publish(site, scores=[flat_scores([(name, {})], time_ms, level + spread * noise(60), spread)])
    for name in sizes:
        page.goto(f"{site.url}#series={series_id(series_key(name, {}))}")
        expect(page.locator("h1")).to_have_text(name)
        page.locator("#plots").press("ArrowLeft")
        expect(page.locator(".readout").first).to_contain_text("expected")
        labels = page.locator(".panel").first.locator(".labels text").all_text_contents()
        assert len(set(labels)) == len(labels) >= 2
        assert page.evaluate(CLIPPED_LABELS) == []


def test_it_starts_afresh_when_its_topics_are_made_again(site, page):
    def fill(name, count):
        incident = msgspec.structs.replace(template, id=name, summary=f"{name} is odd")
        scores = [flat_scores([(name, {})], lately(count))]
        publish(site, scores=scores, alerts=[fired(name, n) for n in range(count)], incidents=[incident])

    [template] = over_its_limit().pages
    fill("before", 2)
    page.goto(site.url)
    expect(page.locator("#list")).to_contain_text("before is odd")
    aside(make_again, site.settings, *site.topics)
    fill("after", 9)  # more than there was, so no offset is out of range
    expect(page.locator("#list a.row")).to_have_text([re.compile("after is odd")])
    expect(page.locator("#figures")).to_contain_text("alerts firing9series1")


def test_it_says_that_the_broker_is_down_and_follows_a_new_one(tmp_path, page, monkeypatch):
    monkeypatch.setattr("stream.kafka.clients.CONNECT_LIMIT_S", 3)
    with Broker(0, tmp_path / "first") as first, deployed(first.bootstrap, tmp_path, "partitions = 1") as site:
        publish(site, alerts=[fired("before")])
        with serving(site.settings) as url:
            page.goto(url)
            page.click("#tab-alerts")
            expect(page.locator("#list")).to_contain_text("before")
            first.stop()
            expect(page.locator("#findings")).to_contain_text("Kafka")
            shutil.rmtree(tmp_path / "first" / "data")
            first.start()
            aside(ensure_topics, site.settings, own_configs(site.settings))
            publish(site, alerts=[fired("after")])
            expect(page.locator("#list a.row")).to_have_text([re.compile("after")])
            assert get_json(f"{url}api/status")["firing"] == 1
