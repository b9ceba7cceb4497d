"""`tocsin notify`: reads the alerts topic from its start, then keeps every receiver up to date."""

import asyncio

import aiohttp
import structlog
from aiokafka.structs import TopicPartition

from detectors.errors import TocsinError
from stream.kafka.fetcher import Cursor, Fetch, Fetcher
from stream.kafka.topics import Topics, ensure_topics, own_configs
from stream.kafka.wire import Wire, now_ms
from stream.ledger import Ledger
from stream.rules import milliseconds
from stream.settings import Settings
from tocsin.delivery.alertmanager import Alertmanager
from tocsin.delivery.receiver import Freshness, Receiver, parse_url
from tocsin.delivery.webhook import Webhook, load_marks
from tocsin.survey import take_survey

SURVEY_S = 5

log = structlog.get_logger()


class Notifier:
    def __init__(self, settings: Settings) -> None:
        several = settings.alertmanager_url.get_secret_value().split(",") if settings.alertmanager_url else []
        hook = settings.webhook_url.get_secret_value() if settings.webhook_url else None
        self._alertmanagers = [parse_url("alertmanager_url", url) for url in several]
        self._webhook = parse_url("webhook_url", hook) if hook else None
        if not several and not hook:
            raise TocsinError("nowhere to deliver to: set alertmanager_url or webhook_url")
        self._settings, self._ledger = settings, Ledger()
        self._freshness = Freshness(milliseconds(settings.notify_max_age))
        self._receivers: list[Receiver] = []
        self._read: dict[int, int] = {}  # by partition: the receivers have been told of all below this offset
        self._behind: set[int] = set()
        self._caught_up = asyncio.Event()

    async def run(self) -> None:
        settings, topic = self._settings, Topics.of(self._settings).alerts
        count = (await asyncio.to_thread(ensure_topics, settings, {topic: own_configs(settings)[topic]}))[topic]
        marks = await asyncio.to_thread(load_marks, settings) if self._webhook else {}
        cursors = [Cursor(TopicPartition(topic, partition)) for partition in range(count)]
        self._behind = set(range(count))
        session = aiohttp.ClientSession(trust_env=True, cookie_jar=aiohttp.DummyCookieJar())
        async with session, Wire(settings, [topic]) as wire, asyncio.TaskGroup() as tasks:
            self._receivers += [Alertmanager(url, session, self._freshness, settings) for url in self._alertmanagers]
            if self._webhook:
                webhook = Webhook(self._webhook, session, self._freshness, settings, marks, self._read.copy)
                self._receivers.append(webhook)
                tasks.create_task(webhook.keep_marks())
            tasks.create_task(Fetcher(wire, "alerts", lambda: cursors, self._take).run())
            # Halfway through the topic, alerts that have ended would look as if they were firing.
            await self._caught_up.wait()
            log.info("ready", firing=len(self._ledger.firing), to=[receiver.title for receiver in self._receivers])
            for receiver in self._receivers:
                tasks.create_task(receiver.run())
            tasks.create_task(self._follow_pipeline(wire))
            while True:
                await asyncio.sleep(SURVEY_S)
                await wire.watch([])  # the topic may have grown
                cursors += (Cursor(TopicPartition(topic, n)) for n in range(len(cursors), wire.partition_count(topic)))

    async def _take(self, _: TopicPartition, fetch: Fetch[Cursor]) -> None:
        for cursor, fetched in fetch:
            for entry in self._ledger.read(fetched):
                for receiver in self._receivers:
                    receiver.note(entry)
            self._read[cursor.place.partition] = cursor.fetch_offset
            if cursor.fetch_offset >= cursor.end_offset:
                self._behind.discard(cursor.place.partition)
        if not self._behind:
            self._caught_up.set()

    async def _follow_pipeline(self, wire: Wire) -> None:
        """While alerts from the past are held, find out when the pipeline has got through what was waiting."""
        while True:
            if any(map(self._freshness.is_held, self._ledger.firing.values())):
                try:
                    survey = await take_survey(self._settings, wire)
                    through_ms = survey.taken_ms - survey.lag_ms
                except TocsinError as error:
                    log.warning("cannot measure the lag; taking it to be none", cause=str(error))
                    through_ms = now_ms()
                self._freshness.worked_through_ms = max(through_ms, self._freshness.worked_through_ms)
            await asyncio.sleep(SURVEY_S)
