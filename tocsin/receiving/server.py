"""The HTTP server."""

import asyncio
import hmac
import math
import ssl
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus

import structlog
from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Counter, generate_latest
from yarl import URL

from detectors.errors import TocsinError
from detectors.time_units import DAY_MS
from stream.kafka.topics import ReceiverTopics, ensure_topics
from stream.kafka.wire import Batch, Wire
from stream.memory import keep_freed_memory
from stream.settings import Settings
from tocsin.receiving.limits import MAX_BODY_BYTES, Refusal, inflate, too_large
from tocsin.receiving.metadata import SharedFamilies
from tocsin.receiving.otlp import OtlpHttp
from tocsin.receiving.protocol import Content, Protocol, unsupported
from tocsin.receiving.remote_write import RemoteWrite
from tocsin.receiving.writer import ACK_LIMIT_S, Writer

MAX_HELD_BYTES = 64 << 20  # of the bodies of all requests that are not answered yet
BODY_LIMIT_S = 30
RETRY_AFTER_S = 2
LOG_EVERY_S = 60  # for each status

log = structlog.get_logger()


class Receiver:
    def __init__(self, token: str | None, writer: Writer, families: SharedFamilies) -> None:
        self._token, self._writer, self._families = token, writer, families
        self._held_bytes = 0
        self._logged_s: dict[int, float] = {}
        # One thread: the decoders' caches need no lock, and only one request at a time is decompressed.
        self._thread = ThreadPoolExecutor(1)
        self._registry = registry = CollectorRegistry()
        counter = partial(Counter, namespace="tocsin_receive", registry=registry)
        self._requests = counter("requests", "Requests answered", ["protocol", "status"])
        self._values = counter("values", "Values that Kafka has acknowledged", ["protocol"])
        self._refused = counter("refused_samples", "Bad samples in requests that could be read", ["protocol"])

    def app(self) -> web.Application:
        app = web.Application()
        for protocol in (RemoteWrite(self._families), OtlpHttp()):
            app.router.add_post(protocol.path, partial(self._receive, protocol))
        app.add_routes([web.get("/healthz", _alive), web.get("/readyz", self._ready), web.get("/metrics", self._all)])
        app.router.add_route("*", "/{path:.*}", _misdirected)
        return app

    async def _receive(self, protocol: Protocol, request: web.Request) -> web.Response:
        try:
            response = protocol.answer(request, await self._take(protocol, request))
        except Refusal as refusal:
            response = protocol.refuse(request, refusal)
            if time.monotonic() - self._logged_s.get(refusal.status, -math.inf) > LOG_EVERY_S:
                self._logged_s[refusal.status] = time.monotonic()
                log.warning("refusing requests", status=int(refusal.status), sender=request.remote, cause=str(refusal))
            if refusal.status == HTTPStatus.SERVICE_UNAVAILABLE:
                response.headers["Retry-After"] = str(RETRY_AFTER_S)
            elif refusal.status == HTTPStatus.UNAUTHORIZED:
                response.headers["WWW-Authenticate"] = "Bearer"
        self._requests.labels(protocol.name, response.status).inc()
        return response

    async def _take(self, protocol: Protocol, request: web.Request) -> Content:
        self._authorize(request)
        variant, encoding = protocol.variant(request), request.headers.get("Content-Encoding") or protocol.encodings[0]
        if encoding.lower() not in protocol.encodings:
            raise unsupported("Content-Encoding", encoding, protocol.encodings)
        self._writer.check()

        def prepare() -> tuple[Content, list[Batch]]:
            content = protocol.read(inflate(bytes(body), encoding.lower()), variant)
            return content, self._writer.batches(content.samples)

        with self._holding() as body:
            await self._read_into(body, request)
            content, batches = await asyncio.get_running_loop().run_in_executor(self._thread, prepare)
            await self._writer.write(batches + self._families.batches(content.statements))
        self._values.labels(protocol.name).inc(len(content.samples))
        self._refused.labels(protocol.name).inc(len(content.bad))
        return content

    def _authorize(self, request: web.Request) -> None:
        if self._token is not None:
            scheme, _, given = request.headers.get("Authorization", "").partition(" ")
            is_right = hmac.compare_digest(given.strip().encode(errors="replace"), self._token.encode())
            if scheme.lower() != "bearer" or not is_right:
                raise Refusal(HTTPStatus.UNAUTHORIZED, "send the receiver's token as `Authorization: Bearer TOKEN`")

    @contextmanager
    def _holding(self) -> Iterator[bytearray]:
        body = bytearray()
        try:
            yield body
        finally:
            self._held_bytes -= len(body)

    async def _read_into(self, body: bytearray, request: web.Request) -> None:
        if (request.content_length or 0) > MAX_BODY_BYTES:
            raise too_large(f"{MAX_BODY_BYTES >> 20} MiB")
        try:
            async with asyncio.timeout(BODY_LIMIT_S):
                while piece := await request.content.readany():
                    if len(body) + len(piece) > MAX_BODY_BYTES:
                        raise too_large(f"{MAX_BODY_BYTES >> 20} MiB")
                    if self._held_bytes + len(piece) > MAX_HELD_BYTES:
                        # Not 429, which Prometheus by default does not send again.
                        raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "the receiver is full: start more of them")
                    body += piece
                    self._held_bytes += len(piece)
        except TimeoutError, ConnectionError:
            raise Refusal(
                HTTPStatus.SERVICE_UNAVAILABLE, f"the body did not arrive in {BODY_LIMIT_S} seconds"
            ) from None

    async def _ready(self, _: web.Request) -> web.Response:
        obstacle = self._writer.obstacle()
        return web.Response(status=503 if obstacle else 200, text=f"{obstacle or 'ready'}\n")

    async def _all(self, _: web.Request) -> web.Response:
        return web.Response(body=generate_latest(self._registry), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})


