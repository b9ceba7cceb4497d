"""Record batches as Kafka's other clients write them."""

import gzip

import pyarrow as pa
from aiokafka.record.util import calc_crc32c
from kafka.record.default_records import DefaultRecordBatchBuilder


def their_batch(values, base=0, *, producer=-1, flags=0, times_ms=None, body=lambda plain: plain):
    builder = DefaultRecordBatchBuilder(2, 0, False, producer, 0, 0, 1 << 30)
    for index, value in enumerate(values):
        builder.append(index, times_ms[index] if times_ms else 1000, b"key", value, [("header", b"text")])
    whole = bytes(builder.build())
    return sealed(base.to_bytes(8) + whole[8:21] + flags.to_bytes(2) + whole[23:61] + body(whole[61:]))


def sealed(batch):
    """With its length and checksum made right."""
    return batch[:8] + (len(batch) - 12).to_bytes(4) + batch[12:17] + calc_crc32c(batch[21:]).to_bytes(4) + batch[21:]


def java_snappy(plain):
    blocks = [pa.compress(part, "snappy", asbytes=True) for part in (plain[:100], plain[100:])]
    return b"\x82SNAPPY\x00" + bytes(8) + b"".join(len(block).to_bytes(4) + block for block in blocks)


COMPRESSORS = [
    (1, lambda plain: gzip.compress(plain, mtime=0)),
    (2, java_snappy),
    (2, lambda plain: pa.compress(plain, "snappy", asbytes=True)),
    (3, lambda plain: pa.compress(plain, "lz4", asbytes=True)),
    (4, lambda plain: pa.compress(plain, "zstd", asbytes=True)),
]
