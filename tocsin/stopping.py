"""Running a service until it is told to stop."""

import asyncio
import signal
from collections.abc import Awaitable
from contextlib import suppress


def run_until_stopped(service: Awaitable[None]) -> None:
    """SIGTERM and Ctrl-C cancel it."""

    async def run() -> None:
        task = asyncio.ensure_future(service)
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with suppress(asyncio.CancelledError):
            await task

    asyncio.run(run())
