"""Debian's Firefox, by Mozilla's own driver. Playwright drives only its own build."""

from contextlib import contextmanager, suppress

from marionette_driver.errors import StaleElementException
from marionette_driver.marionette import Marionette

from tests.support.deployment import LIMIT_S, wait_for
from tests.support.programs import program
from tocsin.broker import free_port


class Tab(Marionette):
    def find(self, selector, text=""):
        """The first element that holds this text, once there is one."""

        def first():
            with suppress(StaleElementException):
                found = self.find_elements("css selector", selector)
                return next((one for one in found if text in one.get_property("textContent")), None)

        return wait_for(first, f"{selector} with {text!r}")

    def click(self, selector, text=""):
        self.find(selector, text).click()


@contextmanager
def firefox(folder):
    files = {"workspace": str(folder), "gecko_log": str(folder / "firefox.log")}
    tab = Tab(bin=program("firefox-esr"), headless=True, port=free_port(), startup_timeout=LIMIT_S, **files)
    try:
        tab.start_session()
        tab.set_window_rect(width=1300, height=900)
        yield tab
    finally:
        tab.cleanup()
