"""The settings of one input: an `[[input]]` table of tocsin.toml."""

import re
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, Field, SecretStr, field_validator, model_validator

from stream.formats.registry import FORMATS


def split_path(path: str) -> list[str]:
    """`a.b` is field `b` of the object in field `a`. A backslash makes a dot part of a name."""
    return [key.replace("\\.", ".") for key in re.split(r"(?<!\\)\.", path)]


class Fields(BaseModel):
    """Where the parts of a sample are in a `json` or `avro` record."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str | None = Field(None, min_length=1)  # one name for every series
    name_field: str | None = None
    time: str | None = None  # without it, the Kafka record's time
    labels: tuple[str, ...] = ()
    values: tuple[str, ...] = Field(min_length=1, max_length=1024)
    counters: tuple[str, ...] = ()  # those of `values` that are running totals
    quality: str | None = None
    good: tuple[bool | int | str, ...] = ()  # any other quality marks the values missing

    @model_validator(mode="after")
    def _is_whole(self) -> Fields:
        if (self.name is None) == (self.name_field is None):
            raise ValueError("give `name` or `name_field`")
        if not set(self.counters) <= set(self.values):
            raise ValueError("`counters` must be among `values`")
        if bool(self.quality) != bool(self.good):
            raise ValueError("`quality` and `good` go together")
        paths = self.paths()
        for index, path in enumerate(paths):
            if re.search(r'["\x00-\x1f]|\\(?!\.)', path):
                raise ValueError("the name of a field cannot hold a quote, a backslash or a control character")
            if any(other == path or other.startswith(path + ".") for other in paths[:index] + paths[index + 1 :]):
                raise ValueError(f"the field `{path}` is used twice")
        return self

    def paths(self) -> list[str]:
        return [path for path in (self.name_field, self.time, self.quality, *self.labels, *self.values) if path]


class Input(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    topics: tuple[str, ...] = ("metrics",)
    pattern: str | None = None  # a regular expression for whole topic names, in place of `topics`
    format: str = "native"
    time_unit: str | None = Field(default=None, pattern=r"^(10|100)?(s|ms|us|ns)$")  # by default, told from size
    zone: ZoneInfo = ZoneInfo("UTC")  # of times written without an offset
    fields: Fields | None = None
    schema_registry: SecretStr | None = None  # a URL, which may hold a user and password

    @field_validator("format")
    @classmethod
    def _is_known(cls, format: str) -> str:
        if format not in FORMATS:
            raise ValueError(f"choose from {', '.join(FORMATS)}")
        return format

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"not a regular expression: {error}") from None
        return pattern

    @model_validator(mode="after")
    def _suits_its_format(self) -> Input:
        for key in ("fields", "schema_registry"):
            needed = key in FORMATS[self.format].needs
            if needed != (getattr(self, key) is not None):
                raise ValueError(f"the {self.format} format {'needs' if needed else 'takes no'} `{key}`")
        if self.schema_registry and not re.match(r"https?://[^/]", self.schema_registry.get_secret_value()):
            raise ValueError("`schema_registry` must be an http:// or https:// URL")
        return self
