import json

import numpy as np
import pytest
from typer.testing import CliRunner

from detectors.errors import TocsinError
from tocsin.cli import app


def write(path, spikes, labels, test_from=1000):
    values = np.random.default_rng(0).normal(size=3000)
    values[spikes] += 50
    rows = [
        f"{1_700_000_000 + 60 * row},{value},{int(row in labels)},{'test' if row >= test_from else 'train'}"
        for row, value in enumerate(values)
    ]
    path.write_text("\n".join(["timestamp,value,label,split", *rows]))
    return str(path)


def evaluate(*words):
    result = CliRunner().invoke(app, ["evaluate", *words], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def file(tmp_path):
    """Among the test rows: an incident that shows two minutes late, one that never shows, and an unlabelled spike."""
    return write(tmp_path / "pump.csv", [500, 1502, 1503, 1504, 2500], {500, *range(1500, 1505), 2000})


def test_only_test_rows_count_and_baselines_stand_beside_the_detector(file):
    report = json.loads(evaluate(file, "--json"))
    assert (report["models"], report["series"], report["rows"]) == (["cs-lstm@shipped"], 1, 2000)
    for measures in (report["detector"], report["last_step"]):
        assert (measures["incidents"], measures["caught"], measures["false_alerts"]) == (2, 1, 1)
        assert measures["median_delay_s"] == 120
        assert measures["false_alerts_per_series_week"] == pytest.approx(10_080 / 1999)
    assert (report["random"]["caught"], report["random"]["false_alerts"]) == (0, 2)
    assert report["detector"]["vus_pr_by_series"]["pump"] > report["random"]["vus_pr"]


def test_the_table_has_every_measure_and_rules_apply(file, tmp_path):
    (tmp_path / "rules.toml").write_text('[[rule]]\ndirection = "down"\nmin_deviation = 100')
    rows = {line[:28].strip(): line[28:].split() for line in evaluate(file).splitlines()[3:12]}
    assert rows["alert F1"] == ["0.500", "0.500", "0.000"]
    assert rows["median delay, seconds"] == ["120", "120", "-"]
    assert all(len(figures) == 3 for figures in rows.values())
    assert json.loads(evaluate(file, "--json", "--config", str(tmp_path / "rules.toml")))["detector"]["caught"] == 0


def test_a_file_without_incidents_gives_its_false_alerts_only(tmp_path):
    measures = json.loads(evaluate(write(tmp_path / "calm.csv", [2000], set()), "--json"))["detector"]
    assert (measures["false_alerts"], measures["vus_pr"], measures["nab_score"]) == (1, None, None)


def test_input_that_cannot_be_evaluated_is_named(tmp_path):
    (tmp_path / "bare.csv").write_text("timestamp,value\n1700000000,1\n")
    for file, cause in [
        (str(tmp_path / "bare.csv"), "no column is named like `label`"),
        (write(tmp_path / "train.csv", [], set(), test_from=3000), "labelled test rows"),
        ("-", "is a pipe"),
    ]:
        with pytest.raises(TocsinError, match=cause):
            evaluate(file)
