import signal
import threading
from contextlib import suppress
from typing import Annotated

import typer


def demo(
    duration: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=0, help="Stop after this long. Default: at Ctrl-C.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The broker's port. Default: any that is free.")] = 0,
    send_only: Annotated[
        bool, typer.Option("--send-only", help="Only send the plant's metrics, to the broker of your settings.")
    ] = False,
) -> None:
    """See it work: a local Kafka, the pipeline, the web page, and alerts from a generated plant. Needs Java."""
    from stream.settings import load_settings
    from tocsin.demo import run_demo, send_plant

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        if not send_only:
            return run_demo(port, duration)
        over = threading.Event()
        if duration is not None:
            timer = threading.Timer(duration, over.set)
            timer.daemon = True
            timer.start()
        send_plant(load_settings(), over)
