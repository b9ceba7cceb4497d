import random

import msgspec
import numpy as np
import pytest
from aiokafka.structs import OffsetAndMetadata, TopicPartition

from stream.agents import sources
from stream.agents.sources import AHEAD_VALUES, LIVE_SLACK_MS, UNANSWERED_S, Pacer, RouteState, Source
from stream.kafka.batches import Records
from stream.kafka.wire import Fetched

OWN, OTHER = TopicPartition("in", 0), TopicPartition("in", 1)
NOW_MS = 1_700_000_000_000


def new_source():
    return Source(OWN, state=RouteState(1), decoder=None, routed_offset=0)


def route(source, times_ms, asked_ms, end_offset=None, high_watermark=None, values=0):
    """By default, these records are all there are."""
    offsets = source.routed_offset + np.arange(len(times_ms))
    records = Records([b""] * len(offsets), offsets, np.array(times_ms), source.routed_offset + len(offsets), [], 0)
    source.end_offset = records.next_offset if end_offset is None else end_offset
    high_watermark = source.end_offset if high_watermark is None else high_watermark
    fetched = Fetched(OWN, source.routed_offset, records, source.end_offset, asked_ms, False, high_watermark)
    source.advance(fetched, asked_ms, values)


@pytest.mark.parametrize("seed", range(20))
def test_the_watermark_passes_no_record_behind_a_transaction_and_moves_though_one_is_always_open(seed):
    rng, source, sent_ms, stable = random.Random(seed), new_source(), [], 0
    for now_ms in range(NOW_MS, NOW_MS + 300_000, 100):
        sent_ms += [now_ms - 1] * rng.randint(1, 3)
        if now_ms % 10_000 == 0:
            stable = len(sent_ms) - 1
        taken = min(stable - source.routed_offset, rng.randint(0, 100))
        route(source, [0] * taken, now_ms, stable, len(sent_ms))  # their own timestamps say nothing
        assert source.state.watermark_ms <= sent_ms[source.routed_offset]
    assert source.state.watermark_ms > now_ms - 11_000


@pytest.mark.parametrize(("end_offset", "high_watermark", "awaited"), [(1, 1, False), (9, 9, True), (1, 9, True)])
def test_when_its_broker_is_silent_a_partition_is_awaited_only_if_input_is_known_to_wait(
    end_offset, high_watermark, awaited
):
    route(source := new_source(), [NOW_MS], NOW_MS, end_offset, high_watermark)
    source.wait(UNANSWERED_S - 1)
    assert source.state.awaited
    source.wait(3600)
    assert source.state.awaited == awaited


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize("awaited", [False, True])
def test_a_partition_waits_for_an_awaited_one_however_long_that_stands_still(monkeypatch, is_live, awaited):
    def hear(watermark_ms):
        state = RouteState(1, watermark_ms, awaited=awaited)
        pacer.hear({OWN, OTHER}, {OTHER: OffsetAndMetadata(0, msgspec.json.encode(state).decode())})
        pacer.pace([source])
        return source.has_room

    source, pacer = new_source(), Pacer()
    route(source, [NOW_MS], NOW_MS, None if is_live else 9, values=AHEAD_VALUES)
    assert not hear(NOW_MS - 60_000)
    later_s = sources.time.monotonic() + 3600
    monkeypatch.setattr(sources.time, "monotonic", lambda: later_s)
    route(source, [NOW_MS + 1], NOW_MS + 1, None if is_live else 9, values=AHEAD_VALUES)
    pacer.pace([source])
    assert source.has_room != awaited
    assert hear(NOW_MS + 1 - LIVE_SLACK_MS * is_live)
