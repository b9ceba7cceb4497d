"""`tocsin ui`: the page, and the JSON that it asks for."""

import asyncio
import inspect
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
from tocsin.ui import actions
from tocsin.ui.answers import Answers
from tocsin.ui.guard import is_from_own_page, is_own_name, may_act
from tocsin.ui.page import POLICY, page, scripts
from tocsin.ui.views import EARLIER_MS
from tocsin.ui.watcher import Watcher

BACKLOG_SCORES = 1_000_000
KEPT_VALUES = 3_000_000
CHART_CHANNELS, QUERY_CHARACTERS, ANSWER_LIMIT_S = 16, 500, 20
ACTIONS_AT_ONCE = 2
_HEADERS = {
    "Content-Security-Policy": f"{POLICY}; script-src 'self'; connect-src 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


class Routes:
    def __init__(self, settings: Settings, answers: Answers) -> None:
        self._settings, self._answers, self._acting = settings, answers, asyncio.Semaphore(ACTIONS_AT_ONCE)

    def app(self) -> web.Application:
        app, answers = web.Application(middlewares=[self._guard]), self._answers
        app.router.add_get("/", _file(page("", '<script src="page.js"></script>'), "text/html"))
        app.router.add_get("/page.js", _file(scripts("live.js"), "text/javascript"))
        app.router.add_get("/healthz", _file("alive\n", "text/plain"))
        routes: dict[str, Callable[[web.Request], Any]] = {
            "status": lambda request: answers.status() | {"may_act": may_act(request.headers, self._settings)},
            "incidents": lambda request: answers.incidents(*_search(request)),
            "alerts": lambda request: answers.alerts(*_search(request)),
            "series": lambda request: answers.series(*_search(request)),
            "incidents/{id}": lambda request: answers.incident(request.match_info["id"]),
            "incidents/{id}/members": lambda request: answers.members(request.match_info["id"], *_search(request)),
            "series/{id}": lambda request: answers.about(*_series(request)),
            "series/{id}/chart": lambda request: answers.chart(*_chart(request)),
        }
        for path, answer in routes.items():
            app.router.add_get(f"/api/{path}", partial(_json, answer))
        app.router.add_post("/api/actions", self._act)
        return app

    async def _act(self, request: web.Request) -> web.Response:
        if not may_act(request.headers, self._settings):
            raise web.HTTPForbidden(text="This page is read-only here; see ui_actions.\n")
        if not is_from_own_page(request.headers, self._settings):
            raise web.HTTPForbidden(
                text="Actions must come from this page. Behind a proxy, set ui_url and ui_actions.\n"
            )
        try:
            wanted = msgspec.json.decode(await request.read(), type=actions.Request)
        except ValueError as error:
            raise web.HTTPBadRequest(text=f"not an action: {error}\n") from None
        keys = await self._answers.keys_of(wanted.subject) if wanted.action == "silence" else []
        if wanted.action == "silence" and not keys:
            raise web.HTTPNotFound(text="no such incident or series\n")
        try:
            async with self._acting:
                outcome = await asyncio.to_thread(actions.perform, self._settings, wanted, keys)
        except TocsinError as error:
            raise web.HTTPConflict(text=f"{str(error)[:1].upper()}{str(error)[1:]}\n") from None
        return web.json_response(outcome._asdict())

    @web.middleware
    async def _guard(self, request: web.Request, handler: Any) -> web.StreamResponse:
        if not is_own_name(request.headers, self._settings):
            raise web.HTTPForbidden(text="To reach the page by this name, set ui_url to its address.\n")
        response = await handler(request)
        response.headers.update(_HEADERS)
        return response


def _whole(request: web.Request, name: str, default: str = "") -> int:
    try:
        if abs(number := int(request.query.get(name, default))) < 2**53:
            return number
    except ValueError:
        pass
    raise web.HTTPBadRequest(text=f"{name} must be a whole number of up to 15 digits\n")


def _search(request: web.Request) -> tuple[str, int]:
    return request.query.get("q", "")[:QUERY_CHARACTERS], max(0, _whole(request, "offset", "0"))


def _series(request: web.Request) -> tuple[str, str]:
    return request.match_info["id"], request.query.get("incident", "")


def _chart(request: web.Request) -> tuple[str, str, tuple[int, int], list[str], list[str]]:
    span_ms, channels = (_whole(request, "from"), _whole(request, "to")), request.query.getall("channel", [])
    if span_ms[0] > span_ms[1] or len(channels) > CHART_CHANNELS:
        raise web.HTTPBadRequest(text=f"give times in order, and at most {CHART_CHANNELS} channels\n")
    return (
        *_series(request),
        span_ms,
        channels,
        [layer for layer in EARLIER_MS if layer in request.query.getall("with", [])],
    )


async def _json(answer: Callable[[web.Request], Any], request: web.Request) -> web.Response:
    try:
        if inspect.isawaitable(found := answer(request)):
            found = await asyncio.wait_for(found, ANSWER_LIMIT_S)
    except TimeoutError:
        raise web.HTTPGatewayTimeout(text="Kafka does not answer\n") from None
    if found is None:
        raise web.HTTPNotFound(text="not known here\n")
    return web.Response(body=msgspec.json.encode(found), content_type="application/json")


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
        answers = Answers(watcher, wire)
        runner = web.AppRunner(Routes(settings, answers).app(), access_log=None, shutdown_timeout=1)
        await runner.setup()
        tasks = [asyncio.create_task(watcher.run()), asyncio.create_task(answers.archivist.run())]
        try:
            try:
                await web.TCPSite(runner, settings.ui_host, settings.ui_port).start()
            except OSError as error:
                raise TocsinError(f"cannot serve the page: {error.strerror}; see --port") from None
            host = "localhost" if settings.ui_host in ("0.0.0.0", "::", "") else settings.ui_host
            announce(str(settings.ui_url or URL.build(scheme="http", host=host, port=runner.addresses[0][1], path="/")))
            while not is_over():
                for task in (await asyncio.wait(tasks, timeout=0.5))[0]:
                    task.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await runner.cleanup()
            answers.history.forget()
