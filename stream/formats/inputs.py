"""The settings of one input: an `[[input]]` table of tocsin.toml."""

from pydantic import BaseModel, ConfigDict


class Input(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    topics: tuple[str, ...] = ("metrics",)
    pattern: str | None = None  # a regular expression for whole topic names, in place of `topics`
    format: str = "native"
