"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

Config = Annotated[Path | None, typer.Option(help="Settings and rules. Default: tocsin.toml, if there is one.")]
Bootstrap = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="A Kafka broker. Default: 127.0.0.1:9092.")]
Prefix = Annotated[
    str | None, typer.Option(metavar="NAME", help="Starts the names of topics and the consumer group. Default: tocsin.")
]
Topics = Annotated[
    list[str] | None, typer.Option("--topic", metavar="NAME", help="An input topic; may be repeated. Default: metrics.")
]
Series = Annotated[str, typer.Argument(help="A name with labels, such as 'queue_*{host=mq-2}', where * is any text.")]
Labels = Annotated[list[str] | None, typer.Option("--label", metavar="LABEL=PATTERN", help="May be repeated.")]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who does this. Default: your user name.")]
Why = Annotated[str, typer.Option(metavar="TEXT", help="A note for `tocsin actions`.")]
Detector = Annotated[str | None, typer.Option(metavar="NAME", help="The detector. Default: cs-lstm.")]
Files = Annotated[
    list[Path], typer.Argument(metavar="FILE", help="Files or folders of metrics; `-` is standard input.")
]
ModelFolder = Annotated[Path | None, typer.Option("--model", metavar="DIR", help="A model made by `tocsin train`.")]
Changes = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Change a detector's setting.")]


def parse_input(topics: list[str] | None, format: str | None = None) -> list[dict[str, Any]] | None:
    """The `input` setting, or None if no flag gives it."""
    source = {key: value for key, value in {"topics": topics, "format": format}.items() if value}
    return [source] if source else None


def parse_changes(pairs: list[str] | None, flag: str = "--set") -> dict[str, str]:
    for pair in pairs or []:
        if "=" not in pair:
            raise typer.BadParameter(f"expected KEY=VALUE, got {pair!r}", param_hint=flag)
    return dict(pair.split("=", 1) for pair in pairs or [])
