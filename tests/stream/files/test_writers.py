import csv
import json

import pyarrow.parquet
import pytest

from detectors.errors import TocsinError
from stream.files.writers import SUFFIXES, AlertWriter, ScoreWriter, check_outputs
from tests.stream.test_encode import an_alert, some_scores


def rows(path):
    if path.suffix == ".parquet":
        return pyarrow.parquet.ParquetFile(path).read().to_pylist()
    with path.open(newline="") as file:
        return list(csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file))


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("batches", [0, 2])
def test_a_row_for_each_sample_and_alert(tmp_path, suffix, batches):
    scores, alerts = tmp_path / f"scores{suffix}", tmp_path / f"alerts{suffix}"
    with ScoreWriter(scores) as score_writer, AlertWriter(alerts) as alert_writer:
        for _ in range(batches):
            score_writer.write(some_scores())
            alert_writer.write([an_alert()])
    written = [(row["name"], int(row["timestamp"]), float(row["score"])) for row in rows(scores)]
    assert written == [("pump", 1000, 1.5), ("fan", 2000, 0)] * batches
    assert [(row["state"], int(row["started_at"])) for row in rows(alerts)] == [("firing", 1000)] * batches
    assert set(tmp_path.iterdir()) == {scores, alerts}


def test_the_flat_columns_show_the_channel_furthest_out(tmp_path):
    with ScoreWriter(tmp_path / "s.parquet") as writer:
        writer.write(some_scores())
    first, second = rows(tmp_path / "s.parquet")
    assert (first["labels"], first["channel"], first["value"]) == ('{"host":"a"}', "rpm", -9)
    assert [cell["channel"] for cell in first["channels"]] == ["flow", "rpm"]
    assert (second["value"], second["expected"]) == (3, None)


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("=1+1", "'=1+1"),
        ("+a", "'+a"),
        ("-a", "'-a"),
        ("@a", "'@a"),
        (" =a", "' =a"),
        ("a;=b", "a;'=b"),
        ("a-b", "a-b"),
        ("a\x1b[2J\x9b\r=é", "a\\u001b[2J\\u009b\\u000d=é"),
    ],
)
def test_text_in_csv_cannot_be_a_formula_or_drive_a_terminal(tmp_path, name, written):
    with ScoreWriter(tmp_path / "s.csv") as scores, AlertWriter(tmp_path / "a.csv") as alerts:
        scores.write(some_scores(name))
        alerts.write([an_alert(name)])
    assert (rows(tmp_path / "s.csv")[0]["name"], rows(tmp_path / "a.csv")[0]["summary"]) == (written, written)
    assert rows(tmp_path / "s.csv")[0]["value"] == "-9"


def test_a_failed_run_leaves_the_earlier_file(tmp_path):
    (path := tmp_path / "s.csv").write_text("earlier")
    with pytest.raises(ZeroDivisionError), ScoreWriter(path) as writer:
        writer.write(1 / 0)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "earlier")


@pytest.mark.parametrize(("name", "words"), [("s.xlsx", "must end in"), ("no/s.csv", "No such"), ("dir.csv", "folder")])
def test_a_bad_path_fails_at_once(tmp_path, name, words):
    (tmp_path / "dir.csv").mkdir()
    with pytest.raises(TocsinError, match=words):
        ScoreWriter(tmp_path / name)


def test_an_output_replaces_no_input_and_no_other_output(tmp_path):
    (data := tmp_path / "data.csv").write_text("1\n")
    (link := tmp_path / "link.out").symlink_to(data)
    for outputs, inputs in (([data], [data]), ([None, link], [data]), ([data], [tmp_path])):
        with pytest.raises(TocsinError, match="also an input"):
            check_outputs(outputs, inputs)
    with pytest.raises(TocsinError, match="two outputs"):
        check_outputs([tmp_path / "s.csv"] * 2, [data])
