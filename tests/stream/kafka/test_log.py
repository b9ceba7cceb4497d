from contextlib import suppress
from dataclasses import fields

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream.kafka.log import LogError, Marks, NewerFormat, decode_record, encode_record, encode_within
from stream.log_records import Block, Part, Progress, Switch, Tick
from stream.samples import Samples, series_key
from stream.texts import Texts


def samples_at(offsets):
    rng, count = np.random.default_rng(0), len(offsets)
    return Samples(
        Texts.of([series_key("s", {"n": str(index)}) for index in range(5)]),
        ["value", "größe"],
        rng.integers(0, 5, count, np.int32),
        rng.integers(0, 2, count, np.int32),
        rng.integers(-(2**50), 2**50, count),
        np.where(rng.random(count) < 0.1, np.nan, rng.normal(size=count)),
        rng.integers(0, 3, count, np.uint8),
        np.array(offsets, np.int64),
    )


def routed(offsets, epoch=1, partition=0):
    return Block(samples_at(offsets), [Part(len(offsets), 5, "in", partition, epoch, offsets[-1] + 1)])


def shared(*blocks):
    offsets = np.concatenate([block.samples.origin for block in blocks])
    return Block(samples_at(offsets), [part for block in blocks for part in block.parts])


@pytest.mark.parametrize("record", [Tick(9, {"in": 2}, [Progress("in", 1, 8, 7)]), Switch("pumps", "pumps@v2")])
def test_ticks_and_switches_come_back_the_same(record):
    assert decode_record(encode_record(record)) == record


@pytest.mark.parametrize(
    "block",
    [Block.of(samples_at([]), 1), Block.of(samples_at([4]), 1, "t", 2), shared(routed(range(999)), routed([3], 2, 1))],
)
def test_blocks_come_back_the_same(block):
    back = decode_record(encode_record(block))
    assert back.parts == block.parts
    for field in fields(Samples):
        np.testing.assert_array_equal(
            getattr(back.samples, field.name), getattr(block.samples, field.name), strict=True
        )


PROTOBUF, AVRO = b"\x08\x96\x01\x12\x03cpu", b"\x06cpu\x02"
NESTED = b"\x01\x93\x02\x82\xa5group\xa1a\xa5model\xa1b" + b"\x91" * 100_000


@pytest.mark.parametrize(
    "stray",
    [b"", b'{"name": "x", "value": 1}', b"\x01", b"\x01\x90", b"\x00\x00", PROTOBUF, AVRO, NESTED],
    ids=lambda stray: repr(stray[:12]),
)
def test_a_stray_message_is_named_as_such(stray):
    with pytest.raises(LogError):
        decode_record(stray)


def test_a_later_format_is_not_passed_over():
    with pytest.raises(NewerFormat, match="upgrade"):
        decode_record(b"\x03" + encode_record(Switch("a", "b"))[1:])


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.integers(1, 400), st.binary(min_size=1, max_size=4))
def test_a_damaged_block_is_refused_or_safe_to_index(at, junk):
    data = bytearray(encode_record(routed(range(9))))
    data[at : at + len(junk)] = junk
    with suppress(LogError):
        samples = decode_record(bytes(data)).samples
        assert 0 <= samples.series.min() <= samples.series.max() < len(samples.keys)


def delivered(marks, blocks):
    return [offset for block in map(marks.unseen, blocks) if block for offset in block.samples.origin.tolist()]


def test_input_that_is_routed_again_is_delivered_once():
    blocks = [routed([0, 1, 2]), routed([0, 1]), routed([2, 3, 4]), routed([0], partition=1), routed([3]), routed([9])]
    assert delivered(Marks(), blocks) == [0, 1, 2, 3, 4, 0, 9]


def test_of_a_shared_block_each_input_partition_has_its_own_repeats_dropped():
    marks = Marks()
    delivered(marks, [routed([0, 1, 2]), routed([5], partition=1)])
    kept = marks.unseen(shared(routed([1, 2, 3]), routed([4, 5], partition=1), routed([0], partition=2)))
    assert kept.samples.origin.tolist() == [3, 0]
    assert [(part.partition, part.cells) for part in kept.parts] == [(0, 1), (2, 1)]


@pytest.mark.parametrize("seed", range(10))
def test_a_crash_anywhere_in_a_shared_block_loses_and_repeats_nothing(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.choice([1, 50, 100, 200], 4)
    block = shared(*(routed(range(size), partition=number) for number, size in enumerate(sizes)))
    pieces = list(map(decode_record, encode_within(block, 1000)))
    for written in range(len(pieces)):
        assert delivered(Marks(), [*pieces[:written], block]) == block.samples.origin.tolist()


def test_offsets_that_start_over_are_new_input():
    blocks = [routed([7, 8]), routed([0, 1], epoch=2), routed([50], epoch=1), routed([1, 2], epoch=2)]
    assert delivered(Marks(), blocks) == [7, 8, 0, 1, 50, 2]


def test_a_crash_between_the_parts_of_one_input_record_loses_none_of_it():
    block = routed([3] * 2000)
    encoded = list(encode_within(block, 10_000))
    assert len(encoded) > 2
    assert max(map(len, encoded)) <= 10_000
    parts, marks = list(map(decode_record, encoded)), Marks()
    np.testing.assert_array_equal(np.concatenate([part.samples.value for part in parts]), block.samples.value)
    delivered(marks, parts[:-1])
    assert len(delivered(marks, parts)) == 2000
    assert delivered(marks, parts) == []
