"""The commands that tell a running deployment something, but for `rules` and `backfill`."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tocsin.commands.console import printable
from tocsin.commands.options import Bootstrap, By, Config, Labels, Prefix, Series, Why

if TYPE_CHECKING:
    from pathlib import Path

    from tocsin.control.remote import Remote


def connect(
    config: Path | None, bootstrap: str | None, prefix: str | None, by: str | None = None, why: str = ""
) -> Remote:
    from stream.logs import configure_logs
    from stream.settings import load_settings
    from tocsin.control.remote import Remote

    settings = load_settings(config, bootstrap=bootstrap, prefix=prefix)
    configure_logs(settings.log_format, settings.log_level)
    return Remote(settings, by, why)


def silence(
    series: Annotated[str | None, typer.Argument(help="Such as 'queue_*{host=mq-2}', or an incident's id.")] = None,
    duration: Annotated[str, typer.Option("--for", metavar="DURATION", help="How long: 30m, 2h, 1d.")] = "1h",
    label: Labels = None,
    learn: Annotated[
        bool, typer.Option(help="With --no-learn, nothing is learned either, as for planned work.")
    ] = True,
    listed: Annotated[bool, typer.Option("--list", help="List the silences in force.")] = False,
    remove: Annotated[str | None, typer.Option(metavar="ID", help="End a silence now.")] = None,
    by: By = None,
    why: Why = "",
    bootstrap: Bootstrap = None,
    prefix: Prefix = None,
    config: Config = None,
) -> None:
    """Keep some series from alerting and paging, for a time."""
    from stream.control.actions import Selector
    from stream.events import Incident
    from stream.kafka.wire import now_ms
    from stream.rules import parse_duration
    from tocsin.control import wording
    from tocsin.control.remote import find

    if bool(series or label) + listed + bool(remove) != 1:
        raise typer.BadParameter("give one of a series, --list and --remove")
    try:
        if not (lasting := parse_duration(duration)) or not duration.strip()[-1].isalpha():
            raise ValueError("expected a duration above 0 with its unit, such as 30m or 2h")
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--for") from None
    with connect(config, bootstrap, prefix, by, why) as remote:
        if listed:
            lines = [wording.action_line(action) for action in remote.journal.silences(now_ms())]
            print(*map(printable, lines or ["No silence is in force."]), sep="\n")
        elif remove:
            print(f"Ended the silence of {remote.undo(remove).touched:,} series.")
        else:
            chosen = wording.parse_series(series or "*", label)
            if series and (incident := find(remote.ledger(Incident), series)):
                chosen = Selector.exactly(remote.members(incident.id))
            done = remote.silence(chosen, lasting, learn)
            print(f"Silenced {done.touched:,} series for {duration}. To end it: tocsin silence --remove {done.id}")


def ack(
    incident: Annotated[str, typer.Argument(help="Its id.")],
    by: By = None,
    why: Why = "",
    bootstrap: Bootstrap = None,
    prefix: Prefix = None,
    config: Config = None,
) -> None:
    """Take an incident: others see that someone is on it, and PagerDuty stops escalating."""
    with connect(config, bootstrap, prefix, by, why) as remote:
        print(f"Acknowledged incident {incident}, of {remote.ack(incident).touched:,} series.")


def feedback(
    subject: Annotated[str, typer.Argument(metavar="ID", help="Of an incident or an alert.")],
    verdict: Annotated[
        Literal["fine", "real", "normal"] | None,
        typer.Argument(
            help="fine: similar faults are not to alert. real: a repeat is to page. normal: accept the change."
        ),
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Take back what was said of it.")] = False,
    by: By = None,
    why: Why = "",
    bootstrap: Bootstrap = None,
    prefix: Prefix = None,
    config: Config = None,
) -> None:
    """Say that an incident or an alert was fine, was real, or is the new normal."""
    if bool(verdict) == undo:
        raise typer.BadParameter("give one of fine, real, normal and --undo")
    with connect(config, bootstrap, prefix, by, why) as remote:
        if verdict is None:
            print(f"Took back the feedback on {remote.undo(subject).touched:,} series.")
            return
        touched = remote.feedback(subject, verdict).touched
    said = "the new normal" if verdict == "normal" else verdict
    print(f"Noted as {said}, for {touched:,} series. To take it back: tocsin feedback {subject} --undo")


def forget(
    series: Series,
    label: Labels = None,
    by: By = None,
    why: Why = "",
    bootstrap: Bootstrap = None,
    prefix: Prefix = None,
    config: Config = None,
) -> None:
    """Drop what some series have learned, as after a sensor is replaced. It cannot be taken back."""
    from tocsin.control.wording import parse_series

    chosen = parse_series(series, label)
    with connect(config, bootstrap, prefix, by, why) as remote:
        print(f"Forgot {remote.forget(chosen).touched:,} series. Each warms up again from its next sample.")


def actions(bootstrap: Bootstrap = None, prefix: Prefix = None, config: Config = None) -> None:
    """List all that the deployment has been told: when, by whom and why."""
    from tocsin.control.wording import action_line

    with connect(config, bootstrap, prefix) as remote:
        for action in remote.journal.actions.values():
            print(printable(action_line(action, action.id in remote.journal.taken_back)))
