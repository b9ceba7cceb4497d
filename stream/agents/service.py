"""`tocsin run`, from start to clean stop."""

import asyncio
import gc
import signal
from contextlib import suppress

import structlog

from detectors.errors import TocsinError
from stream.agents.health import Health
from stream.agents.instance import Instance
from stream.agents.metrics import Metrics
from stream.kafka.topics import Topics, ensure_topics, named_inputs, own_configs
from stream.kafka.wire import Wire
from stream.memory import keep_freed_memory
from stream.settings import Settings
from stream.workers.pool import Pool

log = structlog.get_logger()


def serve(settings: Settings, pool: Pool) -> None:
    """Run until SIGTERM or Ctrl-C."""
    keep_freed_memory()
    topics = Topics.of(settings)
    if own := set(named_inputs(settings)) & set(topics):
        raise TocsinError(f"{min(own)} is one of tocsin's own topics, and cannot be an input")
    counts = ensure_topics(settings, {topic: {} for topic in named_inputs(settings)} | own_configs(settings))
    if counts[topics.checkpoints] < counts[topics.samples]:
        raise TocsinError(
            f"{topics.samples} has {counts[topics.samples]} partitions but {topics.checkpoints} only"
            f" {counts[topics.checkpoints]}. Stop all instances, delete both and set `partitions`; series then warm up"
            " again."
        )
    gc.freeze()  # the modules are here to stay
    # Not `asyncio.run`: that would wait for threads, and for Faust, which a broker that is down can keep for minutes.
    loop = asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    loop.run_until_complete(_serve(settings, counts[topics.samples], pool))


async def _serve(settings: Settings, partitions: int, pool: Pool) -> None:
    stop, metrics = asyncio.Event(), Metrics()

    def on_signal() -> None:
        log.info("stopping; a second signal ends it at once, and loses nothing")
        stop.set()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, on_signal)
    health = Health(metrics)
    async with health.serving(settings) as port, Wire(settings, Topics.of(settings)) as wire:
        log.info("starting", kafka=settings.bootstrap, prefix=settings.prefix, http=f"{settings.http_host}:{port}")
        health.instance = instance = Instance(settings, partitions, wire, pool, metrics)
        instance.failure.add_done_callback(lambda _: stop.set())
        starting = asyncio.create_task(_start(instance, health))
        await stop.wait()
        starting.cancel()
        with suppress(asyncio.CancelledError):
            await starting
        await instance.stop()
    if instance.failure.done():
        instance.failure.result()
    log.info("stopped")


async def _start(instance: Instance, health: Health) -> None:
    try:
        await instance.start()
    except Exception as error:
        instance.fail(error)
    while health.obstacles():
        await asyncio.sleep(0.1)
    log.info("ready", inputs=list(instance.router.inputs))
