"""What receivers have in common: posting JSON, and telling news from history."""

import asyncio
import os
import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from detectors.errors import TocsinError
from stream.kafka.wire import Troubles, now_ms
from tocsin.ledger import Entry

ROUND_S = 0.5
ANSWER_LIMIT_S = 30
LONGEST_RETRY_S = 15
BATCH_ALERTS = 500
# How long an alert from the past is given to turn out to have ended.
SETTLE_MS = 60_000


class Undelivered(Exception):
    def __init__(self, cause: str, status: int = 0) -> None:
        super().__init__(cause)
        self.status = status


@dataclass
class Freshness:
    """In a backlog an alert is published as firing long after it fired, and its end is still to be published."""

    max_age_ms: int
    worked_through_ms: int = 0  # the pipeline has dealt with all that was sent to it before this time

    def is_late(self, entry: Entry) -> bool:
        return entry.first.published_ms - entry.alert.fired_at > self.max_age_ms

    def is_held(self, entry: Entry) -> bool:
        settled = entry.first.published_ms + SETTLE_MS <= self.worked_through_ms
        return entry.is_firing and self.is_late(entry) and not settled

    def ended_long_ago(self, entry: Entry) -> bool:
        return not entry.is_firing and now_ms() - (entry.alert.ended_at or 0) > self.max_age_ms


def parse_url(setting: str, text: str) -> URL:
    try:
        url = URL(text.strip())
        if url.scheme in ("http", "https") and url.host and url.port:
            return url
    except ValueError:
        pass
    raise TocsinError(f"{setting} must be an http:// or https:// URL")  # without it, since it may hold a secret


class Receiver(ABC):
    """Each has its own turn of sending and retrying, so that one that is slow delays no other."""

    def __init__(self, kind: str, url: URL, session: aiohttp.ClientSession, freshness: Freshness) -> None:
        self.title = f"{kind} at {url.host}:{url.port}"  # the rest of the URL may be a secret
        self._url, self._session, self._freshness = url, session, freshness

    @abstractmethod
    def note(self, entry: Entry) -> None:
        """An alert has fired or ended."""

    @abstractmethod
    async def deliver(self) -> None:
        """Send what is due."""

    async def run(self) -> None:
        troubles, activity, pause_s = Troubles(), f"deliver to {self.title}", ROUND_S
        while True:
            began = time.monotonic()
            try:
                await self.deliver()
            except Undelivered as error:
                troubles.begin(activity, error, at_once=True)
                began, pause_s = time.monotonic(), min(2 * pause_s, LONGEST_RETRY_S)
            else:
                troubles.end(activity)
                pause_s = ROUND_S
            await asyncio.sleep(began + pause_s - time.monotonic())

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
                    raise Undelivered(f"it answered {response.status} {response.reason}", response.status)
        except TimeoutError:
            raise Undelivered(f"no answer in {ANSWER_LIMIT_S} s") from None
        except aiohttp.ClientConnectorError as error:
            refused = isinstance(error.os_error, ConnectionError) and error.errno
            raise Undelivered(os.strerror(refused) if refused else str(error.os_error)) from None
        except (aiohttp.ClientError, ValueError) as error:
            raise Undelivered(type(error).__name__) from None  # its message may quote the URL
