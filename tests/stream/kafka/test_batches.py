"""Against kafka-python's record code, and against what Kafka's other clients really write."""

import gzip
import zlib

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka.partitioner.default import murmur2
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatchBuilder

from stream.kafka.batches import MAX_BATCH_BYTES, MAX_INFLATED_BYTES, pack, unpack

seeded = settings(derandomize=True, deadline=None, max_examples=150)
# Lengths on both sides of where a varint grows.
blobs = st.binary(max_size=70) | st.sampled_from([63, 64, 8191, 8192]).map(lambda size: b"x" * size)


def their_batch(values, base=0, *, producer=-1, flags=0, times_ms=None, body=lambda plain: plain):
    builder = DefaultRecordBatchBuilder(2, 0, False, producer, 0, 0, 1 << 30)
    for index, value in enumerate(values):
        builder.append(index, times_ms[index] if times_ms else 1000, b"key", value, [("header", b"text")])
    whole = bytes(builder.build())
    records = body(whole[61:])
    return b"".join(
        [base.to_bytes(8), (49 + len(records)).to_bytes(4), whole[12:21], flags.to_bytes(2), whole[23:61], records]
    )


@seeded
@given(st.lists(st.tuples(blobs, blobs), min_size=1, max_size=80), st.integers(1, 7))
def test_another_client_reads_what_is_packed_and_would_choose_the_same_partitions(records, partitions):
    keys, values = zip(*records, strict=True)
    found = {}
    for partition, data in pack(values, 1234, keys, partitions=partitions):
        batch = MemoryRecords(data).next_batch()
        assert batch.validate_crc()
        found[partition] = [(record.offset, record.timestamp, record.key, record.value) for record in batch]
    expected = {}
    for key, value in records:
        own = expected.setdefault((murmur2(key) & 0x7FFFFFFF) % partitions, [])
        own.append((len(own), 1234, key, value))
    assert found == expected


def test_much_is_cut_into_batches_that_a_broker_takes():
    values = [b"%d" % index * 20 for index in range(30_000)]
    batches = pack(values, 0, first=5)
    assert len(batches) > 2
    assert all(partition == 5 and len(batch) <= MAX_BATCH_BYTES for partition, batch in batches)
    assert [value for _, batch in batches for value in unpack(batch, 0).values] == values


@seeded
@given(st.lists(st.tuples(st.none() | blobs, st.integers(0, 2**45)), min_size=1, max_size=20), st.integers(0, 19))
def test_what_another_client_wrote_is_read_from_any_offset(records, skipped):
    values, times_ms = map(list, zip(*records, strict=True))
    data = their_batch(values, 100, times_ms=times_ms) + their_batch([b"last"], 200)
    found = unpack(data + their_batch([b"cut off"], 201)[:-3], 100 + skipped)
    assert found.values == [*values[skipped:], b"last"]
    assert found.offsets.tolist() == [*range(100 + skipped, 100 + len(values)), 200]
    assert found.times_ms.tolist() == [*times_ms[skipped:], 1000]
    assert (found.next_offset, found.unreadable) == (201, [])


def test_the_brokers_own_time_replaces_the_producers():
    assert unpack(their_batch([b"a", b"b"], times_ms=[5, 9], flags=0x08), 0).times_ms.tolist() == [9, 9]


def java_snappy(plain):
    blocks = [pa.compress(part, "snappy", asbytes=True) for part in (plain[:100], plain[100:])]
    return b"\x82SNAPPY\x00" + bytes(8) + b"".join(len(block).to_bytes(4) + block for block in blocks)


@pytest.mark.parametrize(
    ("codec", "compress"),
    [
        (1, gzip.compress),
        (2, java_snappy),
        (2, lambda plain: pa.compress(plain, "snappy", asbytes=True)),
        (3, lambda plain: pa.compress(plain, "lz4", asbytes=True)),
        (4, lambda plain: pa.compress(plain, "zstd", asbytes=True)),
    ],
)
def test_compressed_batches_are_read_beside_plain_ones(codec, compress):
    values = [b"value %d" % index for index in range(51)]
    data = their_batch([b"plain"]) + their_batch(values, 1, flags=codec, body=compress)
    assert unpack(data, 0).values == [b"plain", *values]


def test_a_bomb_and_a_broken_batch_cost_only_themselves():
    bomb = zlib.compress(bytes(MAX_INFLATED_BYTES + 1), 1, wbits=31)
    data = their_batch([b"a"], 0, flags=1, body=lambda _: bomb) + their_batch([b"b"], 1, flags=4)
    found = unpack(data + their_batch([b"good"], 2), 0)
    assert found.values == [b"good"]
    assert [offset for offset, _ in found.unreadable] == [0, 1]
    assert "64 MiB" in found.unreadable[0][1]


def test_a_fetch_that_inflates_a_lot_is_taken_in_parts():
    data = b"".join(their_batch([bytes(3_000_000)], base, flags=1, body=gzip.compress) for base in range(5))
    first = unpack(data, 0)
    assert (first.offsets.tolist(), first.next_offset) == ([0, 1], 2)
    assert unpack(data, first.next_offset).offsets.tolist() == [2, 3]


def test_aborted_transactions_and_markers_are_left_out():
    data = b"".join(
        [
            their_batch([b"aborted"], 0, producer=7, flags=0x10),
            their_batch([b"other producer"], 1, producer=8, flags=0x10),
            their_batch([b"marker"], 2, producer=7, flags=0x30),
            their_batch([b"committed"], 3, producer=7, flags=0x10),
            their_batch([b"marker"], 4, producer=7, flags=0x30),
        ]
    )
    found = unpack(data, 0, [(7, 0)])
    assert (found.values, found.next_offset) == ([b"other producer", b"committed"], 5)


@settings(seeded, max_examples=1500)
@given(st.lists(st.tuples(st.integers(0, 300), st.binary(min_size=1, max_size=10)), max_size=4))
def test_damage_never_leads_outside_the_batch(changes):
    data = bytearray(their_batch([b"one", None, b"x" * 70]) + their_batch([b"two"], 3))
    for at, junk in changes:
        data[at : at + len(junk)] = junk
    found = unpack(bytes(data), 0)
    assert len(found.values) == len(found.offsets) == len(found.times_ms)
    assert all(value in data for value in found.values if value)
