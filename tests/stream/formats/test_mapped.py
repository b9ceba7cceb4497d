"""The `json` and `avro` formats."""

import json
import socket
import uuid
from decimal import Decimal

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream.formats.avro_reader import AvroReader
from stream.formats.base import RegistryUnavailable, decoder_for
from stream.formats.inputs import Input
from tests.stream.cells import RECORD_MS, cells, decode
from tests.stream.formats.producers import as_avro, as_json

T = 1_798_761_600_000
FIELDS = {"name": "pump", "values": ["flow"]}


def record(name, **fields):
    return {"type": "record", "name": name, "fields": [{"name": key, "type": kind} for key, kind in fields.items()]}


SCHEMA = record("Reading", flow="double")


def test_nested_fields_counters_and_quality():
    fields = {"name_field": "tag", "time": "at.ms", "labels": ["site.id"], "values": ["v.flow", r"m\.total"]}
    fields |= {"counters": [r"m\.total"], "quality": "q", "good": [192, "Good"]}
    base = {"tag": "pump", "at": {"ms": T}, "site": {"id": 7}, "v": {"flow": "1.5"}, "m.total": 9, "other": [1]}
    records = [
        base | {"q": 192},
        base | {"q": 0, "m.total": "Bad"},
        base | {"site": None, "v": None},
        base | {"at": {}},
    ]
    samples, rejected = decode(*map(as_json, records), format="json", fields=fields)
    assert cells(samples) == [
        ("pump{site.id=7}", "v.flow", T, 1.5),
        ("pump{site.id=7}", "m.total", T, 9),
        ("pump{site.id=7}", "v.flow", T, None),
        ("pump{site.id=7}", "m.total", T, None),
        ("pump", "m.total", T, 9),
    ]
    assert samples.counter.tolist() == [False, True, False, True, True]
    assert rejected == [(3, "malformed", "Object missing required field `ms` - at `$.at`")]


def test_json_behind_a_registry_header():
    samples, _ = decode(b'\0\0\0\0\x2a{"flow": 1}', b'{"flow": 2}', format="json", fields=FIELDS)
    assert cells(samples) == [("pump", "flow", RECORD_MS, value) for value in (1, 2)]


TEXT, LONG = st.text(max_size=8), st.integers(-(2**63), 2**63 - 1)
POINT = record("Point", x="float", tag={"type": "enum", "name": "Tag", "symbols": ["A", "B"]})
EVERYTHING = record(
    "plant.Everything",
    flag="boolean",
    count="long",
    either=["null", "string", "double"],
    point=POINT,
    points={"type": "array", "items": "plant.Point"},
    nested={"type": "map", "values": {"type": "array", "items": ["long", "null"]}},
)
POINTS = st.fixed_dictionaries({"x": st.floats(width=32, allow_nan=False), "tag": st.sampled_from("AB")})
DOCUMENTS = st.fixed_dictionaries(
    {
        "flag": st.booleans(),
        "count": LONG,
        "either": st.none() | TEXT | st.floats(allow_nan=False),
        "point": POINTS,
        "points": st.lists(POINTS, max_size=3),
        "nested": st.dictionaries(TEXT, st.lists(LONG | st.none(), max_size=3), max_size=3),
    }
)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(DOCUMENTS, max_size=3))
def test_avro_is_read_as_fastavro_wrote_it(documents):
    records = [as_avro(EVERYTHING, document)[5:] for document in documents]
    spoiled = [one[:-1] for one in records] + [one + b"\0" for one in records]
    read = AvroReader([json.dumps(EVERYTHING)]).to_msgpack
    assert [msgpack.unpackb(read(one)) for one in records] == documents
    assert not any(map(read, spoiled))


def test_avro_blocks_with_sizes_and_arrays_that_cost_no_bytes():
    longs, nulls = (AvroReader([json.dumps({"type": "array", "items": items})]) for items in ("long", "null"))
    assert msgpack.unpackb(longs.to_msgpack(b"\x03\x04\x02\x04\x02\x06\x00")) == [1, 2, 3]
    assert msgpack.unpackb(nulls.to_msgpack(b"\x04\x00")) == [None, None]
    assert nulls.to_msgpack(b"\xfe\xff\xff\xff\xff\xff\x7f\x00") is None


def test_an_avro_type_that_contains_itself_is_followed_for_two_levels():
    read = AvroReader([json.dumps(record("Link", next=["null", "Link"]))]).to_msgpack
    assert msgpack.unpackb(read(b"\x02\x00")) == {"next": {"next": None}}
    assert read(b"\x02\x02\x00") is read(b"\x02" * 5_000_000) is None


def test_an_avro_schema_that_doubles_at_each_level_is_refused():
    schema = record("Level0", value="null")
    for level in range(1, 40):
        schema = record(f"Level{level}", first=schema, second=f"Level{level - 1}")
    with pytest.raises(ValueError, match="too large"):
        AvroReader([json.dumps(schema)])


