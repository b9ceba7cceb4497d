import pytest

from tests.support.deployment import LIMIT_S
from tests.support.programs import program

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture
def page():
    """A tab of Chromium, with `requests` made. Errors on its console, such as a blocked script, fail the test."""
    from playwright.sync_api import expect, sync_playwright

    chromium, errors = program("chromium"), []
    expect.set_options(timeout=LIMIT_S * 1000)
    # For one test at a time, since Playwright keeps an event loop running on this thread.
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        tab = browser.new_page(viewport={"width": 1300, "height": 900}, timezone_id="Asia/Kolkata")
        tab.set_default_timeout(LIMIT_S * 1000)
        tab.requests = []
        tab.on("request", lambda request: tab.requests.append(request.url))
        tab.on("pageerror", errors.append)
        tab.on("console", lambda line: line.type == "error" and "net::" not in line.text and errors.append(line.text))
        # The values, then the times, in the first chart.
        tab.drawn = lambda axis="y": tab.evaluate(f"document.querySelector('.js-plotly-plot')?.data[2].{axis} ?? []")
        yield tab
        browser.close()
    assert not errors
