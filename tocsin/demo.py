"""The demo: a broker, the pipeline, a generated plant, and its alerts and incidents on the terminal."""

import asyncio
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rich.console import Console

from detectors.compiled import explaining_waits
from stream.agents.service import serve
from stream.logs import configure_logs
from stream.rehearsal import precompile
from stream.samples import Samples
from stream.settings import Settings
from stream.workers.pool import Pool
from tocsin.broker import Broker
from tocsin.demo_plant import MISHAP_EVERY_S, plant_samples
from tocsin.following import event_line, follow_events
from tocsin.sending import native_topic, send
from tocsin.ui.server import serve_page

HISTORY_S = 1800
MISHAPS_IN_HISTORY = 3
FIRST_ALERT_GRACE_S = 180


def run_demo(port: int, duration_s: float | None) -> None:
    """Starting the pipeline may use up a short duration; the demo then stays for its first alerts."""
    console, over = Console(soft_wrap=True, highlight=False), threading.Event()
    configure_logs("text", "warning")
    # On a CPU it needs no torch, which `make demo` leaves out.
    with tempfile.TemporaryDirectory(prefix="tocsin-demo-") as folder, Pool(device="cpu") as pool:
        # Defaults alone: the user's own settings may point at production.
        settings = Settings.model_construct(model_store=f"{folder}/models", http_port=0, ui_port=0, partitions=2)
        pool.start(settings.detector)
        with explaining_waits(console.print):
            precompile([settings.detector], pool)
        console.print("Starting Apache Kafka...")
        with Broker(port, Path(folder, "kafka")) as broker:
            settings = settings.model_copy(update={"bootstrap": broker.bootstrap})
            console.print(
                f"Kafka is ready on {broker.bootstrap}. A generated plant sends {HISTORY_S // 60} minutes of history to"
                f" the topic {native_topic(settings)}, then goes on live with a mishap every {MISHAP_EVERY_S} seconds."
                " An alert is about one series, and an INCIDENT would page you. Ctrl-C stops it all.\n"
            )

            def print_alerts() -> None:
                due = time.monotonic() + (float("inf") if duration_s is None else duration_s)
                ends = due + FIRST_ALERT_GRACE_S

                def is_over() -> bool:
                    return over.is_set() or time.monotonic() > ends

                for event in follow_events(settings, "alerts", is_over=is_over):
                    console.print("[dim]alert[/]   ", event_line(event))
                    ends = min(ends, max(due, time.monotonic() + 1))

            def print_incidents() -> None:
                for event in follow_events(settings, "incidents", is_over=over.is_set):
                    console.print("[reverse]INCIDENT[/]", event_line(event))

            def show_page() -> None:
                asyncio.run(serve_page(settings, lambda url: console.print(f"The web page is at {url}\n"), over.is_set))

            def then_stop(work: Callable[[], object]) -> None:
                try:
                    work()
                finally:
                    if not over.is_set():
                        over.set()
                        os.kill(os.getpid(), signal.SIGTERM)

            with ThreadPoolExecutor() as threads:
                jobs = [
                    threads.submit(then_stop, print_alerts),
                    threads.submit(then_stop, print_incidents),
                    threads.submit(then_stop, show_page),
                    threads.submit(then_stop, lambda: send_plant(settings, over)),
                ]
                try:
                    serve(settings, pool)
                finally:
                    over.set()
                    for job in jobs:
                        job.result()


def send_plant(settings: Settings, over: threading.Event) -> None:
    send(settings, native_topic(settings), _live_plant(over))


def _live_plant(over: threading.Event) -> Iterator[Samples]:
    next_s = int(time.time()) - HISTORY_S
    first_mishap_s = int(time.time()) - MISHAPS_IN_HISTORY * MISHAP_EVERY_S + MISHAP_EVERY_S // 2
    while not over.wait(max(0, next_s - time.time())):
        seconds = range(next_s, int(time.time()) + 1)
        yield plant_samples(seconds, first_mishap_s)
        next_s = max(next_s, seconds.stop)
