"""`tocsin models`: look into the model store, and choose what is live."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from detectors.errors import TocsinError
from tocsin.commands.console import printable
from tocsin.commands.options import Config

if TYPE_CHECKING:
    from detectors.model import Model, TrainingRange
    from stream.store import ModelStore, Verdict

app = typer.Typer(help="List, show, promote and roll back models.", no_args_is_help=True)

Store = Annotated[str | None, typer.Option(metavar="URL", help="A folder or an fsspec URL. Default: models.")]
_GROUP_HELP = "The group of series. Needed when the rules make several."


@app.command("list")
def list_models(config: Config = None, model_store: Store = None) -> None:
    """List each group's models, newest first."""
    from stream.store import shipped_name

    store, groups = _open(config, model_store)
    versions, live = store.versions(), store.live()
    rows = [("GROUP", "MODEL", "LIVE", "FROM", "TRAINED UP TO", "VERDICT")]
    for group in {**groups, **versions}:
        shipped = [shipped_name(groups[group])] if group in groups else []
        current = [live[group]] if group in live else shipped
        for name in dict.fromkeys(versions.get(group, []) + current + shipped):
            origin = up_to = ""
            try:
                span, origin = store.load(name).manifest.trained_on, printable(store.origin(name))
                up_to = _moment(span.last_ms) if span else ""
                note = _outcome(verdict) if (verdict := store.verdict(name)) else ""
            except TocsinError as error:
                note = f"unusable: {error}"
            rows.append((group, name, "live" if name in current else "", origin, up_to, note))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        typer.echo("  ".join(map(str.ljust, row, widths)).rstrip())


@app.command()
def show(
    name: Annotated[str | None, typer.Argument(help="GROUP@vN, or a group for its live model.")] = None,
    config: Config = None,
    model_store: Store = None,
) -> None:
    """Show a model's manifest, and the verdict on it."""
    from stream.store import shipped_name

    store, groups = _open(config, model_store)
    if not name or "@" not in name:
        group = chosen_group(name, groups)
        name = store.live().get(group, shipped_name(groups[group]))
    manifest = store.load(name).manifest
    facts = {
        "model": name + (" (live)" if name in store.live().values() else ""),
        "from": store.origin(name),
        "detector": manifest.detector,
        "format": manifest.format_version,
        "settings": ", ".join(f"{key}={value}" for key, value in manifest.settings.items()),
        "channels": ", ".join(manifest.channels) or "any",
        "trained on": _span(manifest.trained_on) if manifest.trained_on else "generated series",
        "checksum": manifest.checksum,
    }
    for title, fact in facts.items():
        typer.echo(f"{title:<13}{printable(str(fact))}")
    if verdict := store.verdict(name):
        typer.echo(describe_verdict(verdict))


@app.command()
def promote(
    name: Annotated[str, typer.Argument(help="GROUP@vN, DETECTOR@shipped, or a folder made by `tocsin train`.")],
    group: Annotated[str | None, typer.Option(help=_GROUP_HELP)] = None,
    config: Config = None,
    model_store: Store = None,
) -> None:
    """Make a model live, without judging it. Running instances switch to it."""
    from detectors.model import Model

    store, groups = _open(config, model_store)
    if "@" not in name and not Path(name).exists():
        raise TocsinError(f"there is no folder {name}; a stored version is named like {next(iter(groups))}@v1")
    is_folder = Path(name).is_dir() or "@" not in name
    if not is_folder and not name.endswith("@shipped"):
        group = group or name.partition("@")[0]
    group = chosen_group(group, groups)
    model = Model.load(Path(name)) if is_folder else store.load(name)
    _check(model, group, groups[group])
    name = store.add(group, model, origin=f"folder {model.name}") if is_folder else model.name
    store.promote(group, name)
    typer.echo(f"{name} is live for the group {group}")


@app.command()
def rollback(
    group: Annotated[str | None, typer.Argument(help=_GROUP_HELP)] = None,
    config: Config = None,
    model_store: Store = None,
) -> None:
    """Undo the latest promotion. Running instances switch back."""
    store, groups = _open(config, model_store)
    group = chosen_group(group, groups)
    for target in store.promotions().get(group, [])[1:2]:
        try:
            _check(store.load(target), group, groups[group])
        except TocsinError as error:
            raise TocsinError(f"cannot roll back: {error}. Choose another with `tocsin models promote`") from None
    typer.echo(f"{store.rollback(group)} is live for the group {group}")


def describe_verdict(verdict: Verdict) -> str:
    live, candidate = verdict.live, verdict.candidate
    return "\n".join(
        [
            f"verdict      {_outcome(verdict)}",
            f"judged       {_moment(verdict.judged_at_ms)}, on {_span(verdict.judged_on)}",
            f"{'':13}{'candidate':>9}  {'live':>9}",
            f"misfit       {candidate.misfit:9.3f}  {live.misfit:9.3f}  lower is better",
            f"recall       {candidate.recall:9.1%}  {live.recall:9.1%}  of {verdict.planted} planted incidents",
            f"alerts       {candidate.alerts:9}  {live.alerts:9}  the budget is {verdict.allowed_alerts:.2f}",
            f"  when new   {candidate.alerts_when_new:9}  {live.alerts_when_new:9}  on series that were never seen",
        ]
    )


def _open(config: Path | None, model_store: str | None) -> tuple[ModelStore, dict[str, str]]:
    from stream.settings import load_settings
    from stream.store import ModelStore

    settings = load_settings(config, model_store=model_store)
    return ModelStore(settings.model_store), settings.rules().groups()


def chosen_group(group: str | None, groups: dict[str, str]) -> str:
    if group is None and len(groups) == 1:
        return next(iter(groups))
    if group is None or group not in groups:
        cause = "name a group" if group is None else f"the rules make no group {group}"
        raise TocsinError(f"{cause}; choose from {', '.join(groups)}")
    return group


def _check(model: Model, group: str, detector: str) -> None:
    """Refuse now what running instances would refuse later."""
    from detectors.runner import Runner
    from stream.store import check_detector

    check_detector(model, group, detector)
    Runner("cpu").load(model)


def _outcome(verdict: Verdict) -> str:
    return f"{'beat' if verdict.won else 'turned down against'} {verdict.against}: {verdict.reason}"


def _moment(time_ms: int) -> str:
    return f"{datetime.fromtimestamp(time_ms / 1000, UTC):%Y-%m-%d %H:%M} UTC"


def _span(span: TrainingRange) -> str:
    return f"{span.samples:,} samples of {span.series:,} series, {_moment(span.first_ms)} to {_moment(span.last_ms)}"
