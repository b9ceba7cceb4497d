"""`tocsin refresh`: retrain on recent history, and promote what is better."""

import signal
from contextlib import suppress
from typing import Annotated

import typer

from detectors.errors import TocsinError
from tocsin.commands.console import printable
from tocsin.commands.models import Store, chosen_group, describe_verdict
from tocsin.commands.options import Bootstrap, Config, Detector, Prefix


def refresh(
    schedule: Annotated[bool, typer.Option("--schedule", help="Go on, with a round every `refresh_every`.")] = False,
    every: Annotated[str | None, typer.Option(metavar="DURATION", help="The same, at this interval: 6h, 1d.")] = None,
    group: Annotated[str | None, typer.Option(metavar="NAME", help="Only this group. Default: all.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Default: a new one for each round.")] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Training steps. Default: as the data calls for.")] = None,
    bootstrap: Bootstrap = None,
    prefix: Prefix = None,
    detector: Detector = None,
    model_store: Store = None,
    config: Config = None,
) -> None:
    """Fine-tune each group's model on recent history, and promote it if it beats the live one."""
    from stream.logs import configure_logs
    from stream.settings import load_settings

    settings = load_settings(
        config, bootstrap=bootstrap, prefix=prefix, detector=detector, model_store=model_store, refresh_every=every
    )
    configure_logs(settings.log_format, settings.log_level)
    if settings.refresh_every.total_seconds() < 1:
        raise TocsinError("refresh_every must be at least 1s")

    from trainer import refresh as trainer
    from trainer.feedback import as_told
    from trainer.judge import TooLittleHistory

    def groups() -> list[str]:
        in_force = as_told(settings)[0].rules().groups()
        return [chosen_group(group, in_force)] if group else list(in_force)

    def round_of(group: str) -> None:
        try:
            name, verdict = trainer.refresh(settings, group, seed=seed, steps=steps)
        except TooLittleHistory as cause:
            typer.echo(f"The group {group} has too little history: {printable(str(cause))}.")
        else:
            typer.echo(f"{name} {'is live' if verdict.won else 'was turned down'}.\n{describe_verdict(verdict)}")

    if schedule or every:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            trainer.on_schedule(round_of, groups, settings.refresh_every.total_seconds())
    elif len(chosen := groups()) == 1:
        round_of(chosen[0])
    elif failed := [group for group in chosen if not trainer.attempt(round_of, group)]:
        raise TocsinError(f"refresh failed for {', '.join(failed)}")
