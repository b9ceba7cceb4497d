"""The batch codec under seeded mutations. Run as a module, it takes a number of rounds."""

import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
from kafka.errors import KafkaError
from kafka.record import MemoryRecords

from stream.kafka.batches import DamagedBatch, pack, unpack
from tests.stream.kafka.their_batches import COMPRESSORS, sealed, their_batch

# The ends of integers and varints.
EXTREMES = [
    b"\0",
    b"\1",
    b"\x7f",
    b"\x80",
    b"\xff" * 4,
    b"\x7f\xff\xff\xff",
    b"\xfe" + b"\xff" * 8 + b"\1",
    b"\xff" * 11,
]
BEFORE, AFTER = their_batch([b"before"], 9), their_batch([b"after"], 1 << 40)


def some_values(rng):
    return [rng.choice([None, b"", rng.randbytes(5), rng.randbytes(70)]) for _ in range(rng.randint(1, 5))]


def mutated(rng, data, start=0, resize=True):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randint(start, max(start, len(data) - 1))
        junk = rng.choice([rng.choice(EXTREMES), rng.randbytes(1), bytes([rng.randrange(16)])])
        if resize and rng.random() < 0.3:
            data[at : at + rng.choice([0, 1, 5, 1000])] = junk[: rng.randint(0, 11)]
        else:
            data[at : at + len(junk)] = junk[: len(data) - at]
    return bytes(data)


def checked(data, from_offset, **options):
    """What holds for any bytes at all."""
    found = unpack(data, from_offset, **options)
    assert len(found.values) == len(found.offsets) == len(found.times_ms)
    assert (np.diff([from_offset - 1, *found.offsets.tolist(), found.next_offset]) > 0).all()
    assert all(0 <= offset < found.next_offset for offset, _ in found.unreadable)
    return found


def rows(found):
    return list(zip(found.offsets.tolist(), found.times_ms.tolist(), found.values, strict=True))


def their_rows(batch):
    """None if kafka-python cannot read it."""
    try:
        return [(record.offset, record.timestamp, record.value) for record in MemoryRecords(batch).next_batch()]
    except KafkaError, ValueError, AssertionError:
        return None


def damage_under_the_checksum(rng):
    codec, compress = rng.choice([(0, bytes), *COMPRESSORS])
    whole = their_batch(some_values(rng), 10, flags=codec, body=compress)
    if (batch := mutated(rng, whole, 16, resize=False)) != whole:
        found = checked(BEFORE + batch + AFTER, 9)
        assert (found.values, [offset for offset, _ in found.unreadable]) == ([b"before", b"after"], [10])
        try:
            unpack(BEFORE + batch + AFTER, 9, strict=True)
        except DamagedBatch:
            return
        raise AssertionError("the damage went unnoticed")


def damage_anywhere(rng):
    values = some_values(rng)
    data = mutated(rng, BEFORE + their_batch(values, 10) + their_batch([b"next"], 10 + len(values)) + AFTER)
    found = checked(data, rng.randint(9, 12), aborted=rng.choice([[], [(-1, 10)]]))
    assert set(found.values) <= {b"before", *values, b"next", b"after"}


def wrong_batches_with_right_checksums(rng):
    whole = their_batch(some_values(rng), 10)
    batch = sealed(
        mutated(rng, whole[:61], 23, resize=False) + whole[61:] if rng.random() < 0.3 else mutated(rng, whole, 61)
    )
    found, theirs = checked(batch, 0), their_rows(batch)
    if found.unreadable:
        assert found.values == []
        if theirs is not None and (count := int.from_bytes(batch[57:61], signed=True)) > 0:
            # kafka-python does not check offsets against each other, or against the header.
            end = 11 + int.from_bytes(batch[23:27], signed=True)
            assert len(theirs) != count or (np.diff([9, *(row[0] for row in theirs), end]) <= 0).any()
    elif theirs is not None:  # it also reads headers, which are of no use here
        assert rows(found) == [(offset, (ms + 2**63) % 2**64 - 2**63, value) for offset, ms, value in theirs]
    assert checked(BEFORE + batch + AFTER, 9).values == [b"before", *found.values, b"after"]


def wrong_compression_with_right_checksums(rng):
    codec, compress = rng.choice(COMPRESSORS)
    whole = their_batch(some_values(rng), 10)
    records = mutated(rng, whole[61:])
    plain = sealed(whole[:61] + records)
    head = whole[:22] + bytes([codec]) + whole[23:61]
    assert rows(checked(sealed(head + compress(records)), 10, strict=True)) == rows(checked(plain, 10))
    found = checked(sealed(head + mutated(rng, compress(whole[61:]))) + AFTER, 10, strict=True)
    assert found.values[-1] == b"after"
    assert len(found.values) > 1 or found.unreadable


def round_trips(rng):
    values = [rng.randbytes(rng.choice([0, 1, 63, 64, 8192])) for _ in range(rng.randint(1, 9))]
    keys = [rng.randbytes(rng.randrange(9)) for _ in values]
    batches = pack(values, rng.randrange(2**62), rng.choice([keys, None]), partitions=rng.randint(1, 3))
    assert sorted(value for _, batch in batches for value in checked(batch, 0, strict=True).values) == sorted(values)


def fuzz(rounds):
    for seed in range(rounds):
        for case in (
            damage_under_the_checksum,
            damage_anywhere,
            wrong_batches_with_right_checksums,
            wrong_compression_with_right_checksums,
            round_trips,
        ):
            try:
                case(random.Random(seed))
            except Exception as error:
                error.add_note(f"with seed {seed}")
                raise


def test_no_mutation_is_misread_or_leads_outside_an_array(tmp_path):
    # Numba checks bounds only if told to before it compiles, and its cache does not tell the two kinds of code apart.
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.stream.kafka.test_batches_fuzzed", "2000"]
    done = subprocess.run(command, cwd=Path(__file__).parents[3], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


if __name__ == "__main__":
    fuzz(int(sys.argv[1]))
