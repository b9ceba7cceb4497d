import signal
from contextlib import suppress
from typing import Annotated

import typer


def demo(
    duration: Annotated[
        float | None, typer.Option(metavar="SECONDS", min=0, help="Stop after this long. Default: at Ctrl-C.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The broker's port. Default: any that is free.")] = 0,
) -> None:
    """See it work: a local Kafka, the pipeline, and alerts from a generated plant. Needs Java."""
    from tocsin.demo import run_demo

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        run_demo(port, duration)
