"""`tocsin ui`: the page, and the JSON that it asks for. Every route only reads."""

import asyncio
import ipaddress
import zlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import msgspec
from aiohttp import web
from yarl import URL

from detectors.errors import TocsinError
from stream.kafka import clients
from stream.kafka.wire import Wire
from stream.settings import Settings
from tocsin.ui.cells import chart, even_edges
from tocsin.ui.diagnosis import diagnose, in_words
from tocsin.ui.listing import matching, searchable
from tocsin.ui.page import POLICY, page, scripts
from tocsin.ui.watcher import Watcher

BACKLOG_SCORES = 1_000_000
KEPT_VALUES = 3_000_000
LISTED_SERIES, LISTED_GROUPS, LISTED_PER_GROUP, LISTED_PER_SERIES = 200, 100, 50, 200
CHART_BUCKETS, CHART_CHANNELS = 1200, 16
_HEADERS = {
    "Content-Security-Policy": f"{POLICY}; script-src 'self'; connect-src 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


class Routes:
    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher

    def app(self) -> web.Application:
        app, files = web.Application(middlewares=[self._guard]), scripts("live.js")
        html = page("", "".join(f'<script src="{name}"></script>' for name in files))
        app.router.add_get("/", _file(html, "text/html"))
        for name, text in files.items():
            app.router.add_get(f"/{name}", _file(text, "text/javascript"))
        app.router.add_get("/healthz", _file("alive\n", "text/plain"))
        series = "series/{id:[0-9a-f]{16}}"
        answers = {"status": self._status, "alerts": self._alerts, "series": self._find, series: self._about}
        for path, answer in (answers | {f"{series}/chart": self._chart}).items():
            app.router.add_get(f"/api/{path}", partial(_json, answer))
        return app

    @web.middleware
    async def _guard(self, request: web.Request, handler: Any) -> web.StreamResponse:
        if not is_own_name(request.headers.get("Host", ""), self._watcher.settings):
            raise web.HTTPForbidden(text="To reach the page by this name, set ui_url to its address.\n")
        response = await handler(request)
        response.headers.update(_HEADERS)
        return response

    def _status(self, _: web.Request) -> dict[str, Any]:
        watcher, survey = self._watcher, self._watcher.survey
        is_known = survey is not None and not watcher.trouble
        return {
            "title": watcher.settings.prefix,
            "loading": not watcher.caught_up.is_set() and not watcher.trouble,
            "firing": len(watcher.ledger.firing),
            "figures": {
                "series": len(watcher.listing.series),
                "warming up": watcher.warming_up(),
                "instances": survey.instances if survey and is_known else "?",
                "lag": in_words(survey.lag_ms) if survey and is_known else "?",
            },
            "models": [model for model, _ in watcher.models().most_common()],
            "findings": [finding._asdict() for finding in diagnose(watcher)],
        }

    def _alerts(self, request: web.Request) -> dict[str, Any]:
        ledger, listing, answer = self._watcher.ledger, self._watcher.listing, {}
        for state, held in (("firing", ledger.firing.values()), ("ended", ledger.ended.values())):
            entries = list(held)
            if query := request.query.get("q"):
                entries = matching(query, ((one, searchable(one.event.name, one.event.labels)) for one in entries))
            answer[state] = {"count": len(entries), "groups": listing.groups(entries, LISTED_GROUPS, LISTED_PER_GROUP)}
        return answer

    def _find(self, request: web.Request) -> dict[str, Any]:
        firing = {entry.series for entry in self._watcher.ledger.firing.values()}
        return self._watcher.listing.find(request.query.get("q", ""), firing, LISTED_SERIES)

    def _about(self, request: web.Request) -> dict[str, Any]:
        identity, listing = request.match_info["id"], self._watcher.listing
        entries = [entry for entry in self._watcher.ledger if entry.series == identity]
        if not entries and identity not in listing.series:
            raise web.HTTPNotFound(text="no such series\n")
        entries.sort(key=lambda entry: (entry.is_firing, entry.event.started_at))
        return listing.about(identity, entries[-LISTED_PER_SERIES:])

    def _chart(self, request: web.Request) -> dict[str, Any]:
        try:
            first_ms, last_ms = (int(request.query.get(end, "")) for end in ("from", "to"))
            channels = [int(index) for index in request.query.getall("channel", [])]
        except ValueError:
            raise web.HTTPBadRequest(text="from, to and channel must be whole numbers\n") from None
        if not -(2**53) < first_ms <= last_ms < 2**53 or len(channels) > CHART_CHANNELS:
            raise web.HTTPBadRequest(text=f"give times in order, and at most {CHART_CHANNELS} channels\n")
        cells = self._watcher.recent.of(request.match_info["id"])
        cells = cells[(cells["time_ms"] >= first_ms) & (cells["time_ms"] <= last_ms)]
        if len(cells):
            first_ms, last_ms = int(cells["time_ms"].min()), int(cells["time_ms"].max())
        return chart(cells, channels, even_edges(first_ms, last_ms, CHART_BUCKETS))


def is_own_name(host_header: str, settings: Settings) -> bool:
    """Another site can point a name of its own at this address, and so read the page. It cannot do so with a number."""
    try:
        host = URL.build(scheme="http", authority=host_header).raw_host or ""
        if host.lower() in ("localhost", settings.ui_host.lower(), settings.ui_url and settings.ui_url.host):
            return True
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


async def _json(answer: Callable[[web.Request], Any], request: web.Request) -> web.Response:
    return web.Response(body=msgspec.json.encode(answer(request)), content_type="application/json")


def _file(text: str, content_type: str) -> Callable[[web.Request], Awaitable[web.Response]]:
    body = text.encode()
    tag = {"ETag": f'"{zlib.crc32(body):x}"'}

    async def send(request: web.Request) -> web.Response:
        if request.headers.get("If-None-Match") == tag["ETag"]:
            return web.Response(status=304, headers=tag)
        return web.Response(body=body, content_type=content_type, charset="utf-8", headers=tag)

    return send


async def serve_page(settings: Settings, announce: Callable[[str], None], is_over: Callable[[], bool] = bool) -> None:
    """`announce` gets the page's address."""
    await asyncio.to_thread(clients.check_connection, settings)
    async with Wire(settings, []) as wire:
        watcher = Watcher(settings, wire, BACKLOG_SCORES, KEPT_VALUES)
        runner = web.AppRunner(Routes(watcher).app(), access_log=None, shutdown_timeout=1)
        await runner.setup()
        watching = asyncio.create_task(watcher.run())
        try:
            try:
                await web.TCPSite(runner, settings.ui_host, settings.ui_port).start()
            except OSError as error:
                raise TocsinError(f"cannot serve the page: {error.strerror}; see --port") from None
            host = "localhost" if settings.ui_host in ("0.0.0.0", "::", "") else settings.ui_host
            announce(str(settings.ui_url or URL.build(scheme="http", host=host, port=runner.addresses[0][1], path="/")))
            while not is_over():
                if (await asyncio.wait([watching], timeout=0.5))[0]:
                    watching.result()
        finally:
            watching.cancel()
            await asyncio.wait([watching])
            await runner.cleanup()
