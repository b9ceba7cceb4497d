"""Tokens for SASL OAUTHBEARER: from an identity provider, from a file, or signed for Amazon MSK."""

import asyncio
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote_plus

import aiokafka.abc
import aiokafka.conn
import kafka.net.sasl.oauth
import msgspec

from detectors.errors import TocsinError
from stream.endpoint import Endpoint, Unanswered, basic
from stream.kafka.troubles import Troubles
from stream.settings import Settings

MECHANISMS = ("OAUTHBEARER", "AWS_MSK_IAM")
ANSWER_LIMIT_S = 10
# A token is replaced after this share of its life, so that an identity provider may be down for the rest.
RENEWAL_SHARE = 0.5
RETRY_S = 2
UNSTATED_LIFE_S = 120
# A signature says that it lasts 15 minutes, but ends with the temporary credentials that made it.
SIGNATURE_LIFE_S = 120
_MSK_HOST = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com\b")
_ACTIVITY = "get a token for Kafka"


class NoToken(TocsinError, OSError):
    """To the clients it is a connection that failed, which they try again."""


class Token(NamedTuple):
    text: str
    life_s: float


class Tokens(kafka.net.sasl.oauth.AbstractTokenProvider):
    """One serves all the connections of a process that log in alike."""

    def __init__(self, fetch: Callable[[], Token], extensions: dict[str, str]) -> None:
        self._fetch, self._extensions = fetch, extensions
        self._lock, self._troubles = threading.Lock(), Troubles()
        self._text, self._cause, self._renew_at, self._expires_at = "", "", 0.0, 0.0

    @staticmethod
    def of(settings: Settings) -> Tokens:
        identity = (settings.sasl_mechanism, settings.bootstrap, settings.aws_region, settings.sasl_token_file)
        login = (settings.sasl_token_url, settings.sasl_username, settings.sasl_password, settings.sasl_scope)
        if (key := (*identity, *login, str(settings.sasl_extensions))) not in _shared:
            _shared[key] = Tokens(_source(settings), _extensions(settings))
        return _shared[key]

    def token(self) -> str:
        with self._lock:
            # Wall time, since a token also ages while the machine sleeps.
            if (now := time.time()) >= self._renew_at:
                self._renew(now)
            if not self._text:
                raise NoToken(f"cannot {_ACTIVITY}: {self._cause}")
            return self._text

    def extensions(self) -> dict[str, str]:
        return self._extensions

    def note_refusal(self) -> None:
        """It may have been revoked."""
        self._renew_at = min(self._renew_at, time.time() + RETRY_S)

    def _renew(self, now: float) -> None:
        try:
            text, life_s = self._fetch()
            if not re.fullmatch(r"[!-~]+", text):
                raise NoToken("the token is empty, or is not one word of ASCII")
        except (TocsinError, Unanswered) as error:
            self._cause, self._renew_at = str(error), time.time() + RETRY_S
            self._text = self._text if now < self._expires_at else ""
            if self._expires_at:  # or else the command ends with it
                self._troubles.begin(_ACTIVITY, error, at_once=True)
        else:
            self._text, self._renew_at, self._expires_at = text, now + RENEWAL_SHARE * life_s, now + life_s
            self._troubles.end(_ACTIVITY)


_shared: dict[tuple[Any, ...], Tokens] = {}


class AsyncTokens(aiokafka.abc.AbstractTokenProvider):
    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens

    async def token(self) -> str:
        return await asyncio.to_thread(self.tokens.token)

    def extensions(self) -> dict[str, str]:
        return self.tokens.extensions()


class _Authenticator(aiokafka.conn.OAuthAuthenticator):
    """aiokafka takes a refusal for success. By RFC 7628 it is a challenge, whose answer fails the login."""

    async def step(self, payload: bytes | None) -> tuple[bytes, bool] | None:
        if payload:
            self._sasl_oauth_token_provider.tokens.note_refusal()
            return b"\x01", True
        return await super().step(payload)


aiokafka.conn.OAuthAuthenticator = _Authenticator


def _source(settings: Settings) -> Callable[[], Token]:
    if settings.sasl_mechanism == "AWS_MSK_IAM":
        named = _MSK_HOST.search(settings.bootstrap)
        if not (region := settings.aws_region or (named and named[1])):
            raise TocsinError("sasl_mechanism AWS_MSK_IAM needs aws_region, since the brokers' names do not give it")
        return partial(_signed, region)
    if settings.sasl_token_file:
        return partial(_from_file, settings.sasl_token_file)
    assert settings.sasl_token_url
    assert settings.sasl_password
    endpoint = Endpoint("sasl_token_url", settings.sasl_token_url.get_secret_value(), limit_s=ANSWER_LIMIT_S)
    # RFC 6749 has both escaped as in a form.
    login = basic(quote_plus(settings.sasl_username or ""), quote_plus(settings.sasl_password.get_secret_value()))
    return partial(_granted, endpoint, login, settings.sasl_scope)


def _extensions(settings: Settings) -> dict[str, str]:
    for name, text in (extensions := settings.sasl_extensions or {}).items():
        if name == "auth" or not re.fullmatch("[A-Za-z]+", name) or not re.fullmatch("[ -~]+", text):
            raise TocsinError(f"sasl_extensions: {name!r} needs a name of letters, other than auth, and ASCII text")
    return extensions


def _from_file(path: Path) -> Token:
    """Read anew for each connection."""
    try:
        return Token(path.read_text("ascii", "replace").strip(), 0)
    except OSError as error:
        raise NoToken(f"cannot read sasl_token_file {path}: {error.strerror}") from None


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = UNSTATED_LIFE_S


class _Denial(msgspec.Struct):
    error: str


def _granted(endpoint: Endpoint, login: dict[str, str], scope: str | None) -> Token:
    """OAuth 2's client credentials grant."""
    form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})
    try:
        answer = endpoint.ask(body=form, headers={**login, "Accept": "application/json"})
    except Unanswered as error:
        raise NoToken(f"{endpoint.host}: {error}") from None
    with suppress(msgspec.DecodeError):
        grant = msgspec.json.decode(answer.body, type=_Grant, strict=False)
        return Token(grant.access_token, grant.expires_in)
    code = "no token"  # the rest of the answer may hold a secret
    with suppress(msgspec.DecodeError):
        code = msgspec.json.decode(answer.body, type=_Denial).error[:100]
    raise NoToken(
        f"{endpoint.host} answered {answer.status} ({code}): check sasl_username, sasl_password and sasl_scope"
    )


def _signed(region: str) -> Token:
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
        from botocore.exceptions import BotoCoreError, ClientError
    except ImportError:
        raise NoToken("AWS_MSK_IAM needs tocsin's extra `msk`: pip install '.[msk]'") from None
    try:
        return Token(MSKAuthTokenProvider.generate_auth_token(region)[0], SIGNATURE_LIFE_S)
    except AttributeError:  # the signer's way to say so
        raise NoToken("found no AWS credentials: set AWS_PROFILE, or give the machine or the pod a role") from None
    except (BotoCoreError, ClientError, ValueError) as error:
        raise NoToken(f"AWS credentials: {error}") from None
