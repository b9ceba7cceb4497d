"""Requests as senders make them, and a running receiver to send them to.

Remote write is spelt out byte by byte from its specifications, so that it does not share the receiver's schema.
"""

import re
import struct
import urllib.error
import urllib.request
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from stream.formats.received import Received
from stream.kafka.topics import ReceiverTopics
from tests.support.deployment import LIMIT_S
from tests.support.programs import service

STALE = struct.pack("<Q", 0x7FF0000000000002)
COUNTER, GAUGE, HISTOGRAM, GAUGEHISTOGRAM, SUMMARY, INFO = range(1, 7)
HEADERS = {
    1: {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy"},
    2: {"Content-Type": "application/x-protobuf;proto=io.prometheus.write.v2.Request", "Content-Encoding": "snappy"},
}


class Series(NamedTuple):
    labels: object  # a dict, or pairs
    samples: tuple = ()  # of time and value
    histograms: tuple = ()  # of time, count, sum and reset hint
    type: int = 0  # for 2.0
    exemplars: int = 0


def varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, int):
        return varint(number << 3) + varint(value) if value else b""
    value = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(value)) + value


def double(number, value):
    bits = value if value is STALE else struct.pack("<d", value)
    return varint(number << 3 | 1) + bits if any(bits) else b""


def write_request(version, *series, metadata=()):
    symbols, body = {"": 0}, []
    for one in series:
        pairs = one.labels.items() if isinstance(one.labels, dict) else one.labels
        if version == 1:
            parts = [field(1, field(1, name) + field(2, text)) for name, text in pairs]
        else:
            refs = [symbols.setdefault(text, len(symbols)) for pair in pairs for text in pair]
            parts = [field(1, b"".join(map(varint, refs))), field(5, field(1, one.type))]
        parts += [field(2, double(1, value) + field(2, time_ms)) for time_ms, value in one.samples]
        for time_ms, count, total, hint in one.histograms:
            counted = field(1, count) if isinstance(count, int) else double(2, count)
            parts.append(field(5 - version, counted + double(3, total) + field(14, hint) + field(15, time_ms)))
        parts += [field(2 + version, double(2, 1.5))] * one.exemplars
        body.append(field(1 if version == 1 else 5, b"".join(parts)))
    body += [field(3, field(1, type) + field(2, family) + field(4, "Some help.")) for family, type in metadata]
    return b"".join([field(4, text) for text in symbols if version == 2] + body)


def snappy(body):
    return pa.compress(body, "snappy", asbytes=True)


class Answer(NamedTuple):
    status: int
    body: bytes
    headers: dict


def post(url, body, headers, tls=None):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls))
    try:
        response = opener.open(urllib.request.Request(url, body, headers), timeout=LIMIT_S)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return Answer(response.status, response.read(), response.headers)


@contextmanager
def receiver(deployment, **variables):
    """`tocsin receive`, with its `.url`, and `.write` to send it series."""
    with service(deployment, "receive", "--port", 0, **variables) as process:
        process.url = url = re.search(r"(http\S+)/api/v1/write", process.said())[1]
        process.write = lambda version, *series, **more: post(
            f"{url}/api/v1/write", snappy(write_request(version, *series, **more)), HEADERS[version]
        )
        deployment.run(deployment.wire.watch(ReceiverTopics.of(deployment.settings)))
        yield process


def received(deployment):
    """All that receivers have written, as a router reads it."""
    records = deployment.raw(ReceiverTopics.of(deployment.settings).received)
    samples, rejected = Received(deployment.settings.input[0]).decode(records, np.zeros(len(records)))
    assert not rejected
    return samples
