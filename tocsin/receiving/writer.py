"""From a request's samples to Kafka's acknowledgement."""

import asyncio
import zlib
from http import HTTPStatus

import numpy as np

from stream.formats.received import encode_received
from stream.kafka.wire import Batch, Wire
from stream.samples import Samples
from tocsin.receiving.limits import Refusal

ACK_LIMIT_S = 5  # OpenTelemetry's SDKs give up after 10, retries included


class Writer:
    def __init__(self, wire: Wire, topic: str) -> None:
        self._wire, self._topic = wire, topic
        self._overdue: set[asyncio.Task[list[int]]] = set()

    def obstacle(self) -> str | None:
        """Why nothing can be written now."""
        if not self._overdue:
            return None
        causes = sorted(set(self._wire.troubles.lasting.values()))
        return "cannot write to Kafka: " + ("; ".join(causes) or f"it has not answered for {ACK_LIMIT_S} seconds")

    def batches(self, samples: Samples) -> list[Batch]:
        """Thread-safe. Every receiver gives a series the same partition, which keeps its samples in order."""
        hashes = np.fromiter(map(zlib.crc32, samples.keys), np.int64, len(samples.keys))
        owners = (hashes % max(1, self._wire.partition_count(self._topic)))[samples.series]
        batches = []
        for owner in np.flatnonzero(np.bincount(owners)).tolist():
            records = list(encode_received(samples.take(owners == owner)))
            batches += self._wire.batches(self._topic, records, partition=owner)
        return batches

    def check(self) -> None:
        if obstacle := self.obstacle():
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, obstacle)

    async def write(self, batches: list[Batch]) -> None:
        """Returns once Kafka has acknowledged them all.

        A write that takes too long is refused, but goes on: its end shows that Kafka is back. No other starts until
        then, so that the senders' retries do not pile up. The engine drops the samples that come twice.
        """
        self.check()
        sending = asyncio.create_task(self._wire.send(batches))
        try:
            await asyncio.wait([sending], timeout=ACK_LIMIT_S)
        finally:
            if not sending.done():
                self._overdue.add(sending)
                sending.add_done_callback(self._overdue.discard)
        if not sending.done():
            self.check()
        sending.result()
