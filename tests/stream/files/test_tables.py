"""CSV as people and programs save it."""

from datetime import UTC, datetime

import pytest

from detectors.errors import TocsinError
from stream.files import sources


def ms(*parts):
    return round(datetime(*parts, tzinfo=UTC).timestamp() * 1000)


T = ms(2024, 3, 13, 15, 4, 5)
PLAIN = "time,flow,rpm\n2024-03-13 15:04:05,1.5,1480\n2024-03-13 15:04:06,-2.25,1490\n"
CELLS = [("m", "flow", T, 1.5), ("m", "rpm", T, 1480), ("m", "flow", T + 1000, -2.25), ("m", "rpm", T + 1000, 1490)]
EUROPEAN = PLAIN.replace(",", ";").replace(".", ",")
SAVINGS = {
    "plain": PLAIN,
    "byte-order mark and CRLF": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "no last newline": PLAIN.rstrip(),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", " | "),
    "aligned with spaces": PLAIN.replace(",", "   "),
    "spaces after commas": PLAIN.replace(",", ", "),
    "decimal commas": EUROPEAN,
    "grouped thousands": EUROPEAN.replace("1480", "1.480").replace("1490", "1 490"),
    "quoted thousands": PLAIN.replace("1480", '"1,480"'),
    "Excel's hint": "sep=;\n" + EUROPEAN,
    "titles": "Pump report\nExported,2024-04-01\n\n" + PLAIN,
    "padded titles": "Pump report,,\n,,\n" + PLAIN + ",,\n",
    "comments": "# by hand\n" + PLAIN.replace("1480\n", "1480\n# restarted\n\n"),
    "commented header": "# " + PLAIN,
    "row of units": PLAIN.replace("rpm\n", "rpm\nUTC,l/s,1/min\n"),
    "units in cells": PLAIN.replace("1.5", "1.5 °C").replace("2.25", "2.25 °C"),
    "accounts": PLAIN.replace("-2.25", "(2.25)"),
    "trailing commas": PLAIN.replace("0\n", "0,\n"),
    "joined files": PLAIN.replace("1480\n", "1480\ntime,flow,rpm\n"),
    "row of totals": PLAIN + "Total,-0.75,2970\n",
    "summary and footer": PLAIN + "\nAverage:,-0.4,1485\nMax,1.5,at noon\nEnd of report\n",
    "total under the row numbers": "#," + PLAIN.replace("\n2", "\n1,2") + "Grand total,,-0.75,2970\n",
    "date at midnight, and time apart": "date," + PLAIN.replace(" ", " 00:00:00,"),
    "units that spell a date": PLAIN.replace("rpm\n", "rpm\ndate,l/s,1\n"),
    "UTF-16": PLAIN.encode("utf-16"),
    "UTF-16 without a mark": PLAIN.encode("utf-16-le"),
    "newest first": "\n".join(PLAIN.splitlines()[index] for index in (0, 2, 1)),
    "index column": "\n".join(f"{index},{line}" for index, line in zip(["", 0, 1], PLAIN.splitlines(), strict=True)),
    "date and time apart": "date," + PLAIN.replace(" ", ","),
    "time under another name": PLAIN.replace("time", "when"),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_savings_of_one_table(cells_of, saving):
    assert cells_of(SAVINGS[saving]) == CELLS


@pytest.mark.parametrize(
    ("text", "options", "time_ms"),
    [
        ("1710342245", {}, T),
        ("1710342245.25", {}, T + 250),
        ("1710342245000000000", {}, T),
        ("2024-03-13T16:04:05.250999999+01:00", {"zone": "Asia/Tokyo"}, T + 250),
        ("2024-03-13 16:04:05", {"zone": "Europe/Oslo"}, T),
        ("2024-03-13 16:04:05 CET", {"zone": "Europe/Oslo"}, T),
        ("2024-03-13 15:04:05 +0000 UTC", {}, T),
        ("2024/03/13 15:04:05", {}, T),
        ("13/03/2024 15:04:05", {}, T),
        ("3/13/24 3:04:05 PM", {}, T),
        ("3/13/2024 12:04 AM", {}, ms(2024, 3, 13, 0, 4)),
        ("01.02.2024", {}, ms(2024, 2, 1)),
        ("01/02/2024", {"time_format": "mdy"}, ms(2024, 1, 2)),
        ("13-Mar-24 15:04:05", {"time_format": "dmy"}, T),
        ("March 13th, 2024 15:04:05", {}, T),
        ("Wed Mar 13 2024 16:04:05 GMT+0100 (CET)", {}, T),
        ("2024-03", {}, ms(2024, 3, 1)),
        ("20240313", {}, ms(2024, 3, 13)),
        ("20240313150405", {}, T),
        ("20240313T150405Z", {}, T),
        ("45364.6278356481", {"time_format": "excel"}, T),
        ("250", {"time_format": "ms"}, 250),
        ("073/2024", {"time_format": "%j/%Y"}, ms(2024, 3, 13)),
    ],
)
def test_spellings_of_time(cells_of, text, options, time_ms):
    assert cells_of(f'time,value\n"{text}",1\n', **options) == [("m", "value", time_ms, 1)]


@pytest.mark.parametrize("step", [1, -1])
def test_the_hour_that_comes_twice(cells_of, step):
    rows = [f"2024-10-27 {clock},{index}\n" for index, clock in enumerate(["01:30", *["02:00", "02:30"] * 2, "03:00"])]
    found = cells_of("time,value\n" + "".join(rows[::step]), zone="Europe/Oslo")
    assert [cell[2:] for cell in found] == [(ms(2024, 10, 26, 23, 30) + 1_800_000 * index, index) for index in range(6)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("time,v\n01/01/2024,1\n01/02/2024,2\n", ["line 3", "'01/02/2024'", "--time-format dmy or --time-format mdy"]),
        ("date,v\n45364,1\n45365,2\n", ["line 2", "'45364'", "--time-format excel"]),
        ("time;v\n1;12\n2;1.234\n", ["line 3", "'1.234'", "--decimal"]),
        ('time,v\n1,"1,234"\n', ["line 2", "'1,234'", "--decimal"]),
        ("time;v\n1;1,5\n2;2,5\n3;3.5\n", ["line 4", "'3.5'", "--decimal"]),
        ("v\n1,5\n2,5\n", ["line 2", "'1,5'", "--decimal"]),
        ("time,v\n1,980 ms\n2,1.2 s\n", ["line 3", "'1.2 s'"]),
        ('title\n\ntime,note,v\n1,"a\nb",1\n\n2,c,2\n3,c,Bad\n', ["line 8", "'Bad'", "'v'", "--missing"]),
        ("time,v\n2024-03-13 15:04 IST,1\n", ["line 2", "--zone"]),
        (PLAIN + "Tuesday,1,2\n", ["line 4", "'Tuesday'", "--skip-bad"]),
        (PLAIN + ",1,2\n", ["line 4", "not a time"]),
        (PLAIN + "2024-03-13 15:04:07,1,5,1500\n", ["line 4", "4 cells"]),
        (PLAIN.replace("flow", "流量　").encode("shift-jis"), ["not UTF-8", "--encoding"]),
        (PLAIN.encode("utf-32-le"), ["text throughout", "--encoding"]),
        ("", ["no rows of numbers"]),
        ("time,v\n", ["no rows of numbers"]),
        (",".join(["1.5"] * 1025), ["1024 channels", "--channels"]),
        ("a " * 30_000, ["20,000 columns"]),
    ],
    ids=range(18),
)
def test_doubt_stops_with_the_line_the_value_and_the_flag(cells_of, text, words):
    with pytest.raises(TocsinError) as failure:
        cells_of(text)
    assert [word for word in ["m.csv", *words] if word not in str(failure.value)] == []


