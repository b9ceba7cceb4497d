"""The records of the samples topic as bytes: a version byte, then one msgpack value."""

import math
from collections.abc import Iterator

import msgspec
import numpy as np
import pyarrow as pa

from detectors.errors import TocsinError
from stream.log_records import Act, Ask, Block, Part, Record, Switch, Teach, Tick
from stream.samples import Samples
from stream.texts import Texts

# Blocks, ticks and switches are as in format 1, and say so.
FORMAT_VERSION = 2
# Widest first, so that each stays aligned.
_COLUMNS = {"time_ms": "<i8", "value": "<f8", "origin": "<i8", "series": "<i4", "channel": "<i4", "counter": "u1"}
_CELL_BYTES = sum(np.dtype(dtype).itemsize for dtype in _COLUMNS.values())
_MAX_BODY_BYTES = 64 << 20
_ZSTD = pa.Codec("zstd", 1)


class LogError(TocsinError):
    """Bytes that are not a record."""


class NewerFormat(TocsinError):
    """Something stored by a later version of tocsin."""


class _Block(msgspec.Struct, tag=0, array_like=True):
    parts: list[Part]
    body_bytes: int
    body: bytes  # zstd of the columns, then in msgpack the keys' sizes, the keys and the channel names


class _Tick(msgspec.Struct, tag=1, array_like=True):
    tick: Tick


class _Switch(msgspec.Struct, tag=2, array_like=True):
    switch: Switch


class _Act(msgspec.Struct, tag=3, array_like=True):
    act: Act


class _Ask(msgspec.Struct, tag=4, array_like=True):
    ask: Ask


class _Array(msgspec.Struct, array_like=True):
    shape: tuple[int, ...]
    body: bytes  # zstd


class _Teach(msgspec.Struct, tag=5, array_like=True):
    state: dict[str, _Array]
    id: str


class _AnyFormat(msgspec.Struct, array_like=True):
    """How a record starts in every format, later ones included."""

    tag: int
    content: list | dict


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Block | _Tick | _Switch | _Act | _Ask | _Teach).decode
_decode_any = msgspec.msgpack.Decoder(_AnyFormat).decode
_decode_names = msgspec.msgpack.Decoder(tuple[bytes, bytearray, list[str]]).decode


def encode_record(record: Record) -> bytes:
    match record:
        case Block(samples, parts):
            columns = [np.ascontiguousarray(getattr(samples, name), dtype).data for name, dtype in _COLUMNS.items()]
            names = samples.keys.sizes.astype("<u4").data, samples.keys.content.data, samples.channels
            body = b"".join([*columns, _encode(names)])
            return b"\1" + _encode(_Block(parts, len(body), _ZSTD.compress(body, asbytes=True)))
        case Tick():
            return b"\1" + _encode(_Tick(record))
        case Switch():
            return b"\1" + _encode(_Switch(record))
        case Act():
            return b"\2" + _encode(_Act(record))
        case Ask():
            return b"\2" + _encode(_Ask(record))
        case Teach(identity, state):
            arrays = {
                name: _Array(one.shape, _ZSTD.compress(one.tobytes(), asbytes=True)) for name, one in state.items()
            }
            return b"\2" + _encode(_Teach(arrays, identity))


def encode_within(block: Block, limit_bytes: int) -> Iterator[bytes]:
    """The block as one record, or cut between samples into as many as it takes. A part is in order of offset."""
    samples = block.samples
    if len(samples) * _CELL_BYTES + len(samples.keys.content) <= _MAX_BODY_BYTES // 8:
        encoded = encode_record(block)
        if len(encoded) <= limit_bytes:
            yield encoded
            return
    cuts = samples.cuts()
    cut = int(cuts[len(cuts) // 2]) if len(cuts) else len(samples) // 2
    first, second = block.take(np.arange(cut)), block.take(np.arange(cut, len(samples)))
    if len(first.parts) + len(second.parts) > len(block.parts):
        first.parts[-1].next_offset = int(second.samples.origin[0])
    yield from encode_within(first, limit_bytes)
    yield from encode_within(second, limit_bytes)


def decode_record(data: bytes) -> Record:
    try:
        # JSON and text start at 9 or above. Someone's stray binary message may not, but it has another shape.
        if data and FORMAT_VERSION < data[0] < 9 and _decode_any(memoryview(data)[1:]):
            raise NewerFormat(
                f"the samples topic holds format {data[0]}; this tocsin reads {FORMAT_VERSION}: upgrade it"
            )
        if not data or not 1 <= data[0] <= FORMAT_VERSION:
            raise ValueError("it has no format version")
        match stored := _decode(memoryview(data)[1:]):
            case _Block():
                return Block(_samples_of(stored), stored.parts)
            case _Teach():
                return Teach(stored.id, {name: _array_of(one) for name, one in stored.state.items()})
        return msgspec.structs.astuple(stored)[0]
    except (ValueError, OSError, RecursionError, msgspec.DecodeError) as error:
        raise LogError(f"not a record of the samples topic: {error}") from None


def _array_of(stored: _Array) -> np.ndarray:
    if not 0 <= (size := math.prod(stored.shape)) <= _MAX_BODY_BYTES:
        raise ValueError("its size is out of range")
    return np.frombuffer(_ZSTD.decompress(stored.body, size), np.uint8).reshape(stored.shape)


def _samples_of(stored: _Block) -> Samples:
    sizes = [part.cells for part in stored.parts]
    cells = sum(sizes)
    if min(sizes, default=0) < 0 or not cells * _CELL_BYTES <= stored.body_bytes <= _MAX_BODY_BYTES:
        raise ValueError("its size is out of range")
    body = memoryview(_ZSTD.decompress(stored.body, stored.body_bytes))
    columns, start = {}, 0
    for name, dtype in _COLUMNS.items():
        columns[name] = np.frombuffer(body, dtype, cells, start)
        start += columns[name].nbytes
    key_sizes, key_content, channels = _decode_names(body[start:])
    keys = Texts.sized(key_content, np.frombuffer(key_sizes, "<u4"))
    for indexes, names in ((columns["series"], keys), (columns["channel"], channels)):
        if cells and indexes.view("<u4").max() >= len(names):
            raise ValueError("an index is out of range")
    return Samples(keys, channels, **columns)


class Marks(msgspec.Struct):
    """How much of each input partition one partition of the log has delivered.

    A router that takes over starts at the last commit, and so sends some input again. Left in, those samples would be
    rejected as late.
    """

    seen: dict[str, tuple[int, int]] = {}  # by "topic/partition": the epoch, and the next offset

    def unseen(self, record: Record) -> Record | None:
        if not isinstance(record, Block):
            return record
        fresh = record.samples.origin >= record.per_cell(list(map(self._first_unseen, record.parts)))
        if fresh.all():
            return record
        return record.take(np.flatnonzero(fresh)) if fresh.any() else None

    def _first_unseen(self, part: Part) -> int:
        """An offset. The part counts as seen from now on."""
        source = f"{part.topic}/{part.partition}"
        epoch, next_offset = self.seen.get(source, (0, 0))
        self.seen[source] = max((epoch, next_offset), (part.epoch, part.next_offset))
        return next_offset if part.epoch == epoch else 0
