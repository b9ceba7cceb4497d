"""What receivers have in common: posting JSON, and telling news from history."""

import asyncio
import os
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any, ClassVar

import aiohttp
import msgspec
import structlog
from yarl import URL

from detectors.errors import TocsinError
from stream.kafka.wire import Troubles, now_ms
from stream.ledger import Entry

ROUND_S = 0.5
ANSWER_LIMIT_S = 30
LONGEST_RETRY_S = 15
LONGEST_RETRY_AFTER_S = 900  # a receiver's mistake must not silence it for a day
BATCH_ALERTS = 500
# These say that the message is at fault, so the same one will never do. With any other, no message would.
REFUSALS = (400, 409, 413, 422)
# How long an alert from the past is given to turn out to have ended.
SETTLE_MS = 60_000

log = structlog.get_logger()


class Undelivered(Exception):
    def __init__(self, cause: str, status: int = 0, retry_after_s: float = 0) -> None:
        super().__init__(cause)
        self.status, self.retry_after_s = status, retry_after_s


@dataclass
class Freshness:
    """In a backlog an alert is published as firing long after it fired, and its end is still to be published."""

    max_age_ms: int
    watermark_ms: int = 0  # the pipeline has dealt with all that was sent to it before this time

    def is_late(self, entry: Entry[Any]) -> bool:
        return entry.first.published_ms - entry.event.fired_at > self.max_age_ms

    def is_held(self, entry: Entry[Any]) -> bool:
        settled = entry.first.published_ms + SETTLE_MS <= self.watermark_ms
        return entry.is_firing and self.is_late(entry) and not settled

    def ended_long_ago(self, entry: Entry[Any]) -> bool:
        return not entry.is_firing and now_ms() - (entry.event.ended_at or 0) > self.max_age_ms


def parse_url(setting: str, text: str) -> URL:
    try:
        url = URL(text.strip())
        if url.scheme in ("http", "https") and url.host and url.port:
            return url
    except ValueError:
        pass
    raise TocsinError(f"{setting} must be an http:// or https:// URL")  # without it, since it may hold a secret


def retry_after_s(header: str) -> float:
    """Retry-After holds seconds or a date. One that holds neither asks for no wait."""
    with suppress(ValueError, OverflowError):
        date = parsedate_tz(header)
        return min(max(mktime_tz(date) - time.time() if date else int(header), 0), LONGEST_RETRY_AFTER_S)
    return 0


class Receiver(ABC):
    """Each has its own turn of sending and retrying, so that one that is slow delays no other."""

    kind: ClassVar[str]
    refusals: ClassVar[tuple[int, ...]] = REFUSALS

    def __init__(self, url: URL, session: aiohttp.ClientSession, freshness: Freshness) -> None:
        self.title = f"{self.kind} at {url.host}:{url.port}"  # the rest of the URL may be a secret
        self._url, self._session, self._freshness = url, session, freshness

    @abstractmethod
    def note(self, entry: Entry[Any]) -> None:
        """An incident or an alert has fired, changed or ended."""

    @abstractmethod
    async def deliver(self) -> None:
        """Send what is due."""

    @abstractmethod
    def _body(self, entries: list[Entry[Any]]) -> Any:
        """The message that tells of these alerts."""

    def _done(self, entry: Entry[Any]) -> None:  # noqa: B027
        """The receiver has taken this, or never will."""

    async def run(self) -> None:
        troubles, activity, pause_s = Troubles(), f"deliver to {self.title}", ROUND_S
        while True:
            began = time.monotonic()
            try:
                await self.deliver()
            except Undelivered as error:
                troubles.begin(activity, error, at_once=True)
                pause_s = min(2 * pause_s, LONGEST_RETRY_S)
                await asyncio.sleep(max(pause_s, error.retry_after_s))
            else:
                troubles.end(activity)
                pause_s = ROUND_S
                await asyncio.sleep(began + ROUND_S - time.monotonic())

    async def _send(self, entries: list[Entry[Any]]) -> None:
        """A message that is refused is sent in halves, so that only the alerts at fault are left out."""
        try:
            await self._post(self._body(entries))
        except Undelivered as error:
            if error.status not in self.refusals or error.retry_after_s:
                raise
            if half := len(entries) // 2:
                await self._send(entries[:half])
                await self._send(entries[half:])
                return
            log.error(f"{self.title} refuses an event; going on without it", id=entries[0].event.id, cause=str(error))
        for entry in entries:
            self._done(entry)

    async def _post(self, body: Any) -> None:
        request = self._session.post(
            self._url,
            data=msgspec.json.encode(body),
            headers={"Content-Type": "application/json"},
            allow_redirects=False,  # one would turn the POST into a GET, which may well succeed
            timeout=aiohttp.ClientTimeout(total=ANSWER_LIMIT_S),
        )
        try:
            async with request as response:
                if not 200 <= response.status < 300:
                    wait_s = retry_after_s(response.headers.get("Retry-After", ""))
                    raise Undelivered(f"it answered {response.status} {response.reason}", response.status, wait_s)
        except TimeoutError:
            raise Undelivered(f"no answer in {ANSWER_LIMIT_S} s") from None
        except aiohttp.ClientConnectorError as error:
            refused = isinstance(error.os_error, ConnectionError) and error.errno
            raise Undelivered(os.strerror(refused) if refused else str(error.os_error)) from None
        except (aiohttp.ClientError, ValueError) as error:
            raise Undelivered(type(error).__name__) from None  # its message may quote the URL
