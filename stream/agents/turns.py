"""Fast lanes take turns. More threads than cores would only push each other's state out of the cache."""

import asyncio
import os
from collections.abc import Awaitable, Callable

# A lane that hangs, or waits for a worker, holds up the others for no longer.
TURN_S = 1


class Turns:
    def __init__(self, workers: int | None) -> None:
        # The other cores are for routing and for the workers.
        self._free = asyncio.Semaphore(max((os.process_cpu_count() or 1) // 2, workers or 1))

    async def take[Result](self, work: Callable[[], Awaitable[Result]]) -> Result:
        async with self._free:
            working = asyncio.ensure_future(work())
            try:
                await asyncio.wait([working], timeout=TURN_S)
            except asyncio.CancelledError:
                working.cancel()
                raise
        return await working
