"""Kafka's record batches (format 2), read and written as columns.

A client library makes several objects per record, which costs more than scoring it. The layout is in Kafka's
documentation, under "Message Format".
"""

import zlib
from bisect import bisect
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
from crc32c import crc32c

from detectors.compiled import compiled, inline_kernel
from stream.kafka.compression import decompress
from stream.texts import Texts, copy

# Under the 1 MiB that a broker accepts by default.
MAX_BATCH_BYTES = 1_000_000
MAX_VALUE_BYTES = 900_000
# Taken from one fetch of a partition. A compressed batch can hold millions, and each becomes a Python object.
MAX_RECORDS = 200_000

_HEADER_BYTES = 61
_LENGTH_END = 12  # a batch's length counts from here
_CRC_AT, _CRC_END = 17, 21
_OLD_CRC_END, _OLD_MESSAGE_BYTES = 16, 26  # in formats 0 and 1: where the checksum ends, and the shortest message
_MAX_OFFSET = 1 << 62  # so that sums of offsets cannot overflow
_RECORD_OVERHEAD = 24  # the most that the varints of a record without headers take
_CODEC_MASK, _APPEND_TIME, _TRANSACTIONAL, _CONTROL = 0x07, 0x08, 0x10, 0x20
_BATCH = np.dtype(
    [(name, np.int64) for name in ("start", "end", "magic", "flags", "base", "next", "first_ms", "last_ms")]
    + [(name, np.int64) for name in ("producer", "count", "crc", "checked")]  # the checksum covers `checked` to `end`
)


class DamagedBatch(Exception):
    """A batch is not as it was written. If that happened on the way, another fetch will bring it whole."""


class Records(NamedTuple):
    values: list[bytes | None]
    offsets: np.ndarray  # int64
    times_ms: np.ndarray  # int64
    next_offset: int  # where to fetch next; beyond the last record after compaction or a transaction's marker
    unreadable: list[tuple[int, str]]  # batches passed over: their first offset, and why
    size_bytes: int  # of the values, about


