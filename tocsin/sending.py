"""Sending samples to an input topic, in the native format."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable

import numpy as np

from detectors.errors import TocsinError
from stream.encode import Encoder
from stream.kafka.batches import MAX_VALUE_BYTES
from stream.kafka.topics import ensure_topics
from stream.kafka.wire import Wire
from stream.samples import Samples, parse_key
from stream.settings import Settings

PATIENCE_S = 30
# Samples due within this long of each other go together.
STEP_S = 0.02


def native_topic(settings: Settings) -> str:
    for source in settings.input:
        if source.format == "native" and source.pattern is None and source.topics:
            return source.topics[0]
    raise TocsinError("no input of the settings names a topic in the native format; choose one with --topic")


def send(settings: Settings, topic: str, chunks: Iterable[Samples], speed: float | None = None) -> int:
    """Returns how many samples were sent. With a `speed`, they go that many times faster than they came."""
    ensure_topics(settings, {topic: {}})
    return asyncio.run(_send(settings, topic, chunks, speed))


async def _send(settings: Settings, topic: str, chunks: Iterable[Samples], speed: float | None) -> int:
    encoder, sent = Encoder(), 0
    async with Wire(settings, [topic], PATIENCE_S) as wire:
        async for samples in _paced(chunks, speed):
            keys, messages = encoder.native(samples)
            if max(map(len, messages)) > MAX_VALUE_BYTES:
                name = parse_key(max(zip(map(len, messages), keys, strict=True))[1]).name
                raise TocsinError(f"a sample of {name} takes over {MAX_VALUE_BYTES} bytes; {sent} were sent before it")
            await wire.send(wire.batches(topic, messages, keys))
            sent += len(messages)
    return sent


async def _paced(chunks: Iterable[Samples], speed: float | None) -> AsyncIterator[Samples]:
    origin: tuple[float, int] | None = None
    for chunk in filter(len, chunks):
        if speed is None:
            yield chunk
            continue
        origin = origin or (time.monotonic(), int(chunk.time_ms[0]))
        due = origin[0] + (chunk.time_ms - origin[1]) / 1000 / speed
        start = 0
        while start < len(chunk):
            await asyncio.sleep(due[start] - time.monotonic())
            end = int(np.searchsorted(due, max(time.monotonic(), due[start]) + STEP_S, "right"))
            yield chunk.take(np.arange(start, end))
            start = end
