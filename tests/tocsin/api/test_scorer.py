import json
import zipfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import tocsin
from detectors.registry import shipped_model
from tests.support.scoring import noise
from tocsin.api import saving

RULES = [
    {"channel": "load", "limit": {"above": 500, "for": "3m"}},
    {"labels": {"host": "h2"}, "maintenance": [{"at": "04:00", "duration": "90s", "zone": "Europe/Oslo"}]},
    {"labels": {"host": "h3"}, "maintenance": [{"start": "2026-01-05T05:00:00+01:00", "end": "2026-01-05T04:30:00Z"}]},
    {"severity": "critical", "accept_after": "never"},
    {"fire_after": 0.5},
]


def in_chunks(data, cuts, **arguments):
    """Saved and loaded after each."""
    scorer, results = tocsin.Scorer(**arguments), []
    for start, end in pairwise([0, *cuts, len(data)]):
        results.append(scorer.score(data[start:end]))
        scorer.save("saved")
        scorer = tocsin.Scorer.load("saved")
    return [*results, scorer.finish()]


def joined(results, table):
    return pa.concat_tables(getattr(result, table) for result in results).to_pandas()


def assert_alike(results, whole):
    for table, order in (("scores", ["labels", "timestamp"]), ("alerts", ["id", "state"]), ("incidents", [])):
        ours, theirs = (joined(some, table).sort_values(order, ignore_index=True) for some in (results, [whole]))
        for rows in (ours, theirs) if table == "alerts" else ():
            rows["channels"] = rows["channels"].map(json.loads)
        pd.testing.assert_frame_equal(ours, theirs, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_chunks_and_restarts_change_nothing(fleet, seed):
    during_a_fault = 210 * 6 + seed
    cuts = sorted([*np.random.default_rng(seed).integers(30, len(fleet), 5), during_a_fault, during_a_fault])
    results, whole = in_chunks(fleet, cuts, rule=RULES), tocsin.score(fleet, rule=RULES)
    assert_alike(results, whole)
    assert set(whole.alerts["kind"].to_pylist()) == {"anomaly", "limit"}
    assert joined(results[: cuts.index(during_a_fault) + 1], "incidents").state[0] == "firing"


def test_rows_without_times_go_on_counting():
    values = 50 + noise(100)
    assert_alike(in_chunks(values, [1, 2, 40]), tocsin.score(values))


def test_how_the_table_is_read_is_remembered():
    times = pd.date_range("2026-10-24 23:00", periods=8, freq="30min", tz="UTC").tz_convert("Europe/Oslo")
    table = {"time": times.strftime("%d/%m/%Y %H:%M"), "flow": ["1,5", *["1,234"] * 7], "Quality": ["Good", "Bad"] * 4}
    results = in_chunks(pd.DataFrame(table), [4, 5], zone="Europe/Oslo")
    assert joined(results, "scores").timestamp.tolist() == [time.timestamp() * 1000 for time in times]
    assert_alike(results, tocsin.score(table, zone="Europe/Oslo"))


def test_a_bad_chunk_changes_nothing_and_a_late_one_is_told(fleet):
    scorer = tocsin.Scorer()
    with pytest.raises(tocsin.TocsinError, match="row 2"):
        scorer.score({"time": ["2026-01-05", "soon"], "host": [1.5, 2.5]})
    assert_alike([scorer.score(fleet), scorer.finish()], tocsin.score(fleet))
    assert scorer.score(fleet[:6]).notes[0].startswith("6 rejected (late); the first: table{host=h0} at 2026-01-05")


def test_tables_of_other_names_have_roles_of_their_own(fleet):
    scorer = tocsin.Scorer()
    scorer.score(fleet[:60])
    assert scorer.score([4.0, 5.0], name="disk").scores["name"].to_pylist() == ["disk", "disk"]


def test_one_wrong_clock_does_not_keep_incidents_away(fleet):
    scorer, stray = tocsin.Scorer(), fleet[:1].assign(time=pd.Timestamp("2031-01-01"), host="stray")
    scorer.score(pd.concat([fleet[:600], stray]))
    assert scorer.score(fleet[600:]).incidents["state"].to_pylist().count("firing") == 2


def test_the_file_holds_the_model_and_its_own_settings_but_no_secret(monkeypatch):
    shipped_model("cs-lstm").save(Path("mine"))
    Path("tocsin.toml").write_text('slack_url = "https://example.com/hush"\n[[rule]]\nlimit = { above = 1 }')
    tocsin.Scorer(model="mine").save("saved")
    with zipfile.ZipFile("saved") as archive:
        assert not any(b"hush" in archive.read(name) for name in archive.namelist())
    Path("mine").rename("gone")
    Path("tocsin.toml").write_text("[[rule]]\nignore = true")
    monkeypatch.setenv("TOCSIN_MAX_SERIES", "1")
    table = {"host": ["a", "b"], "value": [5, 5]}
    result = tocsin.Scorer.load("saved").score(table)
    assert (result.scores["model"].to_pylist(), result.alerts.num_rows) == (["mine", "mine"], 2)
    assert tocsin.Scorer.load("saved", rule=[]).score(table).alerts.num_rows == 0


def test_a_pack_outlasts_a_restart():
    results = in_chunks(120.0 * np.arange(6), [1], name="node_vmstat_pgmajfault", packs=["node_exporter"])
    assert joined(results, "scores").value.tolist()[1:] == [2] * 5


def test_a_damaged_file_is_refused_or_whole():
    scorer, rng = tocsin.Scorer(), np.random.default_rng(0)
    scorer.score(noise(50))
    scorer.save("saved")
    content, expected, causes = Path("saved").read_bytes(), scorer.score([0.5]).scores, []
    for at in rng.integers(0, len(content), 30):
        for damaged in (content[:at], content[:at] + bytes([content[at] ^ 16]) + content[at + 1 :]):
            Path("damaged").write_bytes(damaged)
            try:
                assert tocsin.Scorer.load("damaged").score([0.5]).scores == expected
            except tocsin.TocsinError as error:
                causes.append(str(error))
    assert causes.count("damaged is not a saved scorer, or is damaged") > 40


def test_other_files_are_refused(monkeypatch):
    np.savez("pickled", **{"tocsin.scorer": np.array([print], object)})
    with monkeypatch.context() as patch:
        patch.setattr(saving, "FORMAT_VERSION", 2)
        tocsin.Scorer().save("newer")
    for path, cause in (("pickled.npz", "not a saved scorer"), ("newer", "has format 2"), ("absent", "No such file")):
        with pytest.raises(tocsin.TocsinError, match=cause):
            tocsin.Scorer.load(path)
    with pytest.raises(tocsin.TocsinError, match="cannot write"):
        tocsin.Scorer().save("absent/saved")
