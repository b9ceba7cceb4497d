"""Flags that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Config = Annotated[Path | None, typer.Option(help="Settings and rules. Default: tocsin.toml, if there is one.")]
Bootstrap = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="A Kafka broker. Default: 127.0.0.1:9092.")]
Detector = Annotated[str | None, typer.Option(metavar="NAME", help="The detector. Default: cs-lstm.")]
