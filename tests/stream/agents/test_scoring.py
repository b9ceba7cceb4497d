import pytest

from stream.agents.model_loader import ModelLoader
from stream.agents.scoring import SLOW_CALL_VALUES, Logged, Role, Scoring
from stream.kafka.log import encode_record
from stream.kafka.wire import now_ms
from stream.log_records import Block
from stream.replay import samples_of
from stream.settings import Settings
from tests.support.scoring import runner, series

SLOW_RULES = [{"name": "slow", "detector": "curriculum"}]


def scoring(tmp_path, role, **settings):
    settings = Settings(model_store=str(tmp_path), **settings)
    return Scoring(settings, role, runner(), ModelLoader(settings, None), None)


def logged(*blocks):
    records = [encode_record(Block.of(samples_of(histories), now_ms())) for histories in blocks]
    return [Logged(offset, 1, record) for offset, record in enumerate(records)]


@pytest.mark.parametrize(("limit", "per_series"), [("max_series", 1), ("max_channels", 2)])
@pytest.mark.parametrize(("rules", "admitted"), [([], {False: 8}), (SLOW_RULES, {False: 6, True: 2})])
def test_the_lanes_of_a_partition_together_take_its_share_of_a_limit(tmp_path, limit, per_series, rules, admitted):
    flood = [[series({"a": [1], "b": [1]}, name, labels={"n": str(n)})] for n in range(10) for name in ("fast", "slow")]
    for is_slow, count in admitted.items():
        role = Role(1, 4, is_slow, is_alone=not rules)
        lane = scoring(tmp_path, role, rule=rules, **{limit: 4 * 8 * per_series})
        rejections = lane.process(lane.decode(logged(*flood))).rejections
        assert (lane.engine.series_count, lane.engine.channel_count) == (count, 2 * count)
        assert {(one.cause, limit in one.reason) for one in rejections} == {("limit", True)}


def test_a_slow_lane_fills_its_calls_with_its_own_series_and_leaves_stray_messages_to_the_fast_one(tmp_path):
    mixed = [series([1] * SLOW_CALL_VALUES, "fast"), series([1] * (SLOW_CALL_VALUES // 4), "slow")]
    entries = [Logged(0, 1, b"stray"), *logged(*[mixed] * 6)]
    slow = scoring(tmp_path, Role(0, 1, is_slow=True, is_alone=False), rule=SLOW_RULES).decode(entries)
    assert (slow.taken, slow.values, slow.rejections) == (5, SLOW_CALL_VALUES, [])
    fast = scoring(tmp_path, Role(0, 1, is_slow=False, is_alone=False), rule=SLOW_RULES).decode(entries)
    assert (fast.taken, len(fast.rejections)) == (7, 1)
