"""The webhook's bookkeeping, round by round, against a real HTTP server."""

import asyncio
from contextlib import asynccontextmanager

import aiohttp
import pytest
from yarl import URL

from stream.events import Alert
from stream.kafka.wire import now_ms
from stream.ledger import Ledger, Position
from stream.settings import Settings
from tests.support.alerting import EVERYTHING, MINUTE_MS, ended, fired, webhook
from tocsin.delivery.receiver import SETTLE_MS, Freshness, Undelivered
from tocsin.delivery.webhook import Webhook


class Process:
    """One life of `tocsin notify`, which begins by reading the whole topic."""

    def __init__(self, hook, session, topic, marks):
        self.topic, self.ledger, self.freshness, self.read = topic, Ledger(Alert), Freshness(15 * MINUTE_MS), 0
        settings = Settings(webhook_wait=0)
        self.receiver = Webhook(
            URL(hook.url), session, self.freshness, settings, EVERYTHING, marks, lambda: {0: self.read}
        )
        self.publish()

    def publish(self, *events):
        self.topic += [(event, now_ms()) for event in events]
        for offset, (event, published_ms) in list(enumerate(self.topic))[self.read :]:
            for entry in self.ledger.add(event, Position(0, offset, published_ms)):
                self.receiver.note(entry)
        self.read = len(self.topic)

    async def round(self, *events):
        self.publish(*events)
        await self.receiver.deliver()


@asynccontextmanager
async def lives(hook):
    async with aiohttp.ClientSession() as session:
        topic = []
        yield lambda earlier=None: Process(hook, session, topic, earlier.receiver.marks if earlier else {})


def scenario(story):
    def test():
        async def tell(hook):
            async with lives(hook) as start:
                await story(hook, start)

        with webhook() as hook:
            asyncio.run(tell(hook))

    return test


@scenario
async def test_a_backlog_pages_nobody_even_when_its_ends_come_later(hook, start):
    process, old = start(), fired("old", 600)
    await process.round(old)
    await process.round(ended(old))
    process.freshness.watermark_ms = now_ms() + SETTLE_MS
    await process.round(fired("new"))
    assert hook.heard() == [("new", "firing")]


@scenario
async def test_an_old_alert_that_lasts_is_sent_once_settled_also_across_restarts(hook, start):
    first = start()
    await first.round(fired("old", 600), fired("new"))
    second = start(first)
    await second.round()
    assert hook.heard() == [("new", "firing")]
    second.freshness.watermark_ms = now_ms() + SETTLE_MS
    await second.round()
    third = start(second)
    third.freshness.watermark_ms = now_ms() + SETTLE_MS
    await third.round()
    assert hook.heard() == [("new", "firing"), ("old", "firing")]


@scenario
async def test_who_was_told_of_an_alert_hears_of_its_end_however_late(hook, start):
    first, told, untold = start(), fired("told", 600), fired("untold", 600)
    first.freshness.watermark_ms = now_ms() + 2 * SETTLE_MS
    await first.round(told)
    first.publish(ended(told), untold, ended(untold))
    await start(first).round()
    assert hook.heard() == [("told", "firing"), ("told", "resolved")]


@scenario
async def test_a_failure_loses_nothing_and_a_short_alert_meanwhile_comes_once(hook, start):
    first, short = start(), fired("short")
    hook.answer = lambda body: 503
    with pytest.raises(Undelivered, match="503"):
        await first.round(fired("long"), short)
    hook.answer = lambda body: 200
    await start(first).round(ended(short))
    assert hook.heard() == [("long", "firing"), ("short", "resolved")]


@scenario
async def test_an_end_that_comes_while_its_start_is_on_its_way_follows_it(hook, start):
    process, alert, loop = start(), fired("a", 600), asyncio.get_running_loop()
    process.freshness.watermark_ms = now_ms() + 2 * SETTLE_MS
    hook.answer = lambda body: loop.call_soon_threadsafe(process.publish, ended(alert)) and 200
    await process.round(alert)
    await process.round()
    assert hook.heard() == [("a", "firing"), ("a", "resolved")]


@scenario
async def test_messages_shrink_until_they_fit(hook, start):
    process = start()
    hook.answer = lambda body: 413 if len(body["alerts"]) > 3 else 200
    process.publish(*(fired(f"s{number}") for number in range(8)))
    await process.round()
    assert hook.heard() == [(f"s{number}", "firing") for number in range(8)]


@scenario
async def test_an_alert_that_is_refused_holds_up_no_other_and_is_not_sent_again(hook, start):
    first = start()
    hook.answer = lambda body: 400 if any(alert["name"] == "s5" for alert in body["alerts"]) else 200
    await first.round(*(fired(f"s{number}") for number in range(8)))
    asked = len(hook.requests)
    await first.round(fired("s8"))
    await start(first).round()
    assert hook.heard() == [(f"s{number}", "firing") for number in range(9) if number != 5]
    assert len(hook.requests) == asked + 1


@scenario
async def test_a_wrong_password_or_address_drops_nothing(hook, start):
    process = start()
    process.publish(fired("a"))
    for status in (401, 403, 404, 429):
        hook.answer = lambda body, status=status: status
        with pytest.raises(Undelivered, match=str(status)):
            await process.round()
    hook.answer = lambda body: 200
    await process.round()
    assert hook.heard() == [("a", "firing")]


@scenario
async def test_alerts_of_one_series_that_overlap_are_each_told_from_start_to_end(hook, start):
    process, first, second = start(), fired("a", 2), fired("a", 1)
    for event in (events := [first, second, ended(second), ended(first)]):
        await (process := start(process)).round(event)
    heard = [(alert["id"], alert["state"]) for body in hook.accepted for alert in body["alerts"]]
    assert heard == [(event.id, event.state) for event in events]
