"""Fetching writers' schemas from a Confluent Schema Registry."""

import base64
import http.client
import urllib.error
import urllib.request
from urllib.parse import quote, unquote, urlsplit
from uuid import UUID

import msgspec

from stream.formats.base import RegistryUnavailable

TIMEOUT_S = 10
MAX_ANSWER_BYTES = 4 << 20
MAX_REFERENCES = 100
# The registry's own codes for an unknown subject, version and schema. Any other 404 means that the URL is wrong.
_UNKNOWN = (40401, 40402, 40403)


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
        request = urllib.request.Request(f"{self.url}/{path}")
        if self._login:
            request.add_unredirected_header("Authorization", "Basic " + base64.b64encode(self._login.encode()).decode())
        try:
            try:
                with urllib.request.urlopen(request, timeout=TIMEOUT_S) as response:
                    body = response.read(MAX_ANSWER_BYTES)
                if len(body) < MAX_ANSWER_BYTES:
                    return msgspec.json.decode(body, type=_Answer)
                problem = f"the record's schema has over {MAX_ANSWER_BYTES >> 20} MiB"
            except urllib.error.HTTPError as error:
                with error:
                    if (
                        error.code != 404
                        or msgspec.json.decode(error.read(4096), type=_Refusal).error_code not in _UNKNOWN
                    ):
                        raise
                problem = f"the Schema Registry has no /{path}"
        except msgspec.DecodeError:
            raise RegistryUnavailable(f"{self.url} does not answer as a Schema Registry does") from None
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise RegistryUnavailable(f"cannot use the Schema Registry at {self.url}: {error}") from None
        raise ValueError(problem)
