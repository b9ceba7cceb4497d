"""The other kinds of file, and what holds for all of them."""

import bz2
import gzip
import io
import json
import lzma
import random
import sys
import tracemalloc
import zipfile
from contextlib import suppress
from datetime import datetime
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detectors.errors import TocsinError
from stream.files import ordering, sources
from stream.files.options import FileOptions
from stream.files.reader import read, read_labels
from stream.samples import Samples, series_key
from stream.texts import Texts
from tests.stream.cells import cells
from tests.stream.formats.producers import PRODUCERS, Sample

T = 1_798_761_600_000
SAMPLES = [Sample("m", {"host": "a"}, T + 1000 * index, {"value": value}) for index, value in enumerate([1.5, 2.0])]
CELLS = [("m{host=a}", "value", sample.time_ms, sample.values["value"]) for sample in SAMPLES]
CSV = b"time,host,value\n1798761600,a,1.5\n1798761601,a,2\n"
ROWS = [{"time": sample.time_ms, "host": "a", **sample.values} for sample in SAMPLES]
COLUMNS = {key: [row[key] for row in ROWS] for key in ROWS[0]}


def written(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def parquet(**columns):
    return written(lambda file: pyarrow.parquet.write_table(pa.table(COLUMNS | columns), file))


def npy(array):
    return written(lambda file: np.save(file, array))


def zipped(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("inner.csv", CSV)


def prometheus(*results):
    return json.dumps({"status": "success", "data": {"resultType": "matrix", "result": results}}, indent=1)


RECORDS = ["native JSON", "line protocol", "Telegraf JSON", "Prometheus adapter", "OTLP JSON", "Vector native_json"]
KINDS = {
    **{name: b"\n".join(map(PRODUCERS[name].write, SAMPLES)) for name in RECORDS},
    **{f"{name} batch": PRODUCERS[name].write_batch(SAMPLES) for name in ("native JSON", "Telegraf JSON", "OTLP JSON")},
    "line protocol export": b"# DDL\nCREATE DATABASE x\n# DML\n"
    + b'm,host=a value=1.5,s="a\nb" 1798761600\nm,host=a value=2 1798761601',
    "range query": prometheus(
        {"metric": {"__name__": "m", "host": "a"}, "values": [[T / 1000, "1.5"], [T / 1000 + 1, "2"]]}
    ),
    "instant queries": prometheus(*({"metric": {"host": "a"}, "value": [t / 1000, str(v)]} for *_, t, v in CELLS)),
    "objects by line": "\n".join(map(json.dumps, ROWS)),
    "objects in a list": json.dumps(ROWS),
    "objects as jq prints them": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "objects wrapped": json.dumps({"count": 2, "data": ROWS}),
    "lists by column": json.dumps(COLUMNS),
    "lists under names": json.dumps({"columns": list(COLUMNS), "data": [list(row.values()) for row in ROWS]}),
    "Parquet": parquet(),
    "Parquet, typed": parquet(
        time=pa.array(COLUMNS["time"], pa.timestamp("ms", "Asia/Tokyo")).cast(pa.timestamp("ns", "Asia/Tokyo")),
        host=pa.array(["a", "a"]).dictionary_encode(),
        value=pa.array([1.5, 2]).cast(pa.decimal128(5, 2)),
        blob=[b"\xff", b"\0"],
        history=[[1], [2]],
    ),
    "Parquet, text": parquet(value=pa.array(["1.5", "2"], pa.large_string())),
    "Parquet, gzip": gzip.compress(parquet()),
    "NumPy records": npy(
        np.array([tuple(row.values()) for row in ROWS], [("time", "i8"), ("host", "U1"), ("value", "f4")])
    ),
    "gzip": gzip.compress(CSV),
    "bzip2": bz2.compress(CSV),
    "xz": lzma.compress(CSV),
    "zstd": pa.compress(CSV, "zstd", asbytes=True),
    "zip": written(zipped),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_is_told_from_its_content(cells_of, kind):
    assert cells_of(KINDS[kind], "m.data") == CELLS


@pytest.mark.parametrize("kind", ["gzip", "Parquet", "objects by line"])
def test_standard_input(monkeypatch, kind):
    content = KINDS[kind]
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(content if type(content) is bytes else content.encode()))
    )
    assert cells(*read(["-"], FileOptions(name="m"))) == CELLS


@pytest.mark.parametrize("kind", [*KINDS, "CSV"])
def test_a_damaged_file_never_gives_a_traceback(cells_of, kind):
    rng, content = random.Random(0), KINDS.get(kind, CSV)
    for _ in range(12):
        damaged = bytearray(content if type(content) is bytes else content.encode())
        at = rng.randrange(len(damaged))
        damaged[at : at + rng.choice((1, 2, 999))] = rng.choices(damaged, k=rng.randint(0, 2))
        with suppress(TocsinError):
            assert cells_of(bytes(damaged))


@pytest.mark.parametrize("arrange", [np.ascontiguousarray, np.asfortranarray, lambda array: array.astype(">f4")])
def test_numpy_arrays(cells_of, arrange):
    found = cells_of(npy(arrange(np.arange(6.0).reshape(3, 2))), "m.npy")
    assert found == [("m", f"c0{cell % 2}", cell // 2 * 60_000, cell) for cell in range(6)]


def test_nested_objects_and_samples_without_times(cells_of):
    text = (
        '{"ts": 1, "pump": {"flow": NaN}}\n{"ts": 2, "pump": {"flow": "2"}, "rpm": 3}\n{"ts": 3, "pump": {"flow": 4}}'
    )
    found = [cell[1:] for cell in cells_of(text) if cell[3]]
    assert found == [("pump.flow", 2000, 2), ("rpm", 2000, 3), ("pump.flow", 3000, 4)]
    assert cells_of('{"name": "a", "value": 1}\n' * 2) == [("a", "value", 0, 1), ("a", "value", 60_000, 1)]
    assert cells_of("[[1798761600, 5]]") == [("m", "value", T, 5)]


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        (npy(np.array([{}])), {}, "not object"),
        (npy(np.zeros((2, 2, 2))), {}, "rows by channels"),
        (parquet()[:-20], {}, "cannot read"),
        (gzip.compress(CSV)[:-9], {}, "cannot read"),
        ('a s="x\ny",v=1 1\n\na v=? 2\n', {}, "line 4: a value is not"),
        (KINDS["native JSON"] + b'\n\n{"name": 3}', {}, "line 4: Expected `str`"),
        ('[\n{"a": 1},\n{"a" 2}]', {}, "line 3: JSON is malformed"),
        ('{"status": "error", "error": "bad query"}', {}, "bad query"),
        (CSV, {"zone": "Mars/Olympus"}, "--zone"),
        (CSV, {"encoding": "zip"}, "--encoding"),
        (CSV, {"time_format": "iso"}, "--time-format"),
    ],
    ids=range(11),
)
def test_errors_name_the_cause(cells_of, content, options, words):
    with pytest.raises(TocsinError, match=words):
        cells_of(content, **options)


def test_folders(tmp_path):
    for name in ("a/cpu.csv", "b/cpu.csv.gz", "disk.tsv", ".hidden/x.csv", "README.txt", "plot.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("time,v\n1,1\n2,2\n")
    notes, progress = [], []
    found = cells(*read([tmp_path, tmp_path / "disk.tsv"], FileOptions(), notes.append, progress.append))
    assert [cell[::2] for cell in found] == [(name, t) for t in (1000, 2000) for name in ("a/cpu", "b/cpu", "disk")]
    assert (len(notes), progress[-1], sorted(progress)) == (2, 1, progress)
    assert notes[0].endswith("passed over 3 files: x.csv, README.txt, plot.png")
    with pytest.raises(TocsinError, match="no such file"):
        list(read([tmp_path / "absent.csv"]))


def test_labels_for_evaluation(tmp_path):
    (path := tmp_path / "m.csv").write_text("time,k,v,Anomaly,split\n2,a,1,1.0,test\n1,a,,,train\n1,b,1,0,test\n")
    found = {key: [column.tolist() for column in columns] for key, columns in read_labels([path]).items()}
    assert found == {
        series_key("m", {"k": "a"}): [[1000, 2000], [False, True], [False, True]],
        series_key("m", {"k": "b"}): [[1000], [False], [True]],
    }
    path.write_bytes(parquet(time=[datetime(2027, 1, 1)] * 2))
    with pytest.raises(TocsinError, match="--label-column"):
        read_labels([path])


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.lists(st.tuples(st.integers(-5, 30), st.integers(0, 2)), max_size=30), max_size=6))
def test_any_order_comes_out_by_time_with_ties_as_they_came(parts):
    keys, samples, rows = [series_key(name, {}) for name in "abc"], [], 0
    for part in parts:
        time_ms, series = np.array(part, np.int64).reshape(-1, 2).T
        origin, zeros = rows + np.arange(len(part)), np.zeros(len(part), np.int32)
        samples.append(Samples(Texts.of(keys), ["value"], series, zeros, time_ms, origin * 1.0, zeros > 0, origin))
        rows += len(part)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ordering, "CHUNK_CELLS", 8)
        patch.setattr(ordering, "STRIDE", 4)
        chunks = [chunk for chunk, _ in ordering.in_time_order(samples)]
    assert cells(*chunks) == sorted(cells(*samples), key=lambda cell: (cell[2], cell[0]))
    assert all(earlier.time_ms[-1] < later.time_ms[0] for earlier, later in pairwise(chunks))


def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_CHARACTERS", 1 << 16)
    monkeypatch.setattr(ordering, "CHUNK_CELLS", 1 << 13)

    def peak_bytes(rows):
        (path := tmp_path / "m.csv").write_text("time,v\n" + "".join(f"{row},1.5\n" for row in range(rows)))
        tracemalloc.start()
        try:
            assert sum(map(len, read([path]))) == rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak_bytes(10)  # imports
    assert peak_bytes(500_000) < 1.3 * peak_bytes(50_000)
