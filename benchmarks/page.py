"""What the web page costs with 100,000 series and an incident of 5,000, beside a hundredth of that.

python -m benchmarks.page [BOOTSTRAP]
"""

import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
from playwright.sync_api import Page, sync_playwright

from stream.events import Incident, Joiner, Members, Suspect
from stream.kafka.wire import now_ms
from tests.support.alerting import fired
from tests.support.deployment import wait_for
from tests.support.programs import get_json, service
from tests.tocsin.ui.conftest import QUIET
from tests.tocsin.ui.stage import deployed, flat_scores, publish
from tocsin.broker import Broker

SAMPLES, STEP_MS = 10, 10_000


def fill(deployment: object, count: int) -> None:
    series = [(f"metric_{n % 50}", {"pod": f"web-{n // 50}", "zone": "a"}) for n in range(count)]
    for at_ms in now_ms() - STEP_MS * np.arange(SAMPLES)[::-1]:
        publish(deployment, scores=[flat_scores(series, np.array([at_ms]))])
    alerts = [fired(name, 0.5, labels) for name, labels in series[: count // 20]]
    joiners = [Joiner(alert.name, alert.labels, alert.started_at) for alert in alerts]
    times = dict.fromkeys(("started_at", "fired_at", "updated_at"), alerts[0].started_at)
    about = {"series": [Suspect(*one) for one in series[:20]], "series_count": len(alerts), "labels": {"zone": "a"}}
    incident = Incident(id="big", state="firing", severity="warning", summary="many are odd", **times, **about)
    members = [Members("big", first, joiners[first : first + 1000]) for first in range(0, len(joiners), 1000)]
    publish(deployment, alerts=alerts, members=members, incidents=[incident])


def steps(page: Page, url: str) -> Iterator[tuple[str, Callable[[], object]]]:
    def do(act: Callable[[], object], selector: str) -> Callable[[], object]:
        return lambda: (act(), page.locator(selector).first.wait_for())

    yield "Open the incident", do(lambda: page.goto(f"{url}#incident=big"), "#members a")
    yield "Refresh it", lambda: page.evaluate("refresh()")
    find_member = do(lambda: page.get_by_label("Find among them").fill("metric_7 web-0"), "#members a:only-child")
    yield "Find one of its series", find_member
    yield "Open that series", do(lambda: page.locator("#members a").click(), "[data-key=Rules]")
    yield "List all series", do(lambda: page.click("#tab-series"), "#pages :text('of')")
    yield "Search them", do(lambda: page.fill("#search", "metric_9 web-19"), "#list a:first-child:has-text('web-19')")


def measure(bootstrap: str, folder: Path, count: int) -> dict[str, tuple[float, float]]:
    """By step: the milliseconds of CPU in the server, and in the page's thread."""
    with deployed(bootstrap, folder, "partitions = 1") as deployment:
        fill(deployment, count)
        with service(deployment, "ui", "--port", 0) as ui, sync_playwright() as playwright:
            url, server = re.findall(r"http://\S+", ui.said())[0], psutil.Process(ui.pid)
            wait_for(lambda: not get_json(f"{url}api/status")["loading"], "the page to catch up")
            time.sleep(5)  # while it writes the incident's excerpts
            print(f"{count:,} series: ready after {sum(server.cpu_times()[:2]):.0f} CPU s", end=", ")
            page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page()
            session = page.context.new_cdp_session(page)
            session.send("Performance.enable", {"timeDomain": "threadTicks"})

            def used_ms() -> np.ndarray:
                metrics = {one["name"]: one["value"] for one in session.send("Performance.getMetrics")["metrics"]}
                return 1000 * np.array([sum(server.cpu_times()[:2]), metrics["TaskDuration"]])

            costs = {}
            for name, step in steps(page, url):
                before = used_ms()
                step()
                costs[name] = tuple(used_ms() - before)
            print(f"{server.memory_info().rss / 1e6:.0f} MB")
            return costs


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        bootstrap = sys.argv[1] if sys.argv[1:] else stack.enter_context(Broker(0, Path(folder, "kafka"))).bootstrap
        small, large = (measure(bootstrap, Path(folder, str(count)), count) for count in (1000, 100_000))
    print(
        "| CPU ms | Server, 1,000 series | Server, 100,000 | Browser, 1,000 | Browser, 100,000 |\n" + "|---" * 5 + "|"
    )
    for name in small:
        figures = small[name][0], large[name][0], small[name][1], large[name][1]
        print(f"| {name} | " + " | ".join(f"{figure:.0f}" for figure in figures) + " |")


if __name__ == "__main__":
    main()
