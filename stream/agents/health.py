"""/healthz, /readyz and /metrics."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from detectors.errors import TocsinError
from stream.agents.instance import Instance
from stream.agents.metrics import Metrics
from stream.kafka.wire import now_ms
from stream.settings import Settings
from stream.store import shipped_name


class Health:
    def __init__(self, metrics: Metrics) -> None:
        self.instance: Instance | None = None
        self._metrics, self._replaced = metrics, 0

    def obstacles(self) -> list[str]:
        """Why this instance is not scoring. An unreachable model store is none: the current models keep serving."""
        if (instance := self.instance) is None:
            return ["starting"]
        found = [f"cannot {activity}: {cause}" for activity, cause in instance.wire.troubles.lasting.items()]
        for (topic, partition), stall in instance.guard.stalled.items():
            behind = ", behind {} [{}]".format(*stall.waits_for) if stall.waits_for else ""
            found.append(f"{topic} [{partition}] is stalled: input has waited for {stall.seconds} s{behind}")
        if instance.stopping:
            found.append("stopping")
        elif instance.generation is None or not instance.outbox.lease.is_held():
            found.append("joining the consumer group")
        found += [f"recovering partition {lane.number}" for lane in instance.scorer.lanes if not lane.recovered]
        found += [f"starting a {detector} worker" for detector, count in instance.pool.running.items() if not count]
        return found

    @asynccontextmanager
    async def serving(self, settings: Settings) -> AsyncIterator[int]:
        """Yields the port."""
        app = web.Application()
        app.add_routes(
            [web.get("/healthz", self._alive), web.get("/readyz", self._ready), web.get("/metrics", self._all)]
        )
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, settings.http_host, settings.http_port).start()
            except OSError as error:
                raise TocsinError(f"cannot serve health and metrics: {error.strerror}; see --http-port") from None
            yield runner.addresses[0][1]
        finally:
            await runner.cleanup()

    async def _alive(self, _: web.Request) -> web.Response:
        """Passes through an outage, which a restart would not mend."""
        return web.Response(text="alive\n")

    async def _ready(self, _: web.Request) -> web.Response:
        obstacles = self.obstacles()
        return web.Response(status=503 if obstacles else 200, text="\n".join(obstacles or ["ready"]) + "\n")

    async def _all(self, _: web.Request) -> web.Response:
        self._metrics.ready.set(not self.obstacles())
        if self.instance:
            self._measure(self.instance)
        body = generate_latest(self._metrics.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    def _measure(self, instance: Instance) -> None:
        metrics, partitions = self._metrics, instance.scorer.lanes
        for count in ("series", "series_limit", "held", "quarantined"):
            getattr(metrics, count).set(sum(getattr(partition.census, count) for partition in partitions))
        metrics.warming_up.set(sum(partition.warming_up_count for partition in partitions))
        metrics.stalled.set(len(instance.guard.stalled))
        metrics.open_incidents.set(instance.incidents.open_count if instance.incidents else 0)
        metrics.unreadable.set(len(instance.unreadable))
        metrics.lag.clear()
        metrics.models.clear()
        waiting_ms = [partition.waiting_since_ms for partition in partitions]
        for tp, source in instance.router.sources.items():
            metrics.lag.labels(*tp).set(max(0, max(source.end_offset, source.high_watermark) - source.routed_offset))
            waiting_ms.append(source.state.watermark_ms)
        shipped = {group: shipped_name(detector) for group, detector in instance.scorer.loader.groups.items()}
        for partition in partitions:
            metrics.lag.labels(*partition.topic_partition).set(max(0, partition.cursor.end_offset - partition.offset))
            for group, model in (shipped | partition.census.models).items():
                metrics.models.labels(group, model).set(1)
        metrics.lag_seconds.set(max(0, now_ms() - min(filter(None, waiting_ms), default=now_ms())) / 1000)
        for detector, running in instance.pool.running.items():
            metrics.workers.labels(detector).set(running)
        metrics.workers_replaced.inc(instance.pool.replaced - self._replaced)
        self._replaced = instance.pool.replaced
        metrics.refused_models.set(len(instance.scorer.loader.refused))
