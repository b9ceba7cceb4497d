"""Tables as loggers, meters and historians export them."""

import os
import random
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from detectors.errors import TocsinError
from stream.files import sources
from tests.stream.files.test_reader import npy

START = datetime(2026, 3, 2, tzinfo=UTC)
T, HOUR = int(START.timestamp() * 1000), 3_600_000


def table(header, *columns):
    return header + "\n" + "".join(",".join(map(str, row)) + "\n" for row in zip(*columns, strict=False))


def said(cells_of):
    return "\n".join(cells_of.notes)


def series(found):
    return sorted({cell[0] for cell in found})


ROWS = range(60)
MINUTES = [60 * row for row in ROWS]
IRREGULAR = sorted(random.Random(0).sample(range(10_000), 60))
NOW_AND_THEN = ["x" if row % 13 == 5 else "y" for row in ROWS]


@pytest.mark.parametrize(
    ("name", "times", "words", "count"),
    [
        ("Kennung", MINUTES, NOW_AND_THEN, 1),
        ("Kennung", MINUTES[::-1], NOW_AND_THEN, 1),
        ("Quality", IRREGULAR, NOW_AND_THEN, 1),
        ("Read Type", MINUTES, "A" * 50 + "E" * 10, 1),
        ("q", IRREGULAR, ["Good"] * 59 + ["UncertainLastUsable"], 1),
        ("Kennung", IRREGULAR, NOW_AND_THEN, 2),
        ("host", MINUTES, NOW_AND_THEN, 2),
        ("Kennung", MINUTES, "x" * 30 + "y" * 30, 2),  # one after the other
        ("Kennung", MINUTES, "xy" * 30, 2),  # in turn
        ("Kennung", MINUTES[:55] + [30 + 600 * row for row in range(5)], "x" * 55 + "y" * 5, 2),  # off the beat
        ("status", MINUTES[:30] * 2, "x" * 30 + "y" * 30, 2),  # at the same times
        ("status", MINUTES[:57] + MINUTES[10:40:10], "x" * 57 + "y" * 3, 2),
    ],
)
def test_a_status_does_not_split_a_series_but_a_label_does(cells_of, name, times, words, count):
    text = table(f"time,{name},v", times, words, ROWS)
    assert len(series(found := cells_of(text))) == count
    assert (len(found), f"statuses, not labels: {name}" in said(cells_of)) == (60, count == 1)
    assert len(series(cells_of(text, labels=(name,)))) == 2


def test_a_row_of_totals_does_not_turn_a_status_into_a_label(cells_of):
    text = table("time,mode,v", range(0, 3600, 60), ["run"] * 30 + ["fault"] * 4 + ["run"] * 26, ROWS)
    assert len(series(cells_of(text + "Total,,1770\n"))) == 1


@pytest.mark.parametrize("seed", range(12))
def test_statuses_among_labels_whatever_their_names_and_the_order(cells_of, seed):
    rng, offset_s = random.Random(seed), 7 * (seed % 2)
    rows = []
    for minute in range(150):
        for index in range(4):
            grade = rng.choices("AES", (12, 1, 1))[0]
            rows.append((600 * minute + index * offset_s, grade, f"r{index}", grade.lower(), f"g{index // 2}", 1.5))
    if seed % 3:
        rng.shuffle(rows)
    found = cells_of(table("time,a,b,c,d,v", *zip(*rows, strict=True)))
    assert series(found) == [f"m{{b=r{index}, d=g{index // 2}}}" for index in range(4)]


@pytest.mark.parametrize(
    "heading",
    [
        '"TOA5","weir","CR300","44"\n"TIMESTAMP","RECORD","Level"\n"TS","RN","furlongs"\n"","","Avg"',
        "Site,Weir,North\nwhen,No.,Level\ndd.mm.yyyy hh:mm,-,mbar",
        "Logger 7,,\nDate Time,Scan,Level\n,,°C",
    ],
)
def test_a_logger_s_heading_and_record_numbers(cells_of, heading):
    text = table(heading, ["2026-03-02 00:00", "2026-03-02 01:00"], [52, 53], [1.5, 2.5])
    assert cells_of(text) == [("m", "Level", T, 1.5), ("m", "Level", T + HOUR, 2.5)]
    assert f"passed over {heading.count(chr(10))} lines of titles or units" in said(cells_of)
    assert len(cells_of(text + text.replace("03-02", "03-03"))) == 4


