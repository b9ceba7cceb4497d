"""Reading one partition up to where it ends now."""

import math
from collections.abc import AsyncIterator

from aiokafka.structs import TopicPartition

from stream.kafka.wire import Fetched, Wire


async def to_end(
    wire: Wire, place: TopicPartition, offset: int, lane: str, end_offset: float = math.inf
) -> AsyncIterator[Fetched]:
    """From `offset`, or else from the earliest record that is left. It stops early once it is past `end_offset`."""
    while offset < end_offset:
        for fetched in await wire.fetch(wire.leader(place), {place: offset}, 0, lane):
            offset = fetched.records.next_offset
            if not fetched.started_over:
                end_offset = min(end_offset, fetched.end_offset)
                yield fetched
