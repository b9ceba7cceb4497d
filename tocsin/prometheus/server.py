"""Prometheus's HTTP API, which Thanos, Mimir and VictoriaMetrics have too."""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec
import yaml

from detectors.errors import TocsinError
from stream.endpoint import Answer, Endpoint, Unanswered
from stream.settings import Settings
from tocsin.delivery.receiver import retry_after_s

# Longer than Prometheus gives a query, so that it is the one to say that a query is too slow.
ANSWER_LIMIT_S = 150
MOST_ANSWER_BYTES = 128 << 20
RETRY_PAUSES_S = (0.5, 1, 2, 4, 8, 15, 30)
# A server that has never answered is more likely misspelled than restarting.
FIRST_RETRIES = 2
_NOT_OFFERED = (500, 501)
_TOO_LARGE = re.compile(rb"(?i)too many|exceed|limit|more than|timed out|timeout")


class TooLarge(Exception):
    """A shorter stretch of time may do."""


class Histogram(msgspec.Struct, gc=False):
    count: str
    sum: str


class Stream(msgspec.Struct, gc=False):
    metric: dict[str, str]
    values: list[tuple[float, str]] = []  # seconds, and the value as text
    histograms: list[tuple[float, Histogram]] = []


class _Matrix(msgspec.Struct):
    resultType: str
    result: list[Stream]


class _Metadata(msgspec.Struct):
    type: str


class _Reply[Data](msgspec.Struct):
    data: Data
    warnings: list[str] = []


class Server:
    def __init__(self, url: str, settings: Settings, note: Callable[[str], None]) -> None:
        self._endpoint = Endpoint(
            "--prometheus",
            url,
            limit_s=ANSWER_LIMIT_S,
            token=settings.prometheus_token,
            password=settings.prometheus_password,
            headers=settings.prometheus_headers or {},
            ca_file=settings.prometheus_ca_file,
        )
        self.title = f"Prometheus at {self._endpoint.host}"
        self._note, self._has_answered, self._warnings = note, False, set[str]()

    def raw_samples(self, selector: str, start_ms: int, end_ms: int) -> list[Stream]:
        """As they were scraped, and a millisecond more: a range's start is closed in Prometheus 2, and open in 3."""
        form = {"query": f"{selector}\n[{end_ms - start_ms + 1}ms]", "time": f"{end_ms / 1000:.3f}"}
        answer = self._ask("/api/v1/query", form)
        if len(answer.body) == MOST_ANSWER_BYTES:
            raise TooLarge(f"its answer has over {MOST_ANSWER_BYTES >> 20} MiB")
        if _is_too_large(answer):
            raise TooLarge(str(answer))
        if answer.status in (400, 422):
            raise TocsinError(f"""--match takes a selector such as 'up{{job="node"}}', not {selector!r}; {answer}""")
        reply = self._decoded(answer, _Reply[_Matrix])
        for warning in set(reply.warnings) - self._warnings:
            self._warnings.add(warning)
            self._note(f"{self.title} warns: {warning[:300]}")
        return reply.data.result

    def configuration(self) -> dict[str, Any] | None:
        """None if it does not show it, as only Prometheus itself does."""
        answer = self._ask("/api/v1/status/config", passing=_NOT_OFFERED)
        with suppress(msgspec.DecodeError, KeyError, yaml.YAMLError):
            text = msgspec.json.decode(answer.body, type=_Reply[dict[str, str]]).data["yaml"]
            return msgspec.convert(yaml.load(text, yaml.BaseLoader), dict[str, Any])  # all scalars stay text
        return None

    def types(self) -> list[tuple[str, str]]:
        """Each metric family of its present targets, with a type that one of them states."""
        answer = self._ask("/api/v1/metadata", passing=_NOT_OFFERED)
        with suppress(msgspec.DecodeError):
            families = msgspec.json.decode(answer.body, type=_Reply[dict[str, list[_Metadata]]]).data
            return [(family, one.type) for family, stated in families.items() for one in stated]
        return []

    def _decoded[Reply](self, answer: Answer, kind: type[Reply]) -> Reply:
        if answer.status in (401, 403):
            advice = "give user@ in the URL and TOCSIN_PROMETHEUS_PASSWORD, or TOCSIN_PROMETHEUS_TOKEN"
            raise TocsinError(f"{self.title} did not let tocsin in ({answer}); {advice}")
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(answer.body, type=kind)
        said = "its answer is not that of a query" if answer.status == 200 else answer
        raise TocsinError(f"cannot query {self.title}: {said}; --prometheus is the URL that /api/v1/query follows")

    def _ask(self, path: str, form: dict[str, str] | None = None, passing: tuple[int, ...] = ()) -> Answer:
        pauses_s = iter(RETRY_PAUSES_S if self._has_answered else RETRY_PAUSES_S[:FIRST_RETRIES])
        while True:
            try:
                answer = self._endpoint.ask(path, form, most_bytes=MOST_ANSWER_BYTES)
            except Unanswered as error:
                cause, asked_s = str(error), 0.0
            else:
                if not answer.is_passing or _is_too_large(answer) or answer.status in passing:
                    self._has_answered = True
                    return answer
                cause, asked_s = str(answer), retry_after_s(answer.retry_after)
            if (pause_s := next(pauses_s, None)) is None:
                raise TocsinError(f"cannot query {self.title}: {cause}")
            if self._has_answered:
                self._note(f"{self.title}: {cause}; trying again")
            time.sleep(max(pause_s, asked_s))


def _is_too_large(answer: Answer) -> bool:
    is_parse_error = b"parse error" in answer.body[:300]  # it quotes the selector, which may hold any word
    is_said = answer.status in (400, 422, 503) and not is_parse_error and _TOO_LARGE.search(answer.body[:1000])
    return answer.status in (413, 504) or bool(is_said)
