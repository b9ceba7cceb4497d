"""An HTTP service that is posted to with credentials. No message of it shows them, or the URL's path."""

import base64
import gzip
import http.client
import re
import ssl
import urllib.error
import urllib.request
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlencode, urlsplit

from pydantic import SecretStr

from detectors.errors import TocsinError

FORM = {"Content-Type": "application/x-www-form-urlencoded"}
MOST_BYTES = 1 << 20


class Unanswered(Exception):
    """Another attempt may do."""


class Answer(NamedTuple):
    status: int
    body: bytes  # cut off after `most_bytes`
    retry_after: str

    @property
    def is_passing(self) -> bool:
        """A failure that is not the request's fault."""
        return self.status in (408, 429) or self.status >= 500

    def __str__(self) -> str:
        said = " ".join(self.body[:300].decode(errors="replace").split())
        return f"it answered {self.status}" + (f": {said}" if said and not said.startswith("<") else "")


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any) -> None:
        """One would turn a POST into a GET, and could take the credentials to another host."""


class Endpoint:
    def __init__(
        self,
        setting: str,
        url: str,
        *,
        limit_s: float,
        token: SecretStr | None = None,
        password: SecretStr | None = None,
        headers: Mapping[str, SecretStr] = {},
        ca_file: Path | None = None,
    ) -> None:
        """The URL may hold `user:password@`, or `user@` beside a `password`."""
        try:
            parts = urlsplit(url.strip())
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
        except ValueError:
            raise TocsinError(f"{setting} must be an http:// or https:// URL") from None
        self.host = parts.netloc.rpartition("@")[2]
        self._parts, self._limit_s = parts._replace(netloc=self.host, fragment=""), limit_s
        self._headers = {name: text.get_secret_value() for name, text in headers.items()}
        if password and parts.username is None:
            raise TocsinError(f"a password needs a user's name in {setting}, as in https://user@host")
        if parts.username is not None:
            secret = password.get_secret_value() if password else unquote(parts.password or "")
            self._headers |= basic(unquote(parts.username), secret)
        if token:
            self._headers["Authorization"] = f"Bearer {token.get_secret_value().strip()}"
        if not all(re.fullmatch(r"[\w-]+", name, re.ASCII) and _is_plain(text) for name, text in self._headers.items()):
            raise TocsinError(f"the token and the headers for {setting} must be ASCII text without line breaks")
        try:
            trusting = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=ca_file))
        except OSError as error:
            raise TocsinError(f"{ca_file} is not a PEM certificate: {error}") from None
        self._opener = urllib.request.build_opener(trusting, _NoRedirects)

    def ask(
        self,
        path: str = "",
        body: bytes | Mapping[str, str] | None = None,
        headers: Mapping[str, str] = {},
        most_bytes: int = MOST_BYTES,
    ) -> Answer:
        """A GET, or with a body or a form a POST. `path` is added to the URL's."""
        url = self._parts._replace(path=self._parts.path.rstrip("/") + path if path else self._parts.path).geturl()
        if isinstance(body, Mapping):
            body, headers = urlencode(body).encode(), {**FORM, **headers}
        usual = {"Accept-Encoding": "gzip", "User-Agent": "tocsin"}
        try:
            request = urllib.request.Request(url, body, {**usual, **headers, **self._headers})
            try:
                response = self._opener.open(request, timeout=self._limit_s)
            except urllib.error.HTTPError as error:
                response = error
            with response:
                content = gzip.open(response) if response.headers["Content-Encoding"] == "gzip" else response  # noqa: SIM115
                answer = Answer(response.status, content.read(most_bytes), response.headers["Retry-After"] or "")
                if response.length and len(answer.body) < most_bytes:
                    raise EOFError
                return answer
        except OSError as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise TocsinError(f"the certificate of {self.host} is not trusted ({cause.verify_message})") from None
            raise Unanswered(getattr(cause, "strerror", None) or str(cause)) from None
        except http.client.InvalidURL, UnicodeError:
            raise TocsinError(f"the URL of {self.host} has characters that must be escaped") from None
        except http.client.HTTPException, EOFError, zlib.error:
            raise Unanswered("its answer broke off") from None


def basic(user: str, password: str) -> dict[str, str]:
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()}


def _is_plain(text: str) -> bool:
    return text.isascii() and text.isprintable()
