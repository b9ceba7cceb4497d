"""What holds for every kind of receiver."""

import asyncio
import time
from email.utils import formatdate
from types import SimpleNamespace

import aiohttp
import pytest
from yarl import URL

from stream.events import Alert
from stream.kafka.wire import now_ms
from stream.ledger import Ledger, Position
from stream.settings import Settings
from tests.support.alerting import EVERYTHING, MINUTE_MS, fired, webhook
from tocsin.delivery import receiver
from tocsin.delivery.alertmanager import Alertmanager
from tocsin.delivery.webhook import Webhook


@pytest.mark.parametrize("make", [Alertmanager, lambda *common: Webhook(*common, EVERYTHING, {}, lambda: {0: 1})])
@pytest.mark.parametrize(
    ("status", "header", "pause_s"),
    [(429, "120", 120), (503, "date", 300), (413, "60", 60), (429, "9" * 30, 900), (503, "soon", 1), (503, "-5", 1)],
)
def test_the_next_try_waits_as_long_as_retry_after_asks(monkeypatch, make, status, header, pause_s):
    async def stop_at_the_pause(seconds):
        raise InterruptedError(seconds)

    async def run(url):
        async with aiohttp.ClientSession() as session:
            one = make(url, session, receiver.Freshness(15 * MINUTE_MS), Settings(webhook_wait=0))
            one.note(*Ledger(Alert).add(fired("a"), Position(0, 0, now_ms())))
            await one.run()

    monkeypatch.setattr(receiver, "asyncio", SimpleNamespace(sleep=stop_at_the_pause))
    monkeypatch.setattr(receiver, "time", SimpleNamespace(time=lambda: 1_798_761_600, monotonic=time.monotonic))
    with webhook() as hook:
        hook.answer = lambda body: status
        hook.headers["Retry-After"] = formatdate(1_798_761_900, usegmt=True) if header == "date" else header
        with pytest.raises(InterruptedError) as pause:
            asyncio.run(run(URL(hook.url)))
    assert pause.value.args == (pause_s,)
