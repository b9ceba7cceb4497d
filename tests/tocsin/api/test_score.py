import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from typer.testing import CliRunner

import tocsin
from stream.files.options import FileOptions
from tests.support.scoring import START_MS
from tocsin.api.arguments import Arguments
from tocsin.cli import app

TABLES = ("scores", "alerts", "incidents")
pytestmark = pytest.mark.filterwarnings("error")


def read(data, **arguments):
    rows = tocsin.score(data, **arguments).scores.to_pylist()
    cells = ((row, cell) for row in rows for cell in row["channels"])
    return sorted((row["labels"], row["timestamp"], cell["channel"], cell["value"]) for row, cell in cells)


def test_it_equals_replay_and_prints_nothing(fleet, capfd):
    fleet.to_parquet("table.parquet")
    Path("tocsin.toml").write_text('[[rule]]\nchannel = "load"\nlimit = { above = 500 }\n[[rule]]\nname = "absent"')
    done = CliRunner().invoke(app, ["replay", "table.parquet", *(f"--{name}={name}.parquet" for name in TABLES)])
    assert done.exit_code == 0, done.output
    capfd.readouterr()
    for data in (fleet, "table.parquet", [Path("table.parquet")]):
        result = tocsin.score(data)
        for name in TABLES:
            assert getattr(result, name).num_rows >= 4
            assert getattr(result, name) == pyarrow.parquet.read_table(f"{name}.parquet")
        assert result.notes[-1].startswith("Rule #2 matches no series here")
    assert capfd.readouterr() == ("", "")


SHAPES = {
    "index": lambda frame: frame.set_index("time"),
    "unnamed index": lambda frame: frame.set_index("time").rename_axis(None),
    "index kept as a column": lambda frame: frame.set_index("time", drop=False),
    "epoch index": lambda frame: frame.set_index(frame.time.astype("int64").to_numpy()).drop(columns="time"),
    "periods": lambda frame: frame.set_index("time").to_period("min").rename_axis(None),
    "two levels": lambda frame: frame.set_index(["host", "time"]),
    "filtered rows": lambda frame: frame.set_axis(np.arange(len(frame))[::-1] * 3),
    "zone": lambda frame: frame.set_index("time").tz_localize("UTC").tz_convert("Asia/Kolkata"),
    "dateutil zone": lambda frame: frame.set_index("time").tz_localize("UTC").tz_convert("dateutil/Europe/Oslo"),
    "nanoseconds": lambda frame: frame.astype({"time": "M8[ns]"}),
    "categorical": lambda frame: frame.astype({"host": "category"}),
    "nullable": lambda frame: frame.convert_dtypes(),
    "arrow-backed": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda frame: frame.astype(object),
    "numbers among words": lambda frame: frame.assign(cpu=frame.cpu.astype(object).fillna("n/a")),
    "sparse": lambda frame: frame.astype({"cpu": "Sparse[float]"}),
    "polars": pl.from_pandas,
    "lazy": lambda frame: pl.from_pandas(frame).lazy().with_columns(pl.col("host").cast(pl.Categorical)),
    "enum": lambda frame: pl.from_pandas(frame).with_columns(pl.col("host").cast(pl.Enum(sorted(set(frame.host))))),
    "arrow": pa.Table.from_pandas,
    "views": lambda frame: pa.table(pl.from_pandas(frame).with_columns(pl.col("host").cast(pl.Categorical))),
    "batch": pa.RecordBatch.from_pandas,
    "reader": lambda frame: pa.Table.from_pandas(frame).to_reader(7),
    "structured": lambda frame: frame.to_records(index=False).astype(
        [("time", "M8[m]"), ("host", "U2"), ("cpu", ">f8"), ("load", "f8"), ("sent_total", "f8")]
    ),
    "columns": lambda frame: frame.to_dict("list"),
    "rows": lambda frame: frame.to_dict("records"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_of_a_table_is_read_alike(fleet, shape):
    frame = fleet[:60].copy()
    frame.loc[8, "cpu"] = np.nan
    cells = read(SHAPES[shape](frame))
    assert cells == read(frame)
    assert cells[0] == ('{"host":"h0"}', START_MS, "cpu", frame.cpu[0])
    assert [cell[3] for cell in cells if cell[2] == "cpu"].count(None) == 1


@pytest.mark.parametrize(
    "shape", [np.array, list, pd.Series, pl.Series, pa.array, pd.DataFrame, np.float16, lambda row: np.c_[row]]
)
def test_a_vector_is_one_channel_with_a_row_a_minute(shape):
    assert read(shape([5, 7])) == [("{}", 0, "value", 5), ("{}", 60_000, "value", 7)]


@pytest.mark.parametrize("shape", [np.array, np.asfortranarray, list, pd.DataFrame])
def test_a_matrix_is_rows_by_channels(shape):
    assert [cell[1:] for cell in read(shape([[1, 2, 3]]))] == [(0, "c00", 1), (0, "c01", 2), (0, "c02", 3)]


def test_masked_values_are_missing():
    assert [cell[3] for cell in read(np.ma.masked_equal([5, 0, 7], 0))] == [5, None, 7]


def test_an_index_of_times_outranks_a_column_and_names_are_joined():
    columns = pd.MultiIndex.from_tuples([("timestamp", ""), ("flow", "max")])
    frame = pd.DataFrame([[0.5, 2.0]], pd.DatetimeIndex(["2026-01-05 01:00"]), columns)
    cells = read(frame, zone="Europe/Oslo", rule=[{"ignore": False}])
    assert [cell[1:] for cell in cells] == [(START_MS, "flow.max", 2.0), (START_MS, "timestamp", 0.5)]


@pytest.mark.parametrize(
    ("data", "arguments", "cause"),
    [
        (None, {}, "not NoneType"),
        ([], {}, "found no rows of numbers"),
        (pd.DataFrame({"host": ["a", "b"]}), {}, "found no rows of numbers; table: time: none.*labels: host"),
        (np.zeros((2, 3, 4)), {}, r"the shape \(2, 3, 4\) is not rows by"),
        (np.zeros((2, 5000)), {}, "at most 1024 channels"),
        (np.zeros(3, complex), {}, "column 'value'"),
        ({"a": [1, 2], "b": [1]}, {}, "length"),
        ({"a": 1}, {}, "column 'a' is a int"),
        ({"time": ["01/02/2024"], "a": [1]}, {}, "row 1: .* give `time_format` dmy"),
        ("absent.csv", {}, "absent.csv: there is no such file"),
        ([1], {"rules": []}, "unknown argument rules; did you mean rule?"),
        ([1], {"zone": "Mars"}, "`zone`: Mars is not a zone"),
        ([1], {"zone": 1}, "Expected `str | null`, got `int` - at `zone`"),
        ([1], {"detector": "rcf"}, "choose from cs-lstm"),
        ([1], {"rule": [{"direction": "left"}]}, r"rule #1 direction \(an argument\)"),
        ([1], {"model": "nowhere"}, "nowhere is not a model"),
    ],
)
def test_a_mistake_is_an_exception_that_names_it(data, arguments, cause):
    with pytest.raises(tocsin.TocsinError, match=cause):
        tocsin.score(data, **arguments)


def test_every_flag_for_reading_is_a_typed_argument():
    assert {field.name for field in fields(FileOptions)} <= Arguments.__annotations__.keys()


def test_importing_loads_nothing_until_it_is_used():
    code = "import sys, tocsin; print([*{'numpy', 'pyarrow', 'pydantic', 'typer'} & set(sys.modules)])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