def test_avro_times_stay_numbers_and_a_wrong_default_does_no_harm():
    schema = record("Reading", at={"type": "long", "logicalType": "timestamp-millis"}, id=["null", "string"])
    body = as_avro(schema, {"at": 2**62, "id": None})[5:]
    schema["fields"][1]["default"] = 7
    assert msgpack.unpackb(AvroReader([json.dumps(schema)]).to_msgpack(body)) == {"at": 2**62, "id": None}


def avro(url):
    return decoder_for(Input(format="avro", fields=FIELDS, schema_registry=url))


def test_schemas_by_id_guid_and_reference_are_fetched_once(registry):
    price = {"type": "fixed", "name": "Price", "size": 4, "logicalType": "decimal", "precision": 6, "scale": 2}
    later, guid = record("Reading", blob="bytes", next=["null", "Reading"], flow="Price"), uuid.UUID(int=5)
    registry.answers = {
        "/schemas/ids/1": {"schema": json.dumps(SCHEMA)},
        f"/schemas/guids/{guid}": {"schema": json.dumps(SCHEMA)},
        "/schemas/ids/2": {"schema": json.dumps(later), "references": [{"subject": "a/b", "version": 3}]},
        "/subjects/a%2Fb/versions/3": {"schema": json.dumps(price)},
    }
    whole = record("Reading", blob="bytes", next=["null", "Reading"], flow=price)
    records = [
        as_avro(SCHEMA, {"flow": 1}),
        as_avro(whole, {"blob": b"\xff", "next": None, "flow": Decimal("-12.34")}, 2),
        b"\x01" + guid.bytes + as_avro(SCHEMA, {"flow": 3})[5:],
    ]
    decoder = avro(registry.url.replace("://", "://me:p%40ss@"))
    for _ in range(2):
        assert decode(*records, decoder=decoder).samples.value.tolist() == [1, -12.34, 3]
    assert sorted(registry.requests) == sorted((path, "Basic bWU6cEBzcw==") for path in registry.answers)


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (None, "has no /schemas/ids/9"),
        ({"schema": "{}", "schemaType": "PROTOBUF"}, "PROTOBUF, not Avro"),
        ({"schema": '"Unknown"'}, "not valid Avro"),
    ],
)
def test_an_unusable_schema_rejects_only_its_records(registry, answer, words):
    registry.answers = {"/schemas/ids/1": {"schema": json.dumps(SCHEMA)}} | (
        {"/schemas/ids/9": answer} if answer else {}
    )
    samples, rejected = decode(*(as_avro(SCHEMA, {"flow": 1}, id) for id in (9, 1)), decoder=avro(registry.url))
    assert (samples.origin.tolist(), rejected[0][0]) == ([1], 0)
    assert words in rejected[0][2]


@pytest.mark.parametrize("unknown", [(404, {"error_code": 404}), (404, "<h1>Not Found</h1>"), (400, {})])
@pytest.mark.parametrize("proof", ["a list of subjects", "an earlier schema", "a later schema in the batch"])
def test_a_stray_id_is_rejected_without_confluents_code_once_the_registry_answers(registry, unknown, proof):
    registry.answers, registry.unknown = {"/schemas/ids/7": {"schema": json.dumps(SCHEMA)}}, unknown
    decoder, (stray, good) = avro(registry.url), (as_avro(SCHEMA, {"flow": 1}, id) for id in (9, 7))
    with pytest.raises(RegistryUnavailable):
        decode(stray, decoder=decoder)
    if proof == "a list of subjects":
        registry.answers["/subjects"] = []
    elif proof == "an earlier schema":
        decode(good, decoder=decoder)
    samples, rejected = decode(stray, *[good] * (later := "later" in proof), decoder=decoder)
    assert (len(samples), rejected) == (later, [(0, "malformed", "the Schema Registry has no /schemas/ids/9")])


def test_a_registry_that_answered_once_is_not_believed_while_a_proxy_gives_404_for_all(registry):
    registry.answers = {f"/schemas/ids/{id}": {"schema": json.dumps(SCHEMA)} for id in (7, 8)}
    decoder, (old, new) = avro(registry.url), (as_avro(SCHEMA, {"flow": id}, id) for id in (7, 8))
    decode(old, decoder=decoder)
    registry.failure = 404, "no such backend"
    with pytest.raises(RegistryUnavailable):
        decode(old, new, decoder=decoder)
    registry.failure = None
    assert decode(old, new, decoder=decoder).samples.value.tolist() == [7, 8]


@pytest.mark.parametrize(
    "failure", [(503, {}), (401, {"error_code": 40101}), (404, {"error_code": 404}), (200, "hello")]
)
def test_an_outage_rejects_nothing(registry, failure):
    registry.answers, registry.failure = {"/schemas/ids/1": {"schema": json.dumps(SCHEMA)}}, failure
    decoder, good = avro(registry.url), as_avro(SCHEMA, {"flow": 1})
    with pytest.raises(RegistryUnavailable):
        decode(good, decoder=decoder)
    registry.failure = None
    assert decode(good, decoder=decoder).samples.value.tolist() == [1]


def test_an_unreachable_registry_is_named_without_its_password():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(RegistryUnavailable, match=f"http://{address}") as failure:
            decode(as_avro(SCHEMA, {"flow": 1}), decoder=avro(f"http://me:secret@{address}"))
    assert "secret" not in str(failure.value)