async def _misdirected(request: web.Request) -> web.Response:
    advice = f"POST remote write to {RemoteWrite.path}, and OTLP to {OtlpHttp.path}\n"
    if request.path in (RemoteWrite.path, OtlpHttp.path):
        return web.Response(status=405, text=advice, headers={"Allow": "POST"})
    return web.Response(status=404, text=advice)


async def _alive(_: web.Request) -> web.Response:
    return web.Response(text="alive\n")


def _tls(settings: Settings) -> ssl.SSLContext | None:
    if not settings.receive_tls_cert_file:
        if settings.receive_tls_key_file:
            raise TocsinError("receive_tls_key_file needs receive_tls_cert_file")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.receive_tls_cert_file, settings.receive_tls_key_file, password="")
    except OSError as error:
        raise TocsinError(f"cannot load receive_tls_cert_file with receive_tls_key_file: {error}") from None
    return context


def create_topics(settings: Settings) -> None:
    topics = ReceiverTopics.of(settings)
    # Once it is routed, a sample is in the samples topic. This is for how long `tocsin run` may be down.
    ensure_topics(settings, {topics.received: {"cleanup.policy": "delete", "retention.ms": str(3 * DAY_MS)}})
    compacted = {"cleanup.policy": "compact,delete", "retention.ms": str(30 * DAY_MS), "segment.ms": str(DAY_MS)}
    ensure_topics(settings.model_copy(update={"partitions": 1}), {topics.metadata: compacted})


async def serve(settings: Settings) -> None:
    """Until it is cancelled. Requests under way are then still answered."""
    keep_freed_memory()
    tls, topics = _tls(settings), ReceiverTopics.of(settings)
    token = settings.receive_token.get_secret_value() if settings.receive_token else None
    await asyncio.to_thread(create_topics, settings)
    async with Wire(settings, topics) as wire:
        families = SharedFamilies(wire, topics.metadata)
        await families.catch_up()
        app = Receiver(token, Writer(wire, topics.received), families).app()
        runner = web.AppRunner(app, access_log=None, auto_decompress=False, shutdown_timeout=ACK_LIMIT_S + 1)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, settings.receive_host, settings.receive_port, ssl_context=tls).start()
            except OSError as error:
                raise TocsinError(f"cannot receive: {error.strerror}; see --host and --port") from None
            host, port, *_ = runner.addresses[0]
            url = URL.build(scheme="https" if tls else "http", host=host, port=port)
            log.info("ready", remote_write=f"{url}{RemoteWrite.path}", otlp=f"{url}{OtlpHttp.path}", token=bool(token))
            await families.follow()
        finally:
            await runner.cleanup()