@pytest.mark.parametrize(
    "text",
    [
        "Name,J Doe\nAccount,123\nSince,2020-01-01\n\nUNIT,DATE,v\n,2026-03-02,1.5\n,2026-03-03,2.5\n",
        "Name,J Doe\nAccount,123\n\nUNIT,time,v\n,1772409600,1.5\n,1772496000,2.5\n",
        ";SN 21\n;21\nStamp;v\ndd.MM.yyyy;kW\n02.03.2026;1,5\n03.03.2026;2,5\n",
        "# retrieved 2026\n" * 150
        + "site\tdatetime\tv\n5s\t20d\t14n\n"
        + "\t2026-03-02 00:00\t1.5\n\t2026-03-03 00:00\t2.5\n",
        "Id,m1\nStatusCode,Complete\nLabel,v\n2026/03/02 00:00:00,1.5\n2026/03/03 00:00:00,2.5\n",
        "TIMESTAMP_START,TIMESTAMP_END,v\n202603020000,202603030000,1.5\n202603030000,202603040000,2.5\n",
    ],
    ids=["a utility", "epoch times", "an inverter", "a river gauge", "CloudWatch's console", "a flux tower"],
)
def test_headings(cells_of, text):
    assert cells_of(text) == [("m", "v", T, 1.5), ("m", "v", T + 24 * HOUR, 2.5)]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("No,year,month,day,hour,v", "{n}.0,2026,3,{day},{hour},{v}"),
        ("#YY  MM DD hh mm v\n#yr  mo dy hr mn m/s", "2026 03 {day:02} {hour:02} 00 {v}"),
        ("Day,Month,Year,Hour,v", "{day}.0,3.0,2026.0,{hour}.0,{v}"),
        ("MTU,v", "{day}.03.2026 {hour}:00 - {day}.03.2026 {hour}:59,{v}"),
        ("Date,Interval,v", "2026-03-{day:02},{hour:02}:00 \u2013 {hour:02}:59,{v}"),
        ("Date Time,Date Time(RAW),v", "2026-03-{day:02} {hour}:00,46083.{n:03},{v}"),
        ("Freezer 2,Time,v", "{n},2026-03-{day:02} {hour}:00,{v}"),
    ],
)
def test_times_in_parts_as_intervals_and_beside_bookkeeping(cells_of, header, row):
    rows = [row.format(n=at + 1, day=2 + at // 24, hour=at % 24, v=at % 7) for at in ROWS]
    assert cells_of(table(header, rows)) == [("m", "v", T + at * HOUR, at % 7) for at in ROWS]


@pytest.mark.parametrize("comma", [",", ", "])
def test_the_number_of_a_site_is_a_label_and_a_logger_s_events_are_none(cells_of, comma):
    rows = [f"{minute},01646500,1.5," for minute in MINUTES] + ["3601,01646500,,Logged"]
    found = cells_of(table("time,site_no,v,Host Connected", rows).replace(",", comma))
    assert {cell[:2] for cell in found} == {("m{site_no=01646500}", "v")}


def test_a_column_of_zones_dates_its_rows_and_splits_nothing(cells_of):
    text = "time,tz_cd,v\n2026-03-02 01:00,CDT,1\n2026-03-02 01:00,CST,2\n"
    assert cells_of(text) == [("m", "v", T + 6 * HOUR, 1), ("m", "v", T + 7 * HOUR, 2)]
    assert cells_of(text, zone="UTC")[0][2] == cells_of(text.replace("time", "time_utc"))[0][2] == T + HOUR
    assert cells_of(text.replace("CDT", "EST"))[0][2:] == (T + HOUR, 2)
    assert "the zone 'CST' is unclear" in said(cells_of)


def test_numbers_that_only_look_like_bookkeeping_are_scored(cells_of):
    found = cells_of(table("time,v,sample,air_quality,v_qc", MINUTES, ROWS, IRREGULAR, ROWS, [0] * 60))
    assert {cell[1] for cell in found} == {"v", "sample", "air_quality"}


def test_machines_that_report_together_are_no_record_numbers(cells_of):
    assert (
        len(series(cells_of(table("time,No.,v", [0] * 1500 + [60] * 1500, [*range(1500)] * 2, [1.5] * 3000)))) == 1500
    )


def test_a_padded_title_above_a_column_of_labels(cells_of):
    assert cells_of("Report,,\nroom,v,when\na,1,2026-03-02\n") == [("m{room=a}", "v", T, 1)]


@pytest.mark.parametrize(
    ("values", "missing_count"),
    [
        ([5, -9999, 6], 1),
        ([-20, "-999.90", 30, -9999], 2),
        ([-9999, -9999], 2),
        ([5, "9.9E+37", 6], 1),
        ([5, 9999, 6, 9999, 9999], 3),
        ([5, 9999, 9999, 9999, 6], 0),
        ([5000, 9999, 6, 9999, 9999], 0),
        ([-800, -999, 400], 0),
        ([-40, -99, -45], 0),
    ],
)
def test_marks_for_no_reading(cells_of, values, missing_count):
    text = table("time,v", ROWS, values)
    assert [cell[3] for cell in cells_of(text)].count(None) == missing_count
    assert ("mark for no reading" in said(cells_of)) == (missing_count > 0)
    assert [cell[3] for cell in cells_of(text, missing=("none",))] == list(map(float, values))


def test_marks_are_judged_by_series_and_found_in_float32(cells_of):
    found = cells_of(table("time,k,v", [1, 1, 2, 2], "abab", [5, -2000, -999, -999]))
    assert [cell[3] for cell in found] == [5, -2000, None, -999]
    assert [cell[3] for cell in cells_of(npy(np.float32([1, -999.9])))] == [1, None]


def test_a_home_s_history(cells_of):
    entities = ["sensor.attic"] * 5 + ["climate.hall"] * 2 + ["switch.fan"]
    states = [1, "unavailable", 2, "unknown", "unavailable", "heat", "off", "on"]
    found = cells_of(table("entity_id,state,time", entities, states, ROWS))
    assert [cell[3] for cell in found] == [1, None, 2, None, None, 1]
    assert "passed over 2 values of text" in said(cells_of)
    assert "taken as missing: 2 'unavailable', 1 'unknown'" in said(cells_of)


def test_what_is_passed_over_is_counted(cells_of):
    text = "time,v\n1,1\n# restart\n2,\n3,x\n4,4\n5,5\n6,6\nTotal,16\nThe end\n"
    assert len(cells_of(text, skip_bad=True)) == 5
    assert cells_of.notes[-2].endswith(
        "passed over 1 line of comment, 1 row of totals, 1 line of a footer, 1 item that could not be read"
    )
    assert cells_of.notes[-1].endswith("taken as missing: 1 empty")
    cells_of('m v=1,s="a",t="b" 1\n', "m.lp")
    assert cells_of.notes[-1].endswith("passed over 2 values of text")


def test_rows_of_sums_and_averages(cells_of):
    assert len(cells_of("time,v\n1,1\n2,3\n3,2\n4,2\nSums (of 4 values),8\nAverages (of 4 values),2\n")) == 4


def test_a_series_named_total_is_no_row_of_totals(cells_of):
    with pytest.raises(TocsinError, match=r"line 4: 'x' .* not a time"):
        cells_of("time,k,v\n1,total,1\n2,total,1\nx,total,1\n")


@pytest.mark.parametrize("pattern", ["%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%m/%d/%y %H:%M", "%d-%m-%y %H:%M"])
@pytest.mark.parametrize("seed", range(3))
def test_spacing_settles_the_order_of_day_and_month(cells_of, pattern, seed):
    rng = random.Random(seed)
    minutes = sorted(rng.sample(range(0, 4000, 10), 400 if seed else 200), reverse=seed == 2)
    found = cells_of(table("when,v", [f"{START + timedelta(minutes=one):{pattern}}" for one in minutes], minutes))
    assert [cell[2:] for cell in found] == [(T + 60_000 * one, one) for one in sorted(minutes)]


def test_months_over_a_new_year_settle_it_too(cells_of):
    dates = [f"01/{month:02}/{year}" for year in (2025, 2026) for month in range(1, 13)]
    assert cells_of(table("when,v", dates, ROWS))[14][2] == T - 24 * HOUR


@pytest.mark.parametrize(
    "dates",
    [
        [f"02/03/2026 {hour}:00" for hour in range(24)],
        [f"{day:02}/03/2026" for day in range(1, 13)],
        [f"{day:02}/03/2026 {hour}:00" for day in (2, 3, 4) for hour in range(9, 17)],
        ["01/02/2026", "05/03/2026", "07/11/2026", "08/12/2026", "12/12/2026"],
    ],
    ids=["one day", "days or months", "working hours", "irregular"],
)
def test_spacing_that_settles_nothing(cells_of, dates):
    with pytest.raises(TocsinError, match="order of day and month"):
        cells_of(table("when,v", dates, ROWS))


@pytest.mark.parametrize(
    ("heading", "hours_behind"),
    [
        ('"(PDH-CSV 4.0) (India Standard Time)(-330)",v', -5.5),
        ('"Date Time, GMT-07:00",v', 7),
        ("Time (Europe/Oslo),v", -1),
        ("Date-Time (EST),v", 5),
        ("time,v\nUTC+1,m", -1),
        ("# Time zone: America/Chicago\ntime,v", 6),
        ("# Time zone: America/Chicago\ntime_utc,v", 0),
        ("latitude,utc_offset_seconds,timezone\n52.5,3600,Europe/Berlin\n\ntime,v", -1),
        ("Exported at 12:00 EST\ntime,v", 0),
    ],
)
def test_a_zone_in_the_header(cells_of, heading, hours_behind):
    text = f"{heading}\n2026-03-02 00:00,1\n"
    assert cells_of(text) == [("m", "v", T + hours_behind * HOUR, 1)]
    assert cells_of(text, zone="UTC") == cells_of(text.replace("00:00,", "00:00Z,")) == [("m", "v", T, 1)]


def test_an_unclear_zone_is_pointed_out_and_perfmon_puts_the_month_first(cells_of):
    assert cells_of("Time (CST),v\n2026-03-02 00:00,1\n")[0][2] == T
    assert "is unclear, so times are taken as UTC" in said(cells_of)
    assert cells_of('"(PDH-CSV 4.0) (UTC)(0)","v"\n"03/02/2026 00:00:00.000","1"\n')[0][2] == T


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize("name", ["°C", "Kühlwasser °C", "µg/m³ €", "温度", "Ток"])
def test_encodings(cells_of, monkeypatch, name, rows):
    text = table(f"time,{name},site", range(rows), ROWS, [name] * rows)
    for encoding, title in {"utf-8": None, "utf-16": "UTF-16", "cp1252": "cp1252"}.items():
        if (content := text.encode(encoding, "replace")).decode(encoding) != text:
            continue
        for block in range(100, 112, 2):  # so that it ends within a character
            monkeypatch.setattr(sources, "BLOCK_CHARACTERS", block)
            cells_of.notes.clear()
            assert {cell[:2] for cell in cells_of(content)} == {(f"m{{site={name}}}", name)}
            assert f"read as {title} text" in said(cells_of) if title else "read as" not in said(cells_of)


def test_accents_under_an_ascii_locale(tmp_path):
    values = [100 if row == 250 else row % 3 for row in range(300)]
    (path := tmp_path / "débit.csv").write_text(table("time,é", range(0, 18_000, 60), values), "utf-8")
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": ""}
    done = subprocess.run(
        [sys.executable, "-m", "tocsin", "replay", path], env=os.environ | locale, capture_output=True
    )
    assert (done.returncode, rb"d\xe9bit" in done.stdout) == (0, True), done.stderr
