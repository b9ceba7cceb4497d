"""Kafka clients from the settings. Every connection that tocsin makes takes its address and security from here."""

import asyncio
import logging
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from aiokafka import errors
from aiokafka.conn import collect_hosts, create_conn
from kafka import KafkaAdminClient, KafkaConsumer
from kafka.errors import CoordinatorLoadInProgressError, CoordinatorNotAvailableError, KafkaError, NotCoordinatorError

from detectors.errors import TocsinError
from stream.kafka.cluster import first_answer
from stream.kafka.tokens import MECHANISMS, AsyncTokens, Tokens
from stream.settings import Settings

CONNECT_LIMIT_S = 10
CONNECT_RETRY_S = 0.5
COORDINATOR_LIMIT_S = 60

# They log every failed attempt. tocsin says once what is wrong, and once that it is over.
for _library in ("aiokafka", "kafka"):
    logging.getLogger(_library).setLevel(logging.CRITICAL)


class _Unanswered(Exception):
    """A broker was down or frozen. Another attempt may do."""


def security(settings: Settings, *, blocking: bool = False) -> dict[str, Any]:
    """Keyword arguments for aiokafka, or for kafka-python if `blocking`."""
    settings.check_security()
    options: dict[str, Any] = {"security_protocol": settings.security_protocol}
    if settings.security_protocol.endswith("SSL"):
        options["ssl_context"] = _tls(settings)
    if settings.sasl_mechanism in MECHANISMS:
        tokens = Tokens.of(settings)
        options["sasl_mechanism"] = "OAUTHBEARER"
        options["sasl_oauth_token_provider"] = tokens if blocking else AsyncTokens(tokens)
    elif settings.security_protocol.startswith("SASL"):
        assert settings.sasl_password is not None
        options["sasl_mechanism"] = settings.sasl_mechanism
        options["sasl_plain_username"] = settings.sasl_username
        options["sasl_plain_password"] = settings.sasl_password.get_secret_value()
    return options


def _tls(settings: Settings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.tls_ca_file)
    except OSError as error:
        raise TocsinError(f"tls_ca_file {settings.tls_ca_file} is not a PEM certificate: {error}") from None
    if settings.tls_cert_file:
        # Always a password, or OpenSSL would ask for one on the terminal.
        password = settings.tls_key_password.get_secret_value() if settings.tls_key_password else ""
        try:
            context.load_cert_chain(settings.tls_cert_file, settings.tls_key_file, password)
        except OSError as error:
            raise TocsinError(f"cannot load tls_cert_file with tls_key_file and tls_key_password: {error}") from None
    return context


def servers(settings: Settings) -> list[str]:
    return [server.strip() for server in settings.bootstrap.split(",")]


def check_connection(settings: Settings, limit_s: float = CONNECT_LIMIT_S) -> str:
    """Return the address of a broker once it lets us in. The clients would only time out; this names the cause."""
    options = security(settings)
    if settings.sasl_mechanism in MECHANISMS:
        Tokens.of(settings).token()
    deadline = time.monotonic() + limit_s
    while True:
        attempts = [
            partial(_connect, settings, host, port, options) for host, port, _ in collect_hosts(servers(settings))
        ]
        try:
            return asyncio.run(first_answer(attempts, _Unanswered))
        except _Unanswered as cause:
            if time.monotonic() > deadline:
                raise TocsinError(f"cannot reach Kafka at {settings.bootstrap}: {cause}") from None
        time.sleep(CONNECT_RETRY_S)


async def _connect(settings: Settings, host: str, port: int, options: dict[str, Any]) -> str:
    try:
        await (await create_conn(host, port, request_timeout_ms=5000, **options)).close()
        return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    except errors.SaslAuthenticationFailed as error:
        if settings.sasl_mechanism in MECHANISMS:
            raise TocsinError(f"Kafka at {host}:{port} refused the token: {str(error)[:300]}") from None
        raise TocsinError(
            f"Kafka at {host}:{port} refused the password of user {settings.sasl_username!r}"
            f" ({settings.sasl_mechanism})"
        ) from None
    except errors.UnsupportedSaslMechanismError, errors.IllegalSaslStateError:
        raise TocsinError(
            f"Kafka at {host}:{port} does not offer SASL {settings.sasl_mechanism}:"
            " check sasl_mechanism and security_protocol"
        ) from None
    except ssl.SSLCertVerificationError as error:
        raise TocsinError(
            f"the certificate of Kafka at {host}:{port} is not trusted ({error.verify_message}): check tls_ca_file"
        ) from None
    except ConnectionRefusedError:
        cause = "connection refused. Is a broker running there? `tocsin broker` starts a local one."
    except TimeoutError:
        cause = "no answer"
    except ssl.SSLError, ConnectionResetError, errors.KafkaError:
        cause = (
            f"it closed the connection. Does it speak {settings.security_protocol} (security_protocol),"
            " and does it want a client certificate (tls_cert_file)?"
        )
    except (OSError, ValueError) as error:
        cause = str(error)
    raise _Unanswered(cause)


def _checked(settings: Settings) -> dict[str, Any]:
    """kafka-python would pick any of the bootstrap servers, and wait for a frozen one until it gave up."""
    address = check_connection(settings)
    return {"bootstrap_servers": address, "client_id": settings.prefix, **security(settings, blocking=True)}


@contextmanager
def admin(settings: Settings) -> Iterator[KafkaAdminClient]:
    try:
        with closing(KafkaAdminClient(**_checked(settings))) as client:
            yield client
    except KafkaError as error:
        raise TocsinError(f"Kafka at {settings.bootstrap}: {error}") from None


def about_group(ask: Callable[[list[str]], dict[str, Any]], group: str) -> Any:
    """On a broker that is new or has just restarted, a group has no coordinator for some seconds."""
    deadline = time.monotonic() + COORDINATOR_LIMIT_S
    while True:
        try:
            return ask([group])[group]
        except CoordinatorLoadInProgressError, CoordinatorNotAvailableError, NotCoordinatorError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.5)


def consumer(settings: Settings, *topics: str, **options: Any) -> KafkaConsumer:
    """In no group unless `options` name one, and starting at the earliest offset."""
    defaults = {"auto_offset_reset": "earliest", "enable_auto_commit": False, "allow_auto_create_topics": False}
    return KafkaConsumer(*topics, **_checked(settings) | defaults | options)
