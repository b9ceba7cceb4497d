"""What `tocsin replay --report` costs for a million rows, to write and to open: python -m benchmarks.report"""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from detectors.base import History
from stream.replay import replay, samples_of
from stream.samples import series_key
from stream.settings import Settings
from tocsin.ui.report import Report

ROWS = 1_000_000


def history(number: int, rows: int, channels: int) -> History:
    rng = np.random.default_rng(number)
    values = 100 + 20 * np.sin(2 * np.pi * np.arange(rows) / 1440)[:, None] + rng.normal(size=(rows, channels))
    values[rng.random(rows) < 2e-4, 0] += 60
    names, time_ms = [f"c{index}" for index in range(channels)], 1_700_000_000_000 + 60_000 * np.arange(rows)
    return History(series_key("load", {"host": str(number)}), names, time_ms, values)


def open_cpu_s(path: Path) -> float:
    """The time that the page's thread works until the first chart is drawn."""
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})
        page.goto(path.as_uri(), timeout=0)
        page.wait_for_selector("path.value", state="attached", timeout=0)
        return next(m["value"] for m in session.send("Performance.getMetrics")["metrics"] if m["name"] == "ThreadTime")


def main() -> None:
    print(
        "| Series | Channels | Scoring, CPU s | Report, CPU s | Size, MB | Opening, CPU s |\n|---|---|---|---|---|---|"
    )
    list(replay([samples_of([history(0, 200, 1)])], Settings()))
    for count, channels in ((1, 1), (1, 4), (1000, 1)):
        samples, began = samples_of([history(n, ROWS // count, channels) for n in range(count)]), time.process_time()
        outputs, scored = list(replay([samples], Settings(), incidents=True)), time.process_time()
        with tempfile.TemporaryDirectory() as folder:
            with Report(path := Path(folder, "report.html"), "benchmark") as report:
                for output in outputs:
                    report.write(output)
            figures = scored - began, time.process_time() - scored, path.stat().st_size / 1e6, open_cpu_s(path)
        print(f"| {count:,} | {channels} | " + " | ".join(f"{figure:.1f}" for figure in figures) + " |", flush=True)


if __name__ == "__main__":
    main()
