import json

import numpy as np
import pytest

from stream.agents import sorting
from stream.agents.sorting import Arrival, sort_input
from stream.engine.shaping import Shaper
from stream.formats.base import decoder_for
from stream.formats.inputs import Input
from stream.kafka.batches import pack, unpack
from stream.kafka.log import decode_record
from stream.layout import Layout
from stream.settings import Settings

NATIVE, INFLUX = decoder_for(Input()), decoder_for(Input(format="influx"))


def arrival(topic, partition, messages, decoder=NATIVE):
    """Its offsets start at 100 times its partition, and it was sent at 7 more than that."""
    records = unpack(b"".join(batch for _, batch in pack(messages, 1000)), 0)
    first = 100 * partition
    records = records._replace(offsets=records.offsets + first, next_offset=first + len(messages))
    return Arrival((topic, partition), records, decoder, first + 7, 1)


def native(name, *values):
    return json.dumps({"name": name, "values": {f"c{index}": value for index, value in enumerate(values)}}).encode()


@pytest.mark.parametrize("shared_bytes", [1, 100, 1 << 19])
def test_every_value_and_rejection_keeps_the_place_that_it_came_from(monkeypatch, shared_bytes):
    monkeypatch.setattr(sorting, "SHARED_BYTES", shared_bytes)
    arrivals = [
        arrival("in", 1, [native("a", 1, 2), b"junk", native("b", 3)]),
        arrival("lines", 2, [b"a f=4"], INFLUX),
        arrival("in", 3, []),
        arrival("in", 4, [native("noise", 5)]),
        arrival("in", 5, [b"more junk", native("a", 6), native("c", 7)]),
    ]
    out = sort_input(arrivals, Shaper(Settings(rule=[{"name": "noise", "ignore": True}]).rules(), Layout(3)))
    found = {}
    for block in (decode_record(record) for records in out.blocks for record in records):
        parts = [part for part in block.parts for _ in range(part.cells)]
        for value, offset, part in zip(block.samples.value, block.samples.origin, parts, strict=True):
            found[value] = part.topic, part.partition, offset, part.sent_ms, part.next_offset
    assert found == {
        1: ("in", 1, 100, 107, 103),
        2: ("in", 1, 100, 107, 103),
        3: ("in", 1, 102, 107, 103),
        4: ("lines", 2, 200, 207, 201),
        6: ("in", 5, 501, 507, 503),
        7: ("in", 5, 502, 507, 503),
    }
    rejected = [(one.topic, one.partition, one.offset, one.original) for one in out.rejections]
    assert rejected == [("in", 1, 101, b"junk"), ("in", 5, 500, b"more junk")]
    assert out.sizes == {("in", 1): (2, 3), ("lines", 2): (1, 1), ("in", 4): (1, 1), ("in", 5): (2, 2)}


def test_many_small_input_partitions_make_one_block_for_each_partition_of_the_log():
    arrivals = [arrival("in", number, [native(f"s{index}", 1) for index in range(20)]) for number in range(64)]
    out = sort_input(arrivals, Shaper(Settings().rules(), Layout(4)))
    assert list(map(len, out.blocks)) == [1] * 4
    assert np.sum([len(decode_record(record).samples) for [record] in out.blocks]) == 64 * 20


def test_input_with_no_usable_sample_makes_no_block():
    out = sort_input([arrival("in", 0, [b"junk"])], Shaper(Settings().rules(), Layout(2)))
    assert (out.blocks, len(out.rejections), out.sizes) == ([[], []], 1, {("in", 0): (0, 0)})
