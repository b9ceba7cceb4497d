"""Sending samples by remote write 1.0."""

import time
from collections import Counter
from functools import lru_cache
from itertools import batched

import pyarrow as pa
import structlog

from detectors.errors import TocsinError
from stream.endpoint import Endpoint, Unanswered
from stream.formats.remote_write import Label, WriteRequest
from stream.kafka.troubles import Troubles
from stream.settings import Settings
from tocsin.delivery.receiver import ANSWER_LIMIT_S, LONGEST_RETRY_S, REFUSALS, ROUND_S, retry_after_s
from tocsin.prometheus.exported import Labels

type Point = tuple[Labels, int, float]  # with its time in milliseconds, and its value

REQUEST_SAMPLES = 2000
# Halving stops after this many refusals in one write, since the receiver then refuses about everything.
MOST_REFUSALS = 500
REPORT_S = 60
HEADERS = {
    "Content-Type": "application/x-protobuf",
    "Content-Encoding": "snappy",
    "X-Prometheus-Remote-Write-Version": "0.1.0",
}

log = structlog.get_logger()


class Remote:
    def __init__(self, settings: Settings) -> None:
        if not settings.export_url:
            raise TocsinError("give --url or export_url, such as http://127.0.0.1:9090/api/v1/write")
        self._endpoint = Endpoint(
            "export_url",
            settings.export_url.get_secret_value(),
            limit_s=ANSWER_LIMIT_S,
            token=settings.export_token,
            headers=settings.export_headers or {},
            ca_file=settings.export_ca_file,
        )
        self.host, self._troubles = self._endpoint.host, Troubles()
        self._refusals, self._left_out, self._reported_at = 0, Counter[str](), -float("inf")
        self._encoded = lru_cache(5 * settings.export_max_channels)(_encoded)

    def write(self, points: list[Point]) -> None:
        """Those of one series are in time order. It returns once each is taken or refused, however long that takes."""
        self._refusals = 0
        for some in batched(points, REQUEST_SAMPLES, strict=False):
            self._write(some)
        if self._left_out and time.monotonic() > self._reported_at + REPORT_S:
            for cause, count in self._left_out.most_common(3):
                log.warning("left out samples", count=count, cause=cause)
            self._left_out, self._reported_at = Counter(), time.monotonic()

    def leave_out(self, cause: str, count: int = 1) -> None:
        self._left_out[cause] += count

    def _write(self, points: tuple[Point, ...]) -> None:
        """Prometheus drops a whole request for one sample that it already has, so a refused one is sent in halves."""
        if (cause := self._post(points)) is None:
            return
        self._refusals += 1
        if (half := len(points) // 2) and self._refusals < MOST_REFUSALS:
            self._write(points[:half])
            self._write(points[half:])
        else:
            self.leave_out(cause[:60], len(points))

    def _post(self, points: tuple[Point, ...]) -> str | None:
        """Why it is refused for good, if it is."""
        body, activity, pause_s = self._body(points), f"write to {self.host}", ROUND_S
        while True:
            try:
                answer = self._endpoint.ask(body=body, headers=HEADERS)
            except (Unanswered, TocsinError) as error:
                cause, asked_s = str(error), 0.0
            else:
                if 200 <= answer.status < 300 or answer.status in REFUSALS:
                    self._troubles.end(activity)
                    return str(answer) if answer.status in REFUSALS else None
                cause, asked_s = str(answer), retry_after_s(answer.retry_after)
            self._troubles.begin(activity, cause, at_once=True)
            time.sleep(max(pause_s := min(2 * pause_s, LONGEST_RETRY_S), asked_s))

    def _body(self, points: tuple[Point, ...]) -> bytes:
        request, samples = WriteRequest(), {}
        for labels, time_ms, value in points:
            if labels not in samples:
                samples[labels] = request.timeseries.add(labels=self._encoded(labels)).samples
            samples[labels].add(timestamp=time_ms, value=value)
        return pa.compress(request.SerializeToString(), "snappy", asbytes=True)


def _encoded(labels: Labels) -> list[bytes]:
    return [Label(name=name, value=text).SerializeToString() for name, text in labels]