def unpack(data: bytes, from_offset: int, aborted: Iterable[tuple[int, int]] = (), strict: bool = False) -> Records:
    """The records of one partition's part of a fetch, less those of `aborted` transactions (producer, first offset).

    A batch that has changed since it was written raises `DamagedBatch` if `strict`, and is passed over if not. One that
    was written wrong is always passed over, since no other fetch would mend it.
    """
    buffer, aborted = np.frombuffer(data, np.uint8), list(aborted)
    batches = _find_batches(buffer, np.empty(len(data) // _OLD_MESSAGE_BYTES + 1, _BATCH))
    intact, unreadable = _intact(data, batches), []
    if not intact.all() or (batches["base"][1:] < batches["next"][:-1]).any():
        unreadable = _pass_over_damage(batches, intact, from_offset)
        if strict and unreadable:
            raise DamagedBatch("at offset {}, {}".format(*unreadable[0]))
        if aborted:
            # The damaged batch may have ended a transaction. The next fetch lists those that are still open.
            batches = batches[: intact.argmin() + 1]
    batches = batches[batches["next"] > from_offset]
    next_offset = int(batches["next"][-1]) if len(batches) else from_offset
    batches = batches[_committed(batches, aborted)]

    if (batches["flags"] & _CODEC_MASK).any() or (batches["magic"] != 2).any():
        buffer, done = _inflate(data, batches, unreadable)
        if done < len(batches):
            batches, next_offset = batches[:done], int(batches["base"][done])
    packed, offsets, times_ms, malformed, next_offset = _read_records(buffer, batches, from_offset, next_offset)
    unreadable += [(offset, "its record batch is malformed") for offset in malformed]
    unreadable = sorted(batch for batch in unreadable if batch[0] < next_offset)
    return Records(msgspec.msgpack.decode(packed.data), offsets, times_ms, next_offset, unreadable, len(packed))


def _intact(data: bytes, batches: np.ndarray) -> np.ndarray:
    """Which batches match their checksums."""
    view, magic = memoryview(data), batches["magic"]
    spans = zip(batches["checked"].tolist(), batches["end"].tolist(), strict=True)
    found = np.array([crc32c(view[start:end]) for start, end in spans], np.int64)
    for index in np.flatnonzero(magic != 2).tolist():
        is_old = magic[index] in (0, 1)
        found[index] = zlib.crc32(view[batches["checked"][index] : batches["end"][index]]) if is_old else -1
    return (found == batches["crc"]) & (batches["base"] >= 0) & (batches["next"] > batches["base"])


def _pass_over_damage(batches: np.ndarray, intact: np.ndarray, from_offset: int) -> list[tuple[int, str]]:
    """Empty the damaged batches, and give them offsets that lead past them but past no record of another batch."""
    base, next_offset = batches["base"].tolist(), batches["next"].tolist()
    # No checksum covers a batch's offset. Of two that overlap, one that follows on from what came before is right.
    misplaced, kept = np.zeros(len(batches), bool), list[int]()
    for index in np.flatnonzero(intact).tolist():
        if kept and base[index] < next_offset[kept[-1]]:
            before = next_offset[kept[-2]] if len(kept) > 1 else from_offset
            if base[kept[-1]] <= before or base[index] < before:
                misplaced[index] = True
                continue
            misplaced[kept.pop()] = True
        kept.append(index)
    intact &= ~misplaced

    unreadable, position = [], from_offset
    for index, batch in enumerate(batches):
        if not intact[index]:
            following = bisect(kept, index)
            limit = base[kept[following]] if following < len(kept) else _MAX_OFFSET
            first = base[index] if not misplaced[index] and position < base[index] < limit else position
            # A header says in two ways how many records follow. Unless they agree, only the first is surely here.
            agrees = not misplaced[index] and first < base[index] + int(batch["count"]) == next_offset[index]
            batch["base"], batch["next"] = first, min(next_offset[index] if agrees else first + 1, limit)
            batch["magic"], batch["flags"], batch["count"], batch["start"] = 2, 0, 0, batch["end"]
            why = "has an offset that is out of order" if misplaced[index] else "does not match its checksum"
            unreadable.append((first, f"its record batch {why}"))
        position = max(position, int(batch["next"]))
    return unreadable


def _committed(batches: np.ndarray, aborted: list[tuple[int, int]]) -> np.ndarray:
    is_marker = (batches["flags"] & _CONTROL) != 0
    wanted = ~is_marker
    for producer, first_offset in aborted:
        own = (batches["producer"] == producer) & (batches["base"] >= first_offset)
        before_marker = np.cumsum(own & is_marker) == 0
        wanted &= ~(own & before_marker & ((batches["flags"] & _TRANSACTIONAL) != 0))
    return wanted


def _inflate(data: bytes, batches: np.ndarray, unreadable: list[tuple[int, str]]) -> tuple[np.ndarray, int]:
    """Decompress batches into one buffer, and point them at it. Stops early when that has been much work."""
    bodies, size, failures = [], 0, 0
    for index, (start, end, magic, flags, base) in enumerate(
        batches[["start", "end", "magic", "flags", "base"]].tolist()
    ):
        try:
            if magic != 2:
                raise ValueError("it is in the message format of Kafka 0.10 or older")
            body = decompress(flags & _CODEC_MASK, data[start:end])
        except ValueError as error:
            unreadable.append((base, f"its record batch cannot be read: {error}"))
            body, batches["count"][index] = b"", 0
            failures += magic == 2  # each may have been inflated to the limit first
        batches["start"][index], batches["end"][index] = size, size + len(body)
        bodies.append(body)
        size += len(body)
        if size > 4 * MAX_BATCH_BYTES or failures >= 4:
            break
    return np.frombuffer(b"".join(bodies), np.uint8), len(bodies)


def pack(
    values: Sequence[bytes],
    time_ms: int,
    keys: Sequence[bytes] | None = None,
    *,
    partitions: int = 1,
    first: int = 0,
) -> list[tuple[int, bytes]]:
    """Batches and their partitions, counted from `first`. Keys choose among `partitions` as in Kafka's Java client."""
    if not len(values):
        return []
    heads, bodies = Texts.of(keys if keys is not None else []), Texts.of(values)
    buffer, spans = _write_batches(heads.content, heads.edges, bodies.content, bodies.edges, partitions, time_ms)
    batches = []
    for partition, start, end in spans:
        batch = buffer.data[start:end]
        batch[_CRC_AT:_CRC_END] = crc32c(batch[_CRC_END:]).to_bytes(4)
        batches.append((first + partition, bytes(batch)))
    return batches


@inline_kernel
def _get(buffer: np.ndarray, at: int, width: int) -> int:
    """A signed big-endian integer."""
    number = np.int64(np.int8(buffer[at]))
    for index in range(at + 1, at + width):
        number = (number << 8) | np.int64(buffer[index])
    return int(number)


@inline_kernel
def _put(buffer: np.ndarray, at: int, width: int, number: int) -> int:
    for index in range(width):
        buffer[at + index] = (number >> (8 * (width - 1 - index))) & 0xFF
    return at + width


@inline_kernel
def _get_varint(buffer: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """The number and the next position, which is past `end` if the number is cut off."""
    number, shift = 0, 0
    while at < end and shift < 64:
        byte = int(np.int64(buffer[at]))
        number |= (byte & 0x7F) << shift
        at += 1
        if byte < 0x80:
            return ((number >> 1) & 0x7FFFFFFFFFFFFFFF) ^ -(number & 1), at
        shift += 7
    return 0, end + 1


@inline_kernel
def _put_varint(buffer: np.ndarray, at: int, number: int) -> int:
    number = (number << 1) ^ (number >> 63)
    while number >= 0x80:
        buffer[at] = (number & 0x7F) | 0x80
        number >>= 7
        at += 1
    buffer[at] = number
    return at + 1


@inline_kernel
def _varint_bytes(number: int) -> int:
    return 1 + (number >= 1 << 6) + (number >= 1 << 13) + (number >= 1 << 20) + (number >= 1 << 27)


@compiled()
def _find_batches(buffer: np.ndarray, batches: np.ndarray) -> np.ndarray:
    """A fetch may end in the middle of a batch, which is left for the next."""
    at = count = 0
    while at + _CRC_AT <= len(buffer) and count < len(batches):
        end = at + _LENGTH_END + _get(buffer, at + 8, 4)
        magic, base = _get(buffer, at + 16, 1), _get(buffer, at, 8)
        if end > len(buffer):
            break
        if end < at + (_HEADER_BYTES if magic == 2 else _OLD_MESSAGE_BYTES):
            magic, end = -1, len(buffer)  # no batch is that short, and nothing says where the next one starts
        batch = batches[count]
        batch.magic, batch.base, batch.end = magic, base if base < _MAX_OFFSET else -1, end
        batch.start, batch.next, batch.flags, batch.producer, batch["count"] = end, batch.base + 1, 0, -1, 0
        batch.checked = at + (_CRC_END if magic == 2 else _OLD_CRC_END)
        batch.crc = _get(buffer, batch.checked - 4, 4) & 0xFFFFFFFF
        if magic == 2:
            batch.start = at + _HEADER_BYTES
            batch.flags = _get(buffer, at + 21, 2)
            batch.next += _get(buffer, at + 23, 4)
            batch.first_ms, batch.last_ms = _get(buffer, at + 27, 8), _get(buffer, at + 35, 8)
            batch.producer, batch["count"] = _get(buffer, at + 43, 8), _get(buffer, at + 57, 4)
        at, count = end, count + 1
    return batches[:count]


@compiled()
def _read_records(
    buffer: np.ndarray, batches: np.ndarray, from_offset: int, next_offset: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[int], int]:
    """The values come as one msgpack array, because msgspec makes a list of bytes faster than anything else can.

    Also returns the offsets of malformed batches, and `next_offset`, lowered if not all records were taken.
    """
    most = 0
    for batch in batches:
        most += max(0, min(batch["count"], batch.end - batch.start))
    most = min(most, MAX_RECORDS)
    packed = np.empty(5 + len(buffer) + 5 * most, np.uint8)
    offsets, times_ms = np.empty(most, np.int64), np.empty(most, np.int64)
    malformed = [0][:0]
    filled, count = 5, 0
    for batch in batches:
        at, left, previous, before = batch.start, batch["count"], -1, (filled, count)
        while left > 0:
            length, at = _get_varint(buffer, at, batch.end)
            end = at + length if 0 <= length <= batch.end - at else 0
            delta_ms, at = _get_varint(buffer, at + 1, end)
            delta, at = _get_varint(buffer, at, end)
            key_length, at = _get_varint(buffer, at, end)
            value_length, at = _get_varint(buffer, at + min(max(key_length, 0), end), end)
            if at > end or value_length > end - at or not previous < delta < batch.next - batch.base:
                break
            if batch.base + delta >= from_offset:
                if count == most:
                    next_offset = batch.base + delta
                    break
                offsets[count] = batch.base + delta
                times_ms[count] = batch.last_ms if batch.flags & _APPEND_TIME else batch.first_ms + delta_ms
                count += 1
                if value_length < 0:
                    filled = _put(packed, filled, 1, 0xC0)
                else:
                    filled = _put(packed, _put(packed, filled, 1, 0xC6), 4, value_length)
                    filled = copy(packed, filled, buffer, at, value_length)
            at, left, previous = end, left - 1, delta
        if next_offset < batch.next:
            break
        if left or at != batch.end:
            malformed.append(batch.base)
            filled, count = before
    _put(packed, _put(packed, 0, 1, 0xDD), 4, count)
    return packed[:filled], offsets[:count], times_ms[:count], malformed, next_offset


@inline_kernel
def _murmur2(keys: np.ndarray, start: int, end: int) -> int:
    key = keys[start:end]
    mix, mask = 0x5BD1E995, 0xFFFFFFFF
    whole = len(key) & ~3
    state = 0x9747B28C ^ len(key)
    for word in key[:whole].view(np.uint32):
        mixed = (int(np.int64(word)) * mix) & mask
        state = ((state * mix) ^ ((mixed ^ (mixed >> 24)) * mix)) & mask
    if whole < len(key):
        for index in range(whole, len(key)):
            state ^= int(np.int64(key[index])) << (8 * (index - whole))
        state = (state * mix) & mask
    state = ((state ^ (state >> 13)) * mix) & mask
    return (state ^ (state >> 15)) & 0x7FFFFFFF


@compiled()
def _write_batches(
    keys: np.ndarray, key_ends: np.ndarray, values: np.ndarray, value_ends: np.ndarray, partitions: int, time_ms: int
) -> tuple[np.ndarray, list[tuple[int, int, int]]]:
    """One buffer, and each batch's partition, start and end. The checksums are left to fill in."""
    total, keyed = len(value_ends) - 1, len(key_ends) > 1
    partition = np.zeros(total, np.int64)
    if keyed and partitions > 1:
        for record in range(total):
            partition[record] = _murmur2(keys, key_ends[record], key_ends[record + 1]) % partitions
    order, starts = np.empty(total, np.int64), np.zeros(partitions + 1, np.int64)
    for record in range(total):
        starts[partition[record] + 1] += 1
    starts = np.cumsum(starts)
    for record in range(total):
        order[starts[partition[record]]] = record
        starts[partition[record]] += 1

    buffer = np.empty(len(keys) + len(values) + total * (_RECORD_OVERHEAD + _HEADER_BYTES), np.uint8)
    spans = [(0, 0, 0)][:0]
    at = done = 0
    while done < total:
        start, count, own = at, 0, partition[order[done]]
        at += _HEADER_BYTES
        while done < total and partition[order[done]] == own:
            record = order[done]
            key_length = key_ends[record + 1] - key_ends[record] if keyed else -1
            value_length = value_ends[record + 1] - value_ends[record]
            length = 3 + _varint_bytes(count) + _varint_bytes(key_length) + _varint_bytes(value_length)
            length += max(key_length, 0) + value_length
            if count and at + 5 + length - start > MAX_BATCH_BYTES:
                break
            at = _put(buffer, _put_varint(buffer, at, length), 2, 0)  # no attributes, and the batch's own time
            at = _put_varint(buffer, _put_varint(buffer, at, count), key_length)
            if keyed:
                at = copy(buffer, at, keys, key_ends[record], key_length)
            at = copy(buffer, _put_varint(buffer, at, value_length), values, value_ends[record], value_length)
            at = _put(buffer, at, 1, 0)  # no headers
            count, done = count + 1, done + 1
        field = start
        for width, number in (
            (8, 0),  # base offset
            (4, at - start - _LENGTH_END),
            (4, -1),  # leader epoch
            (1, 2),  # format
            (4, 0),  # checksum
            (2, 0),  # flags
            (4, count - 1),
            (8, time_ms),
            (8, time_ms),
            (8, -1),  # producer id, epoch and sequence: none
            (6, -1),
            (4, count),
        ):
            field = _put(buffer, field, width, number)
        spans.append((own, start, at))
    return buffer, spans
