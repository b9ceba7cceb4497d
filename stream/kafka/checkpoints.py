"""Checkpoints: an engine's arrays as chunks in the checkpoints topic.

Writing the chunks changes nothing. A checkpoint counts once its `Pointer` is committed with the partition's offset, and
Kafka refuses the commit of an instance that has lost the partition. So a torn or late one is never loaded.
"""

import os
import zlib
from collections.abc import Iterator

import msgspec
import numpy as np
import pyarrow as pa
from aiokafka.structs import TopicPartition

from detectors.base import Arrays
from detectors.errors import TocsinError
from stream.kafka.log import Marks, NewerFormat
from stream.kafka.wire import Wire

FORMAT_VERSION = 1
CHUNK_BYTES = 768 << 10  # before compression, so that any chunk fits in a batch
_LANE = "checkpoints"
_ID_BYTES, _INDEX_BYTES = 8, 4
_LZ4 = pa.Codec("lz4_raw")


class CheckpointLost(TocsinError):
    """Retention or an administrator has removed some of it, or it is damaged."""


class Pointer(msgspec.Struct, frozen=True, kw_only=True):
    version: int = FORMAT_VERSION
    id: bytes
    log_offset: int  # the state is that after all records below this offset of the samples topic
    earlier_log_offset: int  # that of the checkpoint before: where to warm up from if this one is lost
    first: int  # its chunks are among these offsets of the checkpoints topic
    last: int
    chunks: int
    checksum: int
    state_bytes: int


class Extras(msgspec.Struct):
    """The state of a partition that is outside its engine."""

    marks: Marks = msgspec.field(default_factory=Marks)
    # Series whose batches fail, and when to try them again.
    quarantined: dict[bytes, int] = msgspec.field(default={}, name="set_aside")


class _Header(msgspec.Struct):
    extras: Extras
    arrays: list[tuple[str, str, tuple[int, ...]]]


def _bytes_of(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1).view(np.uint8)


def _pieces(data: np.ndarray) -> Iterator[np.ndarray]:
    return (data[start : start + CHUNK_BYTES] for start in range(0, len(data), CHUNK_BYTES))


def to_chunks(arrays: Arrays, extras: Extras) -> list[bytes]:
    """The header's length, the header, then each array. Compressed piece by piece, to need little memory."""
    layout = [(name, array.dtype.str, array.shape) for name, array in arrays.items()]
    header = np.frombuffer(msgspec.msgpack.encode(_Header(extras, layout)), np.uint8)
    parts = (np.array([len(header)], "<i8"), header, *arrays.values())
    return [_LZ4.compress(piece, asbytes=True) for part in parts for piece in _pieces(_bytes_of(part))]


def from_chunks(chunks: list[bytes]) -> tuple[Arrays, Extras]:
    remaining = iter(chunks)

    def read(shape: tuple[int, ...], dtype: str) -> np.ndarray:
        array = np.zeros(shape, dtype)
        for piece in _pieces(_bytes_of(array)):
            piece[:] = np.frombuffer(_LZ4.decompress(next(remaining), len(piece)), np.uint8)
        return array

    header = msgspec.msgpack.decode(read((int(read((), "<i8")),), "u1").data, type=_Header)
    return {name: read(shape, dtype) for name, dtype, shape in header.arrays}, header.extras


async def write(wire: Wire, tp: TopicPartition, chunks: list[bytes], **about: int) -> Pointer:
    """Empties `chunks` as it goes."""
    identity, count, checksum, offsets = os.urandom(_ID_BYTES), len(chunks), 0, []
    chunks.reverse()
    while chunks:
        labels, values, size = list[bytes](), list[bytes](), 0
        while chunks and (not values or size + len(chunks[-1]) < CHUNK_BYTES):
            labels.append(identity + (count - len(chunks)).to_bytes(_INDEX_BYTES))
            checksum, size = zlib.crc32(chunks[-1], checksum), size + len(chunks[-1]) + 100
            values.append(labels[-1] + chunks.pop())
        # Keys that never repeat keep it whole even in a topic that someone has made compacted.
        [offset] = await wire.send(wire.batches(tp.topic, values, labels, tp.partition), _LANE)
        offsets += [offset, offset + len(values) - 1]
    return Pointer(id=identity, first=offsets[0], last=offsets[-1], chunks=count, checksum=checksum, **about)


async def read(wire: Wire, tp: TopicPartition, pointer: Pointer) -> list[bytes]:
    if pointer.version > FORMAT_VERSION:
        raise NewerFormat(f"a checkpoint has format {pointer.version}; this tocsin reads {FORMAT_VERSION}: upgrade it")
    chunks: list[bytes] = []
    offset, checksum = pointer.first, 0
    while offset <= pointer.last:
        for fetched in await wire.fetch(wire.leader(tp), {tp: offset}, 0, _LANE):
            if fetched.started_over or fetched.end_offset <= offset:
                raise CheckpointLost(f"it is no longer in {tp.topic}")
            offset = fetched.records.next_offset
            # Between them may be repeats of a retried request, and the chunks of an instance that lost the partition.
            for value in filter(None, fetched.records.values):
                if value.startswith(pointer.id + len(chunks).to_bytes(_INDEX_BYTES)):
                    chunks.append(value[_ID_BYTES + _INDEX_BYTES :])
                    checksum = zlib.crc32(chunks[-1], checksum)
    if (len(chunks), checksum) != (pointer.chunks, pointer.checksum):
        raise CheckpointLost("it is incomplete or damaged")
    return chunks


async def delete_before(wire: Wire, tp: TopicPartition, offset: int) -> None:
    await wire.delete_before(tp, offset, _LANE)
