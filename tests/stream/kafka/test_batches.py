"""Against kafka-python's record code, and against what Kafka's other clients really write."""

import gzip
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka.partitioner.default import murmur2
from kafka.record import MemoryRecords
from kafka.record.legacy_records import LegacyRecordBatchBuilder

from stream.kafka.batches import MAX_BATCH_BYTES, MAX_RECORDS, DamagedBatch, pack, unpack
from stream.kafka.compression import MAX_INFLATED_BYTES
from tests.stream.kafka.their_batches import COMPRESSORS, their_batch

seeded = settings(derandomize=True, deadline=None, max_examples=150)
# Lengths on both sides of where a varint grows.
blobs = st.binary(max_size=70) | st.sampled_from([63, 64, 8191, 8192]).map(lambda size: b"x" * size)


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


@pytest.mark.parametrize(("codec", "compress"), COMPRESSORS)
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


def flipped(batch, at, bits=1):
    return batch[:at] + bytes([batch[at] ^ bits]) + batch[at + 1 :]


def test_a_batch_that_fails_its_checksum_raises_or_is_passed_over():
    damaged = their_batch([b"value 1", b"value 2"], 11).replace(b"value 2", b"value 9")
    data = their_batch([b"before"], 10) + damaged
    with pytest.raises(DamagedBatch, match=r"offset 11.*checksum"):
        unpack(data, 10, strict=True)
    found = unpack(data + their_batch([b"after"], 13), 10)
    assert found.values == [b"before", b"after"]
    assert (found.unreadable, found.next_offset) == ([(11, "its record batch does not match its checksum")], 14)
    assert unpack(data, 10).next_offset == 13


@pytest.mark.parametrize(
    ("at", "bits"),
    [(0, 0x80), (3, 1), (7, 8), (16, 2), (16, 4), (22, 0x20), (23, 0x80), (24, 1), (26, 1), (60, 2)],
    ids=str,
)
def test_a_damaged_header_hides_no_other_batch(at, bits):
    data = their_batch([b"before"], 10) + flipped(their_batch([b"a", b"b"], 11), at, bits) + their_batch([b"after"], 13)
    with pytest.raises(DamagedBatch):
        unpack(data, 10, strict=True)
    found = unpack(data, 10)
    assert (found.values, [offset for offset, _ in found.unreadable]) == ([b"before", b"after"], [11])
    assert found.next_offset == 14


@pytest.mark.parametrize(("at", "bits"), [(8, 0x80), (11, 0x40), (24, 1)])
def test_a_batch_of_unknown_extent_is_left_one_offset_at_a_time(at, bits):
    data = flipped(their_batch([b"a", b"b"], 11), at, bits)
    assert [unpack(data, offset).next_offset for offset in (11, 12)] == [12, 13]


def test_a_damaged_marker_does_not_abort_the_next_transaction():
    marker = flipped(their_batch([b"marker"], 1, producer=7, flags=0x30), 22, 0x20)
    committed = their_batch([b"committed"], 2, producer=7, flags=0x10)
    found = unpack(their_batch([b"aborted"], 0, producer=7, flags=0x10) + marker + committed, 0, [(7, 0)])
    assert (found.values, found.next_offset, len(found.unreadable)) == ([], 2, 1)


def test_what_was_written_wrong_is_not_worth_another_fetch():
    old = LegacyRecordBatchBuilder(1, 0, 1 << 20)
    old.append(0, 1000, None, b"old")
    surplus = their_batch([b"a"], 1, body=lambda plain: plain * 2)
    found = unpack(bytes(old.build()) + surplus + their_batch([b"b"], 2, flags=7), 0, strict=True)
    assert (found.values, found.next_offset) == ([], 3)
    for (_, why), words in zip(found.unreadable, ["Kafka 0.10", "malformed", "codec, number 7"], strict=True):
        assert words in why


def test_a_batch_of_very_many_records_is_taken_in_parts():
    count = MAX_RECORDS + 5
    data = their_batch([b""] * count, flags=1, body=lambda plain: gzip.compress(plain, 1)) + their_batch([b"z"], count)
    first = unpack(data, 0)
    assert (len(first.values), first.next_offset, first.unreadable) == (MAX_RECORDS, MAX_RECORDS, [])
    rest = unpack(data, first.next_offset)
    assert (rest.offsets.tolist(), rest.next_offset) == (list(range(MAX_RECORDS, count)), count)


def test_a_fetch_full_of_bombs_is_taken_in_parts():
    data = b"".join(their_batch([b"a"], base, flags=2, body=lambda _: b"\xff" * 4 + b"\x0f") for base in range(100))
    found = unpack(data, 0)
    assert 0 < len(found.unreadable) == found.next_offset < 10
