"""On an instance's PYTHONPATH, this makes work hang for good if it begins while a file of its name is in the folder."""

import asyncio
import sys
import threading
from pathlib import Path

if "run" in sys.orig_argv:
    from stream.agents.router import Router
    from stream.engine.engine import Engine

    async def route(self, fetch, sound=Router.route):
        if Path("hang-routing").exists():
            await asyncio.Future()
        await sound(self, fetch)

    def process(self, records, sound=Engine.process):
        if Path("hang-scoring").exists():
            threading.Event().wait()
        return sound(self, records)

    Router.route, Engine.process = route, process
