"""Acting from the page, on a real pipeline."""

import json
import re

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from stream.kafka.wire import now_ms
from tests.support.alerting import webhook
from tests.tocsin.ui.firefox import firefox
from tests.tocsin.ui.stage import aside, deployed, serving

CONFIG = "partitions = 1\n[[rule]]\nlimit = { above = 90 }\nno_data = false"
TAG = "<img src=x>"


@pytest.fixture(scope="module")
def site(bootstrap, tmp_path_factory):
    """With one open incident, of two disks."""
    with deployed(bootstrap, tmp_path_factory.mktemp("actions"), CONFIG) as site, serving(site.settings) as site.url:
        site.start().wait_until_ready()
        for age_s, value in ((90, 50), (60, 95), (30, 96), (0, 97)):
            sample = {"name": "disk", "timestamp": now_ms() - 1000 * age_s, "value": value}
            aside(site.send, [sample | {"labels": {"host": "db", "mount": mount}} for mount in "ab"])
        [site.incident] = aside(site.events, "incidents", 1, state="firing")
        yield site


def action_count(site):
    return len(aside(site.raw, site.topics.control))


def confirm(page, label, why=""):
    page.get_by_role("button", name=label).click()
    page.get_by_label("Why").fill(why)
    page.get_by_role("button", name="Confirm").click()
    expect(page.locator("#said")).to_have_text(re.compile("Done, for [12] series"))


def test_acknowledge_mark_silence_and_take_back(site, page, tmp_path):
    page.goto(f"{site.url}#incident={site.incident['id']}")
    page.get_by_role("button", name="Acknowledge").click()
    page.get_by_label("Your name").fill("Ada")
    page.get_by_label("Why").fill(TAG)
    page.evaluate("refresh()")
    assert Axe().run(page).response["violations"] == []
    page.keyboard.press("Enter")
    expect(page.locator(".timeline")).to_contain_text(f"Acknowledged by Ada (on the page): {TAG}")
    expect(page.locator("#list a.row")).to_contain_text("acknowledged")
    aside(site.events, "incidents", 1, acknowledged_by="Ada (on the page)")
    assert page.locator("img").count() == 0

    confirm(page, "This is real")
    (mark := page.locator(".done", has_text="Marked real by Ada")).get_by_text("Take back").click()
    expect(mark).to_have_count(0)

    page.locator("#members a", has_text="mount=a").click()
    expect(page.locator("h1")).to_contain_text("mount=a")
    confirm(page, "Silence", "growing it")
    expect(page.locator(".story")).to_contain_text(re.compile("suspended.*Silenced by Ada.* until .*growing it"))
    aside(site.send, [{"name": "disk", "labels": {"host": "db", "mount": "a"}, "value": 98}])
    expect(page.locator(".legend")).to_contain_text("silenced")
    expect(page.locator("h1 + p .badge.idle")).to_have_text("silenced")
    assert [alert["labels"]["mount"] for alert in aside(site.firing).values()] == ["b"]
    page.get_by_text("Take back").click()
    expect(page.locator(".done")).to_have_count(0)

    with firefox(tmp_path) as tab:
        tab.navigate(f"{site.url}#incident={site.incident['id']}")
        tab.click("button", "This is fine")
        tab.click("button", "Confirm")
        tab.find(".done", "Marked fine by the page")
        tab.find(".badge", "marked fine")


def test_the_silence_that_ended_an_incident_stays_in_its_timeline(site, page):
    sample = {"name": "tank", "labels": {"host": "plant"}}
    aside(site.send, [sample | {"timestamp": now_ms() - age_ms, "value": 95} for age_ms in (30_000, 15_000, 0)])
    page.goto(site.url)
    page.locator("#list a.row.firing", has_text="tank").click()
    expect(page.locator("h1")).to_contain_text("tank")
    confirm(page, "Silence")
    expect(page.locator(".story .badge")).to_have_text("suspended")
    page.get_by_text("Take back").click()
    expect(page.locator(".done")).to_have_count(0)
    assert "Silenced by the page" in page.locator(".timeline").text_content()


def test_an_incident_and_an_alert_are_found_by_their_ids(site, page):
    page.goto(site.url)
    for tab, event in (("incidents", site.incident), ("alerts", aside(site.events, "alerts", 1)[0])):
        page.click(f"#tab-{tab}")
        page.fill("#search", event["id"][:-1])
        expect(page.locator("#list")).to_contain_text("None match")
        page.fill("#search", event["id"])
        expect(page.locator("#list a.row")).to_have_attribute("href", re.compile(event["id"]))


def test_escape_closes_the_form_of_an_action(site, page):
    page.goto(f"{site.url}#incident={site.incident['id']}")
    (offer := page.get_by_role("button", name="Silence")).click()
    page.get_by_label("Why").press("Escape")
    expect(page.locator("form")).to_have_count(0)
    expect(offer).to_be_focused()


def test_a_series_shows_the_rules_in_force(site, page):
    (rules := site.folder / "new.toml").write_text(f'{CONFIG}\n[[rule]]\nname = "disk"\nseverity = "critical"')
    site.tocsin("rules", "apply", rules)
    page.goto(f"{site.url}#incident={site.incident['id']}")
    page.locator("#members a").first.click()
    expect(page.locator("[data-key=Rules]")).to_contain_text('name = "disk", severity = "critical"')


def test_neither_another_site_nor_a_read_only_page_can_act(site, page):
    before, request = action_count(site), {"action": "silence", "subject": site.incident["id"]}
    with serving(site.settings, ui_actions=False) as other:
        page.goto(f"{other}#incident={site.incident['id']}")
        expect(page.locator(".timeline")).to_be_visible()
        expect(page.locator("button.action")).to_have_count(0)
        assert "read-only" in page.evaluate("request => source.act(request).catch(String)", request)

    # Any page of another origin will do, even this one's error page.
    with webhook() as elsewhere:
        page.goto(elsewhere.url)
        with page.expect_response(address := f"{site.url}api/actions") as answer:
            options = {"method": "POST", "mode": "no-cors", "body": json.dumps(request)}
            page.evaluate("([address, options]) => fetch(address, options).catch(String)", [address, options])
        assert answer.value.status == 403

    page.goto(site.url)
    for fault, words in (
        ({"duration_s": 0}, "duration_s"),
        ({"subject": "none"}, "no such"),
        ({"action": "x"}, "enum"),
    ):
        assert words in page.evaluate("request => source.act(request).catch(String)", request | fault)
    assert "There is no incident" in page.evaluate("source.act({action: 'ack', subject: 'none'}).catch(String)")
    assert action_count(site) == before
