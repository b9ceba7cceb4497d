import json
import subprocess
import sys

import numpy as np
import pyarrow.parquet
import pytest

from tests.support.scoring import noise, score, series


def tocsin(folder, *words):
    return subprocess.run([sys.executable, "-m", "tocsin", *words], cwd=folder, capture_output=True, text=True)


@pytest.fixture
def pump(tmp_path):
    flow = np.round(41.5 + 0.8 * noise(600), 1)
    flow[400] = 12.1
    history = series({"flow": flow}, "pump")
    rows = (
        f"{time_ms // 1000},{value},{int(value == 12.1)}" for time_ms, value in zip(history.time_ms, flow, strict=True)
    )
    (tmp_path / "pump.csv").write_text("\n".join(["time,flow,label", *rows]))
    return history


def test_replay_prints_and_writes_what_the_engine_finds(tmp_path, pump):
    done = tocsin(tmp_path, "replay", "pump.csv", "--scores", "scores.parquet", "--alerts", "alerts.jsonl")
    assert "pump flow is 12.1, expected 39 to 44" in done.stdout
    scores = pyarrow.parquet.read_table(tmp_path / "scores.parquet")
    np.testing.assert_allclose(scores["score"], score(pump).score, atol=1e-4)
    alerts = list(map(json.loads, (tmp_path / "alerts.jsonl").read_text().splitlines()))
    assert [(alert["state"], alert["started_at"]) for alert in alerts] == [
        (state, pump.time_ms[400]) for state in ("firing", "resolved")
    ]


def test_a_trained_model_and_rules_apply_in_replay(tmp_path, pump):
    assert "on 600 samples" in tocsin(tmp_path, "train", "pump.csv", "--out", "mine", "--steps", "5").stdout
    (tmp_path / "up.toml").write_text('[[rule]]\ndirection = "up"')
    assert (
        "by mine (24 during warm-up). Alerts: 0."
        in tocsin(tmp_path, "replay", "pump.csv", "--model", "mine", "--config", "up.toml").stdout
    )


def test_a_rule_that_matches_nothing_is_pointed_out(tmp_path, pump):
    (tmp_path / "tocsin.toml").write_text('[[rule]]\nname = "pump"\n[[rule]]\nname = "pump_*"')
    notes = tocsin(tmp_path, "replay", "pump.csv").stderr
    assert "Rule #2 matches no series here, such as pump." in notes
    assert "Rule #1" not in notes


def test_what_is_left_out_for_its_name_is_pointed_out(tmp_path):
    (tmp_path / "box.csv").write_text("time,load,uptime\n" + "".join(f"{1e9 + 60 * n},1,{n}.5\n" for n in range(9)))
    assert "uptime is not scored: by its name" in tocsin(tmp_path, "replay", "box.csv").stderr


def test_a_counter_is_pointed_out_until_a_rule_speaks_of_it(tmp_path):
    (tmp_path / "net.csv").write_text("time,bytes\n" + "".join(f"{1e9 + 60 * row},{row**1.5}\n" for row in range(99)))
    assert "net bytes keeps rising like a counter. " in tocsin(tmp_path, "replay", "net.csv").stderr
    (tmp_path / "tocsin.toml").write_text("[[rule]]\ncounter = false")
    assert tocsin(tmp_path, "replay", "net.csv").stderr == "net.csv: time: time; channels: bytes\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["replay", "absent.csv"], "absent.csv"),
        (["replay", "pump.csv", "--detector", "rcf"], "choose from cs-lstm"),
        (["replay", "pump.csv", "--model", "nowhere"], "nowhere is not a model"),
        (["train", "pump.csv", "--out", "pump.csv/model"], "not a writable folder"),
        (["train", "pump.csv", "--out", "m", "--set", "widht=3"], "widht"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(tmp_path, pump, words, message):
    done = tocsin(tmp_path, *words)
    assert done.returncode == 1
    assert message in done.stderr
    assert len(done.stderr.splitlines()) == 1


def test_help_imports_nothing_heavy():
    code = "import sys, tocsin.cli; print([*{'torch', 'numba', 'faust', 'pyarrow'} & set(sys.modules)])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
