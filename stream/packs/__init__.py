"""Shipped sets of rules, each for the metrics of one well-known source."""

import tomllib
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from typing import Literal

from stream.rules import Rule

PackName = Literal["node_exporter", "kubernetes", "telegraf"]


@cache
def _read(pack: PackName) -> list[Rule]:
    tables = tomllib.loads(files(__name__).joinpath(f"{pack}.toml").read_text("utf-8"))["rule"]
    return [Rule.model_validate(table | {"pack": pack}) for table in tables]


def pack_rules(packs: Iterable[PackName]) -> list[Rule]:
    return [rule for pack in dict.fromkeys(packs) for rule in _read(pack)]
