"""The answers of monitoring services."""

import json

import pytest

from detectors.errors import TocsinError

S, ISO = 1_798_761_600, ["2027-01-01T00:00:00Z", "2027-01-01T00:01:00+00:00"]
PAIRS = [[S, 1.5], [S + 60, 2]]
DATADOG = {"metric": "cpu", "scope": "host:a", "length": 2, "pointlist": [[1000.0 * s, value] for s, value in PAIRS]}
DATADOG_V2 = {"series": [{"group_tags": ["host:a"]}], "times": [S, S + 60], "values": [[1.5, 2]]}
CLOUDWATCH = {"Id": "m1", "Label": "cpu", "Timestamps": ISO[::-1], "Values": [2, 1.5], "StatusCode": "Complete"}
INFLUXDB = {"name": "cpu", "columns": ["time", "idle", "note"], "values": [[ISO[0], 1.5, "a"], [ISO[1], 2, "b"]]}
AZURE = {
    "metadatavalues": [{"name": {"value": "host"}, "value": "a"}],
    "data": [{"timeStamp": ISO[0], "average": 1.5}, {"timeStamp": ISO[1], "average": 2}],
}
GOOGLE = [
    {"interval": {"endTime": ISO[1]}, "value": {"int64Value": "2"}},
    {"interval": {"endTime": ISO[0]}, "value": {"doubleValue": 1.5}},
]
ZABBIX = [{"itemid": "7", "clock": str(s), "value": str(value), "ns": "5"} for s, value in PAIRS]
# The answer, and the series and channel that it holds.
ANSWERS = {
    "Datadog": (
        {"error": None, "series": [DATADOG], "group_by": ["host"], "values": [], "times": []},
        "cpu{host=a}",
        "value",
    ),
    "Datadog, one series": (DATADOG | {"scope": "*", "unit": [{"name": "percent"}, None]}, "cpu", "value"),
    "Datadog, a second query": ([DATADOG | {"query_index": 1}], "cpu{host=a, query=1}", "value"),
    "Datadog, v2": ({"data": {"type": "timeseries_response", "attributes": DATADOG_V2}}, "m{host=a}", "value"),
    "CloudWatch": ({"MetricDataResults": [CLOUDWATCH], "Messages": [{"Code": "x"}]}, "cpu{id=m1}", "value"),
    "Graphite": ([{"target": "cpu", "datapoints": [pair[::-1] for pair in PAIRS]}], "cpu", "value"),
    "OpenTSDB": ([{"metric": "cpu", "tags": {"host": "a"}, "dps": dict(PAIRS)}], "cpu{host=a}", "value"),
    "InfluxDB": ({"results": [{"statement_id": 0, "series": [INFLUXDB]}]}, "cpu", "idle"),
    "Azure": ({"cost": 1, "value": [{"name": {"value": "cpu"}, "timeseries": [AZURE]}]}, "cpu{host=a}", "average"),
    "Google": ({"timeSeries": [{"metric": {"type": "cpu"}, "points": GOOGLE}]}, "cpu", "value"),
    "Zabbix": ({"result": ZABBIX, "id": 1}, "m{itemid=7}", "value"),
}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("service", ANSWERS)
def test_an_answer_and_two_pages_of_it(cells_of, service, indent):
    answer, series, channel = ANSWERS[service]
    text, expected = json.dumps(answer, indent=indent), [(series, channel, 1000 * s, value) for s, value in PAIRS]
    assert cells_of(text) == expected
    assert service.split(",")[0] in cells_of.notes[0]
    assert cells_of(f"{text}\n{text}\n") == sorted(expected * 2)


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ({"MetricDataResults": [CLOUDWATCH, {"Id": "m2"}]}, "item 2: .* CloudWatch .* lacks 'Timestamps'"),
        ({"MetricDataResults": [CLOUDWATCH | {"Values": [1]}]}, "item 1: .* shorter"),
        ({"series": [DATADOG | {"pointlist": [[S, {}]]}]}, "item 1: .* got `object`"),
        ({"series": [], "from_date": S, "group_by": ["host"]}, "no rows of numbers"),
        ({"series": [{"length": 12, "samples": PAIRS * 6}]}, "lists under 'samples'"),
        ({"latitude": 52.5, "hourly": {"time": ISO * 6, "t": [1.5] * 12}}, "lists under 'hourly"),
    ],
)
def test_what_is_no_answer_is_not_read_as_a_table(cells_of, answer, words):
    with pytest.raises(TocsinError, match=words):
        cells_of(json.dumps(answer))


def test_a_list_of_rows_for_each_entity(cells_of):
    rows = [{"state": "1.5", "last_changed": ISO[0]}, {"state": "unavailable", "last_changed": ISO[1]}]
    found = cells_of(json.dumps([[rows[0] | {"entity_id": entity}, rows[1]] for entity in "ab"]))
    assert [cell[::3] for cell in found] == [(f"m{{entity_id={one}}}", value) for value in (1.5, None) for one in "ab"]


def test_a_first_record_without_a_name_does_not_make_a_table(cells_of):
    records = [{"name": "cpu", "labels": {"host": "a"}, "timestamp": S + row, "value": row} for row in range(3)]
    del records[0]["name"]
    text = "\n".join(map(json.dumps, records))
    with pytest.raises(TocsinError, match=r"line 1: .*`name`"):
        cells_of(text)
    assert [cell[::3] for cell in cells_of(text, skip_bad=True)] == [("cpu{host=a}", 1), ("cpu{host=a}", 2)]
