import signal
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated

import typer


def broker(
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1; 0 picks a free one.")] = 9092,
    folder: Annotated[
        Path | None, typer.Option("--dir", help="Where to keep its data. Default: a temporary folder.")
    ] = None,
) -> None:
    """Run a single-node Apache Kafka on this machine, for trying things out. Needs Java."""
    from tocsin.broker import Broker

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        folder = folder or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="tocsin-broker-")))
        running = stack.enter_context(Broker(port, folder))
        print(f"Kafka is ready on {running.bootstrap}, with its data in {running.folder}", flush=True)
        running.wait()
