"""Fetching writers' schemas from a Confluent Schema Registry."""

import base64
import http.client
import urllib.error
import urllib.request
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote, urlsplit
from uuid import UUID

import msgspec

from stream.formats.base import RegistryUnavailable

TIMEOUT_S = 10
MAX_ANSWER_BYTES = 4 << 20
MAX_REFERENCES = 100
# Confluent's codes for an unknown subject, version and schema. Other registries, and proxies, leave them out.
_UNKNOWN = (40401, 40402, 40403)
# What an id that is unknown or out of range may get. A wrong URL, or a proxy without its registry, gives the same.
_NOT_FOUND = (400, 404, 422)
# Registries answer these whatever they hold, but a role or a proxy may allow only some of them.
_PROBES = ("schemas/types", "subjects", "schemas/ids/1")


class Unconfirmed(RegistryUnavailable):
    """A schema was not found, but nothing shows that it was a registry that said so."""


class _Reference(msgspec.Struct, frozen=True):
    subject: str
    version: int


class _Answer(msgspec.Struct, rename={"kind": "schemaType"}):
    schema: str
    kind: str = "AVRO"
    references: list[_Reference] | None = None


class _Refusal(msgspec.Struct):
    error_code: int


class SchemaRegistry:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self.url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl().rstrip("/")
        self._login = parts.username and f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        self._last_found: list[str] = []  # the path of a schema that it has served

    def schemas(self, header: bytes) -> list[str]:
        """The schema that a record's header names, then those it refers to. ValueError if the registry has none."""
        path = f"ids/{int.from_bytes(header[1:])}" if header[0] == 0 else f"guids/{UUID(bytes=header[1:])}"
        answers = [self._get(f"schemas/{path}")]
        seen: set[_Reference] = set()
        for answer in answers:
            if answer.kind != "AVRO":
                raise ValueError(f"the record's schema is {answer.kind}, not Avro")
            for reference in set(answer.references or ()) - seen:
                seen.add(reference)
                if len(seen) > MAX_REFERENCES:
                    raise ValueError(f"the record's schema refers to over {MAX_REFERENCES} others")
                answers.append(self._get(f"subjects/{quote(reference.subject, safe='')}/versions/{reference.version}"))
        return [answer.schema for answer in answers]

    def _get(self, path: str) -> _Answer:
        status, body = self._request(path)
        if status in _NOT_FOUND and not ((refusal := _decoded(body, _Refusal)) and refusal.error_code in _UNKNOWN):
            if not any(map(self._answers, [*self._last_found, *_PROBES])):
                raise Unconfirmed(f"{self.url} does not answer as a Schema Registry does: /{path} gives {status}")
            status, body = self._request(path)  # it may have come back only just now
        if status in _NOT_FOUND:
            raise ValueError(f"the Schema Registry has no /{path}")
        if status != 200:
            raise RegistryUnavailable(f"cannot use the Schema Registry at {self.url}: it answered {status}")
        if len(body) == MAX_ANSWER_BYTES:
            raise ValueError(f"the record's schema has over {MAX_ANSWER_BYTES >> 20} MiB")
        if (answer := _decoded(body, _Answer)) is None:
            raise RegistryUnavailable(f"{self.url} does not answer as a Schema Registry does")
        self._last_found = [path]
        return answer

    def _answers(self, path: str) -> bool:
        status, body = self._request(path)
        return status == 200 and _decoded(body, list[str] | _Answer) is not None

    def _request(self, path: str) -> tuple[int, bytes]:
        request = urllib.request.Request(f"{self.url}/{path}")
        if self._login:
            request.add_unredirected_header("Authorization", "Basic " + base64.b64encode(self._login.encode()).decode())
        try:
            try:
                response = urllib.request.urlopen(request, timeout=TIMEOUT_S)
            except urllib.error.HTTPError as error:
                response = error
            with response:
                return response.status, response.read(MAX_ANSWER_BYTES)
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise RegistryUnavailable(f"cannot use the Schema Registry at {self.url}: {error}") from None


def _decoded(body: bytes, kind: Any) -> Any:
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(body, type=kind)
