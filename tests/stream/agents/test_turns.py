import asyncio

from stream.agents import turns


def test_one_at_a_time_and_a_lane_that_hangs_gives_up_its_turn(monkeypatch):
    monkeypatch.setattr(turns, "TURN_S", 0.2)
    monkeypatch.setattr(turns.os, "process_cpu_count", lambda: 2)
    happened = []

    async def work():
        happened.append("begin")
        await asyncio.sleep(0)
        happened.append("end")
        return len(happened)

    async def scenario():
        own = turns.Turns(None)
        hung = asyncio.create_task(own.take(asyncio.Event().wait))
        async with asyncio.timeout(60):
            assert await asyncio.gather(own.take(work), own.take(work)) == [2, 4]
        assert not hung.done()

    asyncio.run(scenario())
    assert happened == ["begin", "end"] * 2
