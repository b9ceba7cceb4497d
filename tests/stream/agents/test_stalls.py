from aiokafka.structs import TopicPartition

from stream.agents.stalls import Position, Stall, StallGuard

PLACE, SLOWEST = TopicPartition("in", 0), TopicPartition("in", 1)


def restarts(guard, offsets, end_offset=1000, waits_for=lambda _: None):
    """The seconds at which a reader is restarted, given its offset at each."""
    positions = (Position(PLACE, offset, end_offset, 30, waits_for(second)) for second, offset in enumerate(offsets))
    return [second for second, position in enumerate(positions, 1) if guard.restarts_due({"reader": position})]


def test_a_reader_that_is_idle_or_slow_is_not_stalled():
    assert restarts(StallGuard(None), [1000] * 500) == []
    assert restarts(StallGuard(None), [second // 29 for second in range(500)]) == []


def test_each_restart_gets_twice_the_time_until_the_reader_gets_further():
    guard = StallGuard(None)
    assert restarts(guard, [7] * 60) == [30, 60]
    assert guard.stalled == {PLACE: Stall(60, None)}
    assert restarts(guard, range(7)) == []  # a replay from its checkpoint
    assert guard.stalled == {}
    assert restarts(guard, [7] * 200) == [120]
    assert restarts(guard, [8] * 40) == [30]


def test_one_that_waits_for_another_is_stalled_only_if_that_stands_still():
    guard = StallGuard(None)
    assert restarts(guard, [7] * 500, waits_for=lambda second: (SLOWEST, second)) == []
    assert restarts(guard, [7] * 40, waits_for=lambda _: (SLOWEST, 0)) == [30]
    assert guard.stalled == {PLACE: Stall(40, SLOWEST)}


def test_the_time_allowed_for_a_long_batch_lasts_until_the_batch_is_published():
    guard = StallGuard(None)
    for limit_s in [30] * 5 + [630] * 100 + [30] * 5:
        assert not guard.restarts_due({"reader": Position(PLACE, 7, 1000, limit_s)})
    assert restarts(guard, [8] * 40) == [30]
