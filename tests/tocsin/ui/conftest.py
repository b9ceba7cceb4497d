import pytest

from tests.support.deployment import LIMIT_S
from tests.support.programs import program

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
SCREEN = {"viewport": {"width": 1300, "height": 900}}


@pytest.fixture(scope="module")
def chromium():
    """For one module at a time, since Playwright keeps an event loop running on this thread."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=LIMIT_S * 1000)
    with sync_playwright() as playwright:
        yield (browser := playwright.chromium.launch(executable_path=program("chromium"), args=QUIET))
        browser.close()


@pytest.fixture
def open_page(chromium):
    """Opens a tab, with `requests` made. Errors on its console, such as a blocked script, fail the test."""
    tabs, errors = [], []

    def is_error(line):
        return line.type == "error" and "Failed to load resource" not in line.text

    def opened(**options):
        tabs.append(tab := chromium.new_page(**SCREEN | {"timezone_id": "Asia/Tokyo"} | options))
        tab.set_default_timeout(LIMIT_S * 1000)
        tab.requests = []
        tab.on("request", lambda request: tab.requests.append(request.url))
        tab.on("pageerror", errors.append)
        tab.on("console", lambda line: is_error(line) and errors.append(line.text))
        # A column of a panel's line.
        tab.drawn = lambda column="value", layer="now", panel=0: tab.evaluate(
            f"pointer.frame?.panels[{panel}]?.{layer}?.{column} ?? []"
        )
        return tab

    yield opened
    for tab in tabs:
        tab.close()
    assert not errors


@pytest.fixture
def page(open_page):
    return open_page()
