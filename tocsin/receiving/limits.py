"""How large a request may be, and the steps that could make it larger."""

import io
import zlib
from collections.abc import Iterable
from gzip import GzipFile
from http import HTTPStatus
from itertools import batched

import pyarrow as pa

from stream.formats.base import Fault
from stream.kafka.compression import snappy_length

MAX_BODY_BYTES = 20 << 20  # what OTLP recommends
MAX_INFLATED_BYTES = 32 << 20  # as in Prometheus's own receiver
MAX_SAMPLES = 1_000_000
# Both protocols let samples share their labels, so a small request can stand for gigabytes of them.
MAX_LABEL_BYTES = 256 << 20


class Refusal(Exception):
    """A request of which nothing is taken."""

    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def too_large(what: str) -> Refusal:
    return Refusal(HTTPStatus.CONTENT_TOO_LARGE, f"the request has over {what}: send smaller batches")


def check_count(count: int) -> None:
    if count > MAX_SAMPLES:
        raise too_large(f"{MAX_SAMPLES:,} samples, series or symbols")


def listed_keys(keys: Iterable[bytes | Fault]) -> list[bytes | Fault]:
    listed: list[bytes | Fault] = []
    size = 0
    for some in batched(keys, 1024, strict=False):
        listed += some
        size += sum(map(len, some))
        check_count(len(listed))
        if size > MAX_LABEL_BYTES:
            raise too_large(f"{MAX_LABEL_BYTES >> 20} MiB of names and labels, counted for each sample")
    return listed


def inflate(body: bytes, encoding: str) -> bytes:
    """`encoding` is `snappy`, `gzip` or `identity`."""
    try:
        if encoding == "snappy":
            if (size := snappy_length(body)) <= MAX_INFLATED_BYTES:
                body = pa.decompress(body, size, "snappy", asbytes=True)
        else:
            body = GzipFile(fileobj=io.BytesIO(body)).read(MAX_INFLATED_BYTES + 1) if encoding == "gzip" else body
            size = len(body)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise Refusal(HTTPStatus.BAD_REQUEST, f"the body is not valid {encoding}: {error}") from None
    if size > MAX_INFLATED_BYTES:
        raise too_large(f"{MAX_INFLATED_BYTES >> 20} MiB when decompressed")
    return body
