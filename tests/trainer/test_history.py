import time
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from detectors.base import History
from detectors.errors import TocsinError
from stream.kafka.log import encode_record
from stream.log_records import Block, Switch, Tick
from stream.replay import samples_of
from stream.rules import Rules
from stream.samples import parse_key, series_key
from tests.support.deployment import Deployment
from trainer import history as history_module
from trainer.history import Reservoir, recent_history

NOW_MS = 1_700_000_000_000


def block(names, seconds, values=None, counter=False):
    """Unless `values` are given, each is its second."""
    seconds = np.array(seconds)
    column = np.array(seconds if values is None else values, float)[:, None]
    samples = samples_of([History(series_key(name, {}), ["value"], seconds * 1000, column) for name in names])
    return Block.of(replace(samples, counter=samples.counter | counter), NOW_MS)


def log(deployment, records, partition=0):
    messages = [record if isinstance(record, bytes) else encode_record(record) for record in records]
    deployment.send(messages, topic=deployment.topics.samples, partition=partition)


def read(deployment, group="cs-lstm", **changes):
    found = recent_history(deployment.settings.model_copy(update=changes), group, np.random.default_rng(0))
    return {parse_key(history.key).name: history.values[:, 0].tolist() for history in found}


@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(st.integers(1, 40), st.integers(1, 8), st.integers(1000, 3000), st.randoms())
def test_the_reservoir_keeps_the_latest_of_whole_series_within_its_room(series, blocks, room, random):
    reservoir = Reservoir(Rules(), "cs-lstm", room, np.random.default_rng(0))
    for number in random.sample(range(blocks), blocks):
        reservoir.add(block(map(str, range(series)), range(200 * number, 200 * number + 200)), number)
    [samples] = reservoir.samples()
    rows = min(200 * blocks, room)
    assert len(samples.keys) == min(series, room // rows)
    for index in range(len(samples.keys)):
        assert samples.value[samples.series == index].tolist() == list(range(200 * blocks - rows, 200 * blocks))


def test_long_series_are_shortened_before_any_is_dropped():
    reservoir = Reservoir(Rules(), "cs-lstm", 36_000, np.random.default_rng(0))
    reservoir.add(block("abc", range(30_000)), 0)
    [samples] = reservoir.samples()
    assert (np.bincount(samples.series).tolist(), samples.value.min()) == ([12_000] * 3, 18_000)


def test_each_round_chooses_other_series():
    def chosen(seed):
        reservoir = Reservoir(Rules(), "cs-lstm", 1000, np.random.default_rng(seed))
        reservoir.add(block(map(str, range(1000)), [1]), 0)
        return set(reservoir.samples()[0].keys)

    assert len(chosen(0)) == 10
    assert chosen(0) == chosen(0) != chosen(1)


def test_history_is_ordered_as_rates_and_of_one_group(bootstrap, tmp_path):
    rules = '[[rule]]\nname = "pump"\ngroup = "pumps"\n[[rule]]\nname = "noise"\nignore = true'
    with Deployment(bootstrap, tmp_path, rules) as deployment:
        log(deployment, [block(["a", "pump", "noise"], [3, 4]), Tick(NOW_MS, {}, []), b"a stray message"])
        log(
            deployment,
            [block(["a"], [1, 2, 3], [1, 2, 99]), Switch("cs-lstm", "cs-lstm@v1"), block(["a"], [4 * 10**9])],
        )
        # The router has already decided what is a counter, whatever the names say.
        log(deployment, [block(["bytes"], [1, 2, 4], [10, 15, 35], counter=True), block(["a_total"], [7])], 1)
        found = read(deployment)
        assert found.pop("bytes")[1:] == [5, 10]
        assert found == {"a": [1, 2, 3, 4], "a_total": [7]}
        assert read(deployment, "pumps") == {"pump": [3, 4]}


def test_what_was_routed_before_the_window_is_not_read(bootstrap, tmp_path, monkeypatch):
    with Deployment(bootstrap, tmp_path) as deployment:
        log(deployment, [block(["a"], [1, 2])])
        time.sleep(0.01)
        week_later_s = time.time() + 7 * 86_400
        log(deployment, [block(["a"], [3])])
        with monkeypatch.context() as patch:
            patch.setattr(history_module, "now_ms", lambda: int(week_later_s * 1000))
            assert read(deployment) == {"a": [3]}


def test_reading_stops_at_its_allowance_with_the_newest_in_hand(bootstrap, tmp_path, monkeypatch):
    monkeypatch.setattr(history_module, "READ_CELLS", 20_000)
    with Deployment(bootstrap, tmp_path) as deployment:
        log(deployment, [block(map(str, range(20)), [second]) for second in range(1000)])
        found = read(deployment)
        assert len(found) == 20
        assert all(values[-300:] == list(range(700, 1000)) and len(values) <= 400 for values in found.values())


def test_a_missing_topic_is_named(bootstrap, tmp_path):
    with Deployment(bootstrap, tmp_path) as deployment, pytest.raises(TocsinError, match=r"no topic other\.samples"):
        read(deployment, prefix="other")
