"""`tocsin notify`: reads the topic that it delivers from its start, then keeps every receiver up to date."""

import asyncio
from functools import partial
from typing import Any

import aiohttp
import structlog
from aiokafka.structs import TopicPartition
from yarl import URL

from detectors.errors import TocsinError
from stream.events import Alert, Incident
from stream.kafka.fetcher import Cursor, Fetch, Fetcher
from stream.kafka.topics import Topics, ensure_topics, own_configs
from stream.kafka.wire import Wire, now_ms
from stream.ledger import Ledger
from stream.routes import Route
from stream.rules import milliseconds
from stream.settings import Settings
from tocsin.delivery.alertmanager import Alertmanager
from tocsin.delivery.feed import Feed, delivered_topic, load_marks
from tocsin.delivery.pagerduty import PagerDuty
from tocsin.delivery.receiver import Freshness, Receiver, parse_url
from tocsin.delivery.slack import Slack
from tocsin.delivery.webhook import Webhook, leading_alerts
from tocsin.survey import take_survey

SURVEY_S = 5

log = structlog.get_logger()


def _routes(settings: Settings) -> list[Route]:
    """A receiver that has a setting of its own gets everything."""
    own: dict[str, Any] = {key: getattr(settings, key) for key in ("webhook_url", "slack_url", "pagerduty_key")}
    routes = [Route(name=key.partition("_")[0], **{key: secret}) for key, secret in own.items() if secret]
    for route in settings.route:
        if any(route.name == other.name for other in routes):
            raise TocsinError(f"two routes are named {route.name}")
        routes.append(route)
    return routes


def _receiver_of(route: Route, settings: Settings) -> tuple[type[Feed], URL]:
    if route.webhook_url:
        return Webhook, parse_url("webhook_url", route.webhook_url.get_secret_value())
    if route.slack_url:
        return Slack, parse_url("slack_url", route.slack_url.get_secret_value())
    return PagerDuty, parse_url("pagerduty_url", str(settings.pagerduty_url))


def _topic_partitions(counts: dict[str, int]) -> list[TopicPartition]:
    return [TopicPartition(topic, number) for topic, count in counts.items() for number in range(count)]


class Notifier:
    def __init__(self, settings: Settings) -> None:
        several = settings.alertmanager_url.get_secret_value().split(",") if settings.alertmanager_url else []
        self._alertmanagers = [parse_url("alertmanager_url", url) for url in several]
        self._routes = [(route, *_receiver_of(route, settings)) for route in _routes(settings)]
        if not several and not self._routes:
            raise TocsinError(
                "nowhere to deliver to: set alertmanager_url, webhook_url, slack_url, pagerduty_key or a [[route]]"
            )
        self._settings, self._topic, self._alerts = settings, delivered_topic(settings), Ledger(Alert)
        self._ledger: Ledger[Any] = Ledger(Incident) if settings.deliver == "incidents" else self._alerts
        self._freshness = Freshness(milliseconds(settings.notify_max_age))
        self._receivers: list[Receiver] = []
        self._read: dict[int, int] = {}  # by partition: the receivers have been told of all below this offset
        self._behind: set[TopicPartition] = set()
        self._caught_up = asyncio.Event()

    async def run(self) -> None:
        settings, topics = self._settings, {self._topic}
        if any(kind is Webhook for _, kind, _ in self._routes):
            topics.add(Topics.of(settings).alerts)
        configs = {topic: own_configs(settings)[topic] for topic in topics}
        counts = await asyncio.to_thread(ensure_topics, settings, configs)
        cursors = {tp: Cursor(tp) for tp in _topic_partitions(counts)}
        self._behind = set(cursors)
        session = aiohttp.ClientSession(trust_env=True, cookie_jar=aiohttp.DummyCookieJar())
        async with session, Wire(settings, topics) as wire, asyncio.TaskGroup() as tasks:
            self._receivers += [Alertmanager(url, session, self._freshness, settings) for url in self._alertmanagers]
            for route, kind, url in self._routes:
                marks = await asyncio.to_thread(load_marks, settings, route.name)
                self._receivers.append(
                    feed := kind(url, session, self._freshness, settings, route, marks, self._read.copy)
                )
                if isinstance(feed, Webhook):
                    feed.alerts_of = partial(leading_alerts, self._alerts)
                tasks.create_task(feed.keep_marks())
            tasks.create_task(Fetcher(wire, "events", cursors.values, self._take).run())
            # Halfway through the topic, alerts that have ended would look as if they were firing.
            await self._caught_up.wait()
            log.info("ready", firing=len(self._ledger.firing), to=[receiver.title for receiver in self._receivers])
            for receiver in self._receivers:
                tasks.create_task(receiver.run())
            tasks.create_task(self._follow_pipeline(wire))
            while True:
                await asyncio.sleep(SURVEY_S)
                await wire.watch([])  # the topic may have grown
                topic_partitions = _topic_partitions({topic: wire.partition_count(topic) for topic in topics})
                cursors |= {tp: Cursor(tp) for tp in topic_partitions if tp not in cursors}

    async def _take(self, _: TopicPartition, fetch: Fetch[Cursor]) -> None:
        for cursor, fetched in fetch:
            if cursor.topic_partition.topic == self._topic:
                for entry in self._ledger.read(fetched):
                    for receiver in self._receivers:
                        receiver.note(entry)
                self._read[cursor.topic_partition.partition] = cursor.fetch_offset
            else:
                self._alerts.read(fetched)
            if cursor.fetch_offset >= cursor.end_offset:
                self._behind.discard(cursor.topic_partition)
        if not self._behind:
            self._caught_up.set()

    async def _follow_pipeline(self, wire: Wire) -> None:
        """While alerts from the past are held, find out when the pipeline has got through what was waiting."""
        while True:
            if any(map(self._freshness.is_held, self._ledger.firing.values())):
                try:
                    survey = await take_survey(self._settings, wire)
                    watermark_ms = survey.taken_ms - survey.lag_ms
                except TocsinError as error:
                    log.warning("cannot measure the lag; taking it to be none", cause=str(error))
                    watermark_ms = now_ms()
                self._freshness.watermark_ms = max(watermark_ms, self._freshness.watermark_ms)
            await asyncio.sleep(SURVEY_S)