@pytest.mark.parametrize(
    ("text", "options", "values"),
    [
        ("time;v\n1;1.234\n", {"decimal": ","}, [1234]),
        ("time;v\n1;1.234\n", {"decimal": "."}, [1.234]),
        ("v\n1,5\n2,5\n", {"decimal": ","}, [1.5, 2.5]),
        ("v\n1\nBad\n-999\nNA\n#N/A\n", {"missing": ("bad", "-999")}, [1, None, None, None, None]),
        ("time,v\n1,TRUE\n2,off\n", {}, [1, 0]),
        ("time,a,b\n1,1,2\n2,3\n", {}, [1, 2, 3, None]),
        ("time,v\n1,1\n2,x\n3,3,3\nend,4\n5,5\n", {"skip_bad": True}, [1, 5]),
        ("time,v\n1,7\n".encode("utf-16"), {"encoding": "utf-16"}, [7]),
        ("9,9\n1,2\n3,4\n", {"skip_lines": 1, "header": True, "channels": ("2",)}, [4]),
        ("0,1\n0.5,1.5\n", {}, [0.5, 1.5]),
    ],
)
def test_values(cells_of, text, options, values):
    assert [cell[3] for cell in cells_of(text, **options)] == values


def test_without_a_header_or_a_time(cells_of):
    assert cells_of("1.5,2\n3.5,4\n") == [
        ("m", f"c0{i % 2}", i // 2 * 60_000, v) for i, v in enumerate([1.5, 2, 3.5, 4])
    ]
    assert cells_of("1710342245,2\n") == cells_of("2024-03-13 15:04:05,2\n") == [("m", "value", T, 2)]
    assert [cell[::2] for cell in cells_of("k,v\na,1\nb,1\na,1\n")] == [
        ("m{k=a}", 0),
        ("m{k=b}", 0),
        ("m{k=a}", 60_000),
    ]


def test_roles(cells_of):
    text = "timestamp,host,ip,sensor_id,temp,temp,spare,label,split\n1,a,192.168.100.200,7,1,2,,0,train\n"
    series = "m{host=a, ip=192.168.100.200, sensor_id=7}"
    assert cells_of(text) == [(series, "temp", 1000, 1), (series, "temp #2", 1000, 2)]
    assert cells_of.notes[0].endswith(
        "time: timestamp; channels: temp, temp #2; labels: host, ip, sensor_id; not scored: label, split; empty: spare"
    )


def test_flags_overrule_the_roles(cells_of):
    text = "at,metric,field,rack,note,v,w\n5,pump,flow,7,x,1,2\n"
    flags = {"time_column": "at", "name_column": "metric", "channel_column": "field", "labels": ("rack",)}
    assert cells_of(text, ignore=("w",), **flags) == [("pump{rack=7}", "flow", 5000, 1)]
    assert cells_of(text, name="p", labels=("none",), channels=("v,w",)) == [("p", "v", 0, 1), ("p", "w", 0, 2)]
    with pytest.raises(TocsinError, match="no column 'x' for --time-column; the columns are at, metric"):
        cells_of(text, time_column="x")


def test_remarks_do_not_split_a_series_but_numbered_machines_do(cells_of):
    remarks = "".join(f"{row},{row}.5,{'checked' if row == 3 else ''},job-{row}\n" for row in range(40))
    assert {cell[0] for cell in cells_of("time,v,remark,job\n" + remarks)} == {"m"}
    machines = "".join(f"{row // 2},{row},{row % 2}\n" for row in range(40))
    assert {cell[:2] for cell in cells_of("time,v,unit\n" + machines)} == {("m{unit=0}", "v"), ("m{unit=1}", "v")}


INFLUX = """\
#group,false,false,true,true,false,false,true,true,true
#datatype,string,long,dateTime:RFC3339,dateTime:RFC3339,dateTime:RFC3339,double,string,string,string
#default,_result,,,,,,,,
,result,table,_start,_stop,_time,_value,_field,_measurement,rack
,,0,2024-01-01T00:00:00Z,2025-01-01T00:00:00Z,2024-03-13T15:04:05.000000001Z,1.5,flow,pump,7
,,1,2024-01-01T00:00:00Z,2025-01-01T00:00:00Z,2024-03-13T15:04:05Z,"a,
b",mode,pump,7

#group,false,false,false,true,true,false
,result,table,_time,_measurement,rack,rpm
,,2,2024-03-13T15:04:06Z,fan,8,900
"""


@pytest.mark.parametrize("block", [1 << 20, 230, 430, 470])
def test_an_influxdb_export(cells_of, monkeypatch, block):
    monkeypatch.setattr(sources, "BLOCK_CHARACTERS", block)
    assert cells_of(INFLUX) == [("pump{rack=7}", "flow", T, 1.5), ("fan{rack=8}", "rpm", T + 1000, 900)]


def test_later_blocks(cells_of, monkeypatch):
    monkeypatch.setattr(sources, "BLOCK_CHARACTERS", 64)
    text = "time,k,v,late\n" + "".join(f'{row},"a\nb",{row},{row if row == 90 else ""}\n' for row in range(100))
    found = [cell[1:] for cell in cells_of(text) if cell[3] is not None]
    assert found == sorted([("v", row * 1000, row) for row in range(100)] + [("late", 90_000, 90)], key=lambda c: c[1])
    with pytest.raises(TocsinError, match="line 202: 'x'"):
        cells_of(text + "100,a,x,\n")
