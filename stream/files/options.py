"""What a user can say about files, where the reader's own reading would be wrong or a guess."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FileOptions:
    """Each field is a flag of the same name; docs/files.md explains them."""

    format: str | None = None
    time_column: str | None = None
    time_format: str | None = None
    zone: str | None = None
    channels: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    name: str | None = None
    name_column: str | None = None
    channel_column: str | None = None
    label_column: str | None = None
    header: bool | None = None
    skip_lines: int | None = None
    delimiter: str | None = None
    decimal: str | None = None
    missing: tuple[str, ...] = ()
    encoding: str | None = None
    skip_bad: bool = False
    sheet: tuple[str, ...] = ()
