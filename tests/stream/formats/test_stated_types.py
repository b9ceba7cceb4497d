"""What a format says of a value's type reaches shaping by every way: from a topic, a file, or `tocsin produce`."""

import random

import msgpack
import numpy as np
import pytest

from stream.encode import Encoder
from stream.files import ordering
from stream.files.reader import read
from tests.stream.cells import cells, counters, decode
from tests.stream.formats.producers import as_json, otlp_request

T = 1_798_761_600_000


@pytest.mark.parametrize("pack", [as_json, msgpack.packb])
@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        ({"value": 1}, [None]),
        ({"value": 1, "counter": True}, [True]),
        ({"value": 1, "counter": False}, [False]),
        ({"value": 1, "counter": {"value": True}}, [True]),
        ({"values": {"a": 1, "mode": "auto", "b": 2}, "counter": True}, [True, True]),
        ({"values": {"a": 1, "b": 2, "c": 3}, "counter": {"c": True, "a": False, "d": True}}, [False, None, True]),
        *(({"value": 1, "counter": own}, [None]) for own in (1, 0, "north", [True], {"value": 1})),
    ],
)
def test_a_native_sample_may_state_its_type(pack, sample, expected):
    plain = pack({"name": "plain", "value": 2})
    samples, rejected = decode(plain, pack({"name": "x_total", **sample}), plain)
    assert (counters(samples), rejected) == ([None, *expected, None], [])
    assert samples.counter.tolist() == [False, *map(bool, expected), False]
    assert counters(samples.take(samples.origin == 1)) == expected


def test_a_mapping_states_only_its_counters():
    fields = {"name": "pump", "values": ["litres", "starts_total"], "counters": ["litres"]}
    samples, _ = decode(b'{"litres": 1, "starts_total": 2}', format="json", fields=fields)
    assert counters(samples) == [True, None]


def test_a_file_has_a_column_called_counter_unless_that_is_a_boolean(tmp_path):
    for name, counter in (("a", True), ("b", 17)):
        lines = [as_json({"name": name, "timestamp": T + i, "value": i, "counter": counter}) for i in range(2)]
        (tmp_path / f"{name}.jsonl").write_bytes(b"\n".join(lines))
    assert counters(*read([tmp_path / "a.jsonl"])) == [True, True]
    assert {cell[1] for cell in cells(*read([tmp_path / "b.jsonl"]))} == {"value", "counter"}


@pytest.mark.parametrize("chunk_cells", [ordering.CHUNK_CELLS, ordering.STRIDE])
def test_types_outlast_the_ordering_of_files_and_are_produced(tmp_path, monkeypatch, chunk_cells):
    monkeypatch.setattr(ordering, "CHUNK_CELLS", chunk_cells)
    times_ms = random.Random(0).sample(range(T, T + 200_000, 1000), 200)

    def otlp(time_ms):
        points = {"dataPoints": [{"timeUnixNano": f"{time_ms}000000", "asDouble": 5}], "isMonotonic": True}
        kinds = {"delta_total": 1, "running": 2}
        return otlp_request([{"name": n, "sum": points | {"aggregationTemporality": t}} for n, t in kinds.items()])

    files = {
        "otlp.jsonl": lambda time_ms: as_json(otlp(time_ms)),
        "vector.jsonl": lambda time_ms: as_json(
            {"name": "gauge_total", "timestamp": time_ms, "kind": "absolute", "gauge": {"value": 1}}
        ),
        "plain.lp": lambda time_ms: b"plain_total value=1 %d000000" % time_ms,
    }
    for name, write in files.items():
        (tmp_path / name).write_bytes(b"\n".join(map(write, times_ms)))
    chunks = list(read([tmp_path]))
    found = {(cell[0], counter) for cell, counter in zip(cells(*chunks), counters(*chunks), strict=True)}
    assert found == {("delta_total", False), ("running", True), ("gauge_total", False), ("plain_total", None)}
    sent, _ = decode(*(message for chunk in chunks for message in Encoder().native(chunk)[1]))
    assert (cells(sent), counters(sent)) == (cells(*chunks), counters(*chunks))


@pytest.mark.parametrize("format", ["json", "msgpack"])
def test_any_mix_of_types_in_a_sample_is_produced_as_it_was_read(format):
    rng, records = random.Random(0), []
    for index in range(300):
        values = dict.fromkeys(rng.sample(["value", "a", "b"], rng.randint(1, 3)), 1)
        counter = {name: rng.choice([None, True, False]) for name in values}
        records.append(as_json({"name": "x", "timestamp": T + index, "values": values, "counter": counter}))
    samples, _ = decode(*records)
    messages = Encoder(format).native(samples)[1]
    sent, _ = decode(*messages)
    assert (len(messages), cells(sent), counters(sent)) == (300, cells(samples), counters(samples))
    assert np.array_equal(sent.counter, samples.counter)
