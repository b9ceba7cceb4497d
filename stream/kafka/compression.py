"""The compression codecs of Kafka's record batches, within a bound on memory."""

from collections.abc import Iterator

import pyarrow as pa

# A compressed batch may grow to this. Producers stay near 1 MiB; Kafka's Java client buffers 32 MiB in all.
MAX_INFLATED_BYTES = 64 << 20

_CODECS = {1: "gzip", 2: "snappy", 3: "lz4", 4: "zstd"}
_SNAPPY_BLOCKS = b"\x82SNAPPY\x00"


def decompress(codec: int, body: bytes) -> bytes:
    """`codec` is Kafka's number for it. Raises ValueError, whatever is wrong."""
    if not codec or not body:
        return body
    if codec not in _CODECS:
        raise ValueError(f"its compression codec, number {codec}, is unknown")
    pieces, size = [], 0
    try:
        if _CODECS[codec] == "snappy":
            for block in _snappy_blocks(body):
                size += (length := snappy_length(block))
                if size > MAX_INFLATED_BYTES:
                    break
                pieces.append(pa.decompress(block, length, "snappy", asbytes=True))
        else:
            with pa.CompressedInputStream(pa.BufferReader(body), _CODECS[codec]) as source:
                while size <= MAX_INFLATED_BYTES and (piece := source.read(1 << 18)):
                    pieces.append(piece)
                    size += len(piece)
    except (OSError, pa.ArrowException) as error:
        raise ValueError(str(error)) from None
    if size > MAX_INFLATED_BYTES:
        raise ValueError(f"it is over {MAX_INFLATED_BYTES >> 20} MiB when decompressed")
    return b"".join(pieces)


def _snappy_blocks(body: bytes) -> Iterator[bytes]:
    """Java's producer writes a header and length-prefixed blocks; librdkafka writes one bare block."""
    if not body.startswith(_SNAPPY_BLOCKS):
        yield body
        return
    at = 16
    while at < len(body):
        end = at + 4 + int.from_bytes(body[at : at + 4])
        yield body[at + 4 : end]
        at = end


def snappy_length(block: bytes) -> int:
    """The varint that a block starts with."""
    length = 0
    for index, byte in enumerate(block[:5]):
        length |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return length
    raise ValueError("a Snappy block does not start with its length")
