"""What the server needs of a protocol."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from http import HTTPStatus
from typing import NamedTuple

import numpy as np
from aiohttp import web

from stream.formats.base import Fault, Faults, Rows, checked
from stream.samples import Samples
from tocsin.receiving.limits import Refusal, listed_keys
from tocsin.receiving.metadata import Statement


class Content(NamedTuple):
    """What a request holds."""

    samples: Samples  # the good ones
    bad: list[Fault]  # one for each of the others
    statements: Collection[Statement] = ()
    counts: Mapping[str, int] = {}  # of what is accepted, by kind, if the protocol reports them

    @classmethod
    def of(cls, rows: Rows, faults: Faults, time_unit: str) -> Content:
        # A time of arrival in place of a sample's own would differ when the request is sent again.
        no_times = np.full(len(rows.record) and rows.record.max() + 1, -1)
        samples, _ = checked(rows._replace(keys=listed_keys(rows.keys)), no_times, faults, time_unit)
        return cls(samples, [fault for _, fault in faults])

    @property
    def complaint(self) -> str:
        return f"{len(self.bad):,} of the request's samples refused, and the rest taken: {self.bad[0].reason}"


class Protocol(ABC):
    name: str
    path: str
    encodings: tuple[str, ...]  # the first is assumed where a request names none

    @abstractmethod
    def variant(self, request: web.Request) -> str:
        """Which form of the protocol the Content-Type names. Raises Refusal."""

    @abstractmethod
    def read(self, body: bytes, variant: str) -> Content:
        """Runs in a thread, for one request at a time. Raises Refusal."""

    @abstractmethod
    def answer(self, request: web.Request, content: Content) -> web.Response:
        """Once Kafka has the good samples."""

    @abstractmethod
    def refuse(self, request: web.Request, refusal: Refusal) -> web.Response: ...


def unsupported(header: str, given: str, supported: Collection[str]) -> Refusal:
    reason = f"{header} {given[:100]!r} is not supported here; send {' or '.join(supported)}"
    return Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, reason)
