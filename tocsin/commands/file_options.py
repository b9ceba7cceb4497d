"""The flags of every command that reads metrics files."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Annotated, Any

import typer

from stream.files.options import FileOptions
from tocsin.commands.console import note

_COLUMNS = (list[str], "COLUMN")
# Field of FileOptions: its type, metavar and help.
_FLAGS: dict[str, tuple[Any, str | None, str]] = {
    "format": (str, "KIND", "csv, workbook, parquet, npy, json or influx. Default: told from the content."),
    "time_column": (str, "COLUMN", "The column of times, or `none` for one row a minute."),
    "time_format": (str, "FORMAT", "s, ms, us, ns, excel, dmy, mdy, ymd, or a pattern such as %Y%m%d."),
    "zone": (str, "ZONE", "The zone of times that name none, such as Europe/Oslo. Default: the header's, or UTC."),
    "channels": (*_COLUMNS, "The columns to score. Default: all that are numeric."),
    "labels": (*_COLUMNS, "The columns that split a table into series, or `none`. Default: those of text."),
    "ignore": (*_COLUMNS, "Columns to pass over."),
    "name": (str, "NAME", "The name of a table's series. Default: the file's."),
    "name_column": (str, "COLUMN", "The column that names each row's series."),
    "channel_column": (str, "COLUMN", "The column that names each row's channel."),
    "label_column": (str, "COLUMN", "The column that marks anomalies. It is never scored."),
    "sheet": (list[str], "NAME", "The sheets of a workbook to read. Default: those with times."),
    "header": (bool, None, "Whether the first row names the columns."),
    "skip_lines": (int, "N", "Lines above the table."),
    "delimiter": (str, "CHARACTER", "What separates columns: a character, `tab` or `space`."),
    "decimal": (str, "MARK", "The decimal mark: . or ,"),
    "missing": (list[str], "TEXT", "Text that stands for a missing value. `none` scores marks such as -9999."),
    "encoding": (str, "NAME", "The text encoding, such as cp1251. Default: UTF-8, UTF-16 or cp1252, whichever fits."),
    "skip_bad": (bool, None, "Pass over rows and values that cannot be read, in place of stopping."),
}


def with_file_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a typer command the reader's flags in place of its `file_options` parameter."""

    @functools.wraps(command)
    def wrapped(*arguments: Any, **named: Any) -> Any:
        from detectors.compiled import explaining_waits

        spare_pandas()
        given = {field: value for field in _FLAGS if (value := named.pop(f"file_{field}", None)) is not None}
        fields: dict[str, Any] = {key: tuple(value) if type(value) is list else value for key, value in given.items()}
        with explaining_waits(note):
            return command(*arguments, **{"file_options": FileOptions(**fields), **named})

    own = inspect.signature(command, eval_str=True).parameters.values()
    parameters = [parameter for parameter in own if parameter.name != "file_options"]
    for field, (kind, metavar, help) in _FLAGS.items():
        flag = "--" + field.replace("_", "-") + ("/--no-header" if field == "header" else "")
        option = typer.Option(flag, metavar=metavar, help=help, rich_help_panel="Reading files", show_default=False)
        annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
        parameters.append(
            inspect.Parameter(f"file_{field}", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        )
    wrapped.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapped.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapped


class _NoPandas:
    def find_spec(self, name: str, *_: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def spare_pandas() -> None:
    """Arrow imports pandas, if it is installed, the first time it makes an array. That costs a second."""
    import pyarrow

    sys.meta_path.insert(0, finder := _NoPandas())
    try:
        pyarrow.array([0])
    finally:
        sys.meta_path.remove(finder)
