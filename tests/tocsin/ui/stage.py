"""The page's server in this process, on a deployment whose topics the test fills."""

import asyncio
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np

from stream.encode import Encoder
from stream.events import Output, Scores
from stream.kafka import clients
from stream.kafka.log import encode_within
from stream.kafka.topics import ensure_topics, own_configs
from stream.kafka.wire import now_ms
from stream.log_records import Block
from stream.replay import samples_of
from stream.samples import series_key
from tests.support.deployment import LIMIT_S, Deployment, wait_for
from tocsin.broker import free_port
from tocsin.ui.server import serve_page


def aside(work, *arguments, **options):
    """A deployment needs an event loop, and Playwright has this thread's."""
    with ThreadPoolExecutor() as thread:
        return thread.submit(work, *arguments, **options).result()


@contextmanager
def deployed(*arguments):
    deployment = aside(Deployment, *arguments)
    try:
        yield deployment
    except BaseException as failure:
        aside(deployment.__exit__, failure)
        raise
    aside(deployment.__exit__, None)


@contextmanager
def serving(settings, **changes):
    """Yields the page's address."""
    settings, ready, over = settings.model_copy(update={"ui_port": free_port()} | changes), Future(), threading.Event()
    with ThreadPoolExecutor() as thread:
        server = thread.submit(asyncio.run, serve_page(settings, ready.set_result, over.is_set))
        try:
            wait_for(lambda: ready.done() or (server.done() and server.result()), "the page")
            yield f"http://127.0.0.1:{settings.ui_port}/"
        finally:
            over.set()
            server.result(LIMIT_S)


def publish(deployment, *outputs, **events):
    """As the pipeline would."""
    encoder = Encoder()
    for output in (*outputs, Output(**events)):
        messages = {
            kind: list(map(encoder.event, getattr(output, kind))) for kind in ("alerts", "members", "incidents")
        }
        scores = [message for part in output.scores for message in encoder.scores(part)]
        for kind, own in ({"scores": scores} | messages).items():
            aside(deployment.send, own, topic=getattr(deployment.topics, kind), partition=0)


def route(deployment, histories, counters=False):
    """Into a samples topic of one partition."""
    samples = samples_of(histories)
    samples.counter[:] = counters
    records = list(encode_within(Block.of(samples, now_ms()), 500_000))
    aside(deployment.send, records, topic=deployment.topics.samples, partition=0)


def make_again(settings, *topics):
    with clients.admin(settings) as admin:
        admin.delete_topics(list(topics))
        wait_for(lambda: not set(topics) & set(admin.list_topics()), "the topics to go")
    ensure_topics(settings, own_configs(settings))


def flat_scores(series, time_ms, value=50.0, width=1.0):
    """Of `series` given as names with labels, all alike."""
    keys = np.array([series_key(*one) for one in series], object).repeat(len(time_ms))
    count, level = len(keys), np.full(len(keys), np.median(value))
    return Scores(
        key=keys,
        model="m",
        time_ms=np.tile(time_ms, len(series)),
        score=np.zeros(count),
        warming_up=np.zeros(count, bool),
        alerting=np.zeros(count, bool),
        first_cell=np.arange(count + 1),
        channel=np.full(count, "value", object),
        value=np.tile(np.broadcast_to(value, len(time_ms)), len(series)).astype(float),
        expected=level,
        lower=level - width,
        upper=level + width,
    )
