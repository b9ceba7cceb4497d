"""The `tocsin` command."""

import io
import os
import sys
from typing import Annotated
lazy from importlib import metadata

import typer

from detectors.errors import NEEDS_TORCH, TocsinError
from stream.memory import collect_rarely
from tocsin.commands import (
    actions,
    alerts,
    backfill,
    broker,
    demo,
    evaluate,
    export,
    incidents,
    models,
    notify,
    produce,
    receive,
    refresh,
    replay,
    rules,
    run,
    status,
    train,
    ui,
)
from tocsin.commands.console import printable

app = typer.Typer(
    help="Streaming anomaly detection for metrics in Kafka.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    demo.demo,
    broker.broker,
    run.run,
    receive.receive,
    produce.produce,
    incidents.incidents,
    alerts.alerts,
    ui.ui,
    notify.notify,
    export.export,
    status.status,
    actions.ack,
    actions.silence,
    actions.feedback,
    actions.forget,
    backfill.backfill,
    actions.actions,
    replay.replay,
    train.train,
    evaluate.evaluate,
    refresh.refresh,
):
    app.command()(command)
app.add_typer(rules.app, name="rules")
app.add_typer(models.app, name="models")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"tocsin {metadata.version('tocsin')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    collect_rarely()
    # torch's threads would spin while they wait for each other, which makes a busy machine train five times slower.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack a letter of a series' name
    try:
        app(prog_name="tocsin")
    except TocsinError as error:
        sys.exit("\n".join(map(printable, f"tocsin: {error}".split("\n"))))
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        sys.exit(f"tocsin: this {NEEDS_TORCH}")
