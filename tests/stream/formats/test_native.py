import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from stream.formats.inputs import Input
from tests.stream.cells import RECORD_MS, cells, decode
from tests.stream.formats.producers import as_json, rfc3339

T = 1_798_761_600_000


def time_of(timestamp, pack=as_json, **settings):
    return decode(pack({"name": "a", "value": 1, "timestamp": timestamp}), **settings).samples.time_ms.tolist()


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.integers(10**11, 4 * 10**12))
def test_every_spelling_of_a_time_is_the_same_millisecond(ms):
    spellings = [ms / 1000, ms, ms * 1000 + 999, ms * 10**6, ms * 10**6 + 990_000, str(ms), rfc3339(ms)]
    records = [as_json({"name": "a", "value": 1, "timestamp": one}) for one in spellings]
    assert decode(*records).samples.time_ms.tolist() == [ms] * len(spellings)
    assert time_of(rfc3339(ms)) == time_of(msgpack.Timestamp.from_unix_nano(ms * 10**6), msgpack.packb) == [ms]


@pytest.mark.parametrize("pack", [as_json, msgpack.packb])
@pytest.mark.parametrize(
    ("timestamp", "settings", "time_ms"),
    [
        (None, {}, RECORD_MS),
        ("2027-01-01T01:00:00.999999+01:00", {}, T + 999),
        ("2027-01-01t00:00:00z", {}, T),
        ("2027-01-01 00:00:00", {}, T),
        ("2027-01-01 01:00:00", {"zone": "Europe/Oslo"}, T),
        (179_876_160_000, {"time_unit": "10ms"}, T),
    ],
)
def test_times(pack, timestamp, settings, time_ms):
    assert time_of(timestamp, pack, **settings) == [time_ms]


@pytest.mark.parametrize(
    ("sample", "cause", "words"),
    [
        ({"value": 1}, "malformed", "`name`"),
        ({"name": "", "value": 1}, "malformed", "no name"),
        ({"name": "a"}, "malformed", "no numeric value"),
        ({"name": "a", "value": "high"}, "malformed", "no numeric value"),
        ({"name": "a", "value": [1]}, "malformed", "$.value"),
        ({"name": "a", "value": 1, "labels": ["x"]}, "malformed", "labels must be"),
        ({"name": "a", "value": 1, "tags": {"host": "x"}}, "malformed", "calls `labels`"),
        ({"name": "a", "value": 1, "time": 5}, "malformed", "calls `timestamp`"),
        ({"name": "a", "value": 1, "timestamp": "noon"}, "malformed", "RFC"),
        ({"name": "a", "value": 1, "timestamp": 1e30}, "malformed", "years 1 to 9999"),
        ({"name": "a", "value": 1, "labels": dict.fromkeys(map(str, range(129)), "x")}, "limit", "128 labels"),
        ({"name": "a", "values": dict.fromkeys(map(str, range(1025)), 1)}, "limit", "1024 channels"),
        ({"name": "a", "values": {"x" * 513: 1}}, "limit", "channel's name"),
    ],
)
@pytest.mark.parametrize("pack", [as_json, msgpack.packb])
def test_a_bad_sample_in_a_list_is_rejected_alone(pack, sample, cause, words):
    good = {"name": "good", "value": 2}
    samples, [(record, found, reason)] = decode(pack([good, sample, good]))
    assert cells(samples) == [("good", "value", RECORD_MS, 2)] * 2
    assert (record, found, samples.channels) == (0, cause, ["value"])
    assert words in reason


def test_one_rejection_speaks_for_a_whole_record():
    assert decode(b"[1, 2, 3]").rejected == [
        (0, "malformed", "item 1: Expected `object`, got `int` (and 2 more in this record)")
    ]


@pytest.mark.parametrize(
    ("format", "record"),
    [("native", b'[{"name":"a","value":1}' + b",1" * 20_000 + b"]"), ("influx", b"a value=1\n" + b"x\n" * 20_000)],
    ids=["native", "influx"],
)
def test_a_record_of_little_but_faults_is_given_up(format, record):
    samples, [(_, cause, reason)] = decode(record, format=format)
    assert (len(samples), cause) == (1, "limit")
    assert "over 10,000 bad samples" in reason
    assert "10001 more" in reason


def test_values_and_labels_of_every_type():
    values = {"text": "2.5", "on": True, "mode": "auto", "gap": None}
    samples, rejected = decode(
        as_json({"name": "a", "labels": {"cpu": 0, "up": True, "none": None}, "values": values, "unit": "C"}),
        msgpack.packb({"name": "b", "labels": None, "value": None}),
        b'\xef\xbb\xbf{"name": "NaN", "value": NaN}',
    )
    assert [(series, channel, value) for series, channel, _, value in cells(samples)] == [
        ("a{cpu=0, up=true}", "text", 2.5),
        ("a{cpu=0, up=true}", "on", 1),
        ("a{cpu=0, up=true}", "gap", None),
        ("b", "value", None),
        ("NaN", "value", None),
    ]
    assert rejected == []


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"format": "xml"}, "choose from"),
        ({"pattern": "("}, "regular expression"),
        ({"format": "json"}, "needs `fields`"),
        ({"fields": {"name": "a", "values": ["v"]}}, "takes no `fields`"),
        ({"format": "json", "fields": {"values": ["v"]}}, "`name` or `name_field`"),
        ({"format": "json", "fields": {"name": "a", "values": ["v", "v.x"]}}, "used twice"),
        ({"format": "json", "fields": {"name": "a", "values": ["v"], "quality": "q"}}, "go together"),
        ({"format": "avro", "fields": {"name": "a", "values": ["v"]}, "schema_registry": "file:///x"}, "http://"),
    ],
)
def test_bad_settings(settings, words):
    with pytest.raises(ValidationError, match=words):
        Input(**settings)
