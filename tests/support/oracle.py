"""What an unbroken `replay` makes of some input, to hold a pipeline's output against."""

import json

import numpy as np

from stream.encode import Encoder
from stream.formats.base import decoder_for
from stream.formats.inputs import Input
from stream.replay import replay

START_MS = 1_700_000_000_000


def message(series, step, name="m", is_calm=False):
    """One sample of a noisy wave. Every fourth series has two channels. Each has an incident every 150 steps."""
    noise = np.random.default_rng([series, step]).normal(size=2)
    value = 50 + 5 * np.sin(step / 20 + series) + noise[0]
    if step > 120 and (step + 11 * series) % 150 < 12 and not is_calm:
        value += 40 * (1 + step // 150 % 3)
    sample = {"name": name, "labels": {"n": str(series)}, "timestamp": START_MS + 60_000 * step}
    return sample | ({"value": value} if series % 4 else {"values": {"a": value, "b": noise[1]}})


def replayed(messages, settings):
    """The score events and the alert events."""
    payloads = [json.dumps(one).encode() for one in messages]
    samples, rejected = decoder_for(Input()).decode(payloads, np.zeros(len(payloads), np.int64))
    assert not rejected
    encoder, outputs = Encoder(), list(replay([samples], settings))
    scores = [json.loads(event) for output in outputs for part in output.scores for event in encoder.scores(part)]
    return scores, [json.loads(encoder.event(alert)) for output in outputs for alert in output.alerts]


def sample_of(score):
    return score["name"], tuple(sorted(score["labels"].items())), score["timestamp"]


def alert_of(alert):
    return alert["id"], alert["state"]


def is_equal(one, other):
    """Numbers to 1e-4, absolute or relative; the rest exactly."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(is_equal(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(is_equal, one, other))
    if isinstance(one, float) and isinstance(other, float):
        # Scores are published to four decimals, so two that are almost the same may round one unit apart.
        return abs(one - other) <= 1.0001e-4 * max(1, abs(one))
    return one == other


def assert_same(published, expected, identity):
    """Every expected event is there, and every event there, repeats included, is as expected. Returns the repeats."""
    wanted = {identity(event): event for event in expected}
    missing = wanted.keys() - set(map(identity, published))
    assert not missing, f"{len(missing)} of {len(wanted)} are missing, such as {min(missing)}"
    for event in published:
        assert is_equal(event, wanted.get(identity(event))), f"{event}\nshould be\n{wanted.get(identity(event))}"
    return len(published) - len(wanted)


def assert_as_replayed(deployment, messages):
    """Wait for the scores and alerts of these messages' series, and compare them. Returns the repeats of each."""
    scores, alerts = replayed(messages, deployment.settings)
    names = {score["name"] for score in scores}
    assert alerts, "the input should raise some alerts"
    repeats = []
    for kind, expected, identity in (("scores", scores, sample_of), ("alerts", alerts, alert_of)):
        published = deployment.until(
            kind,
            lambda event: event["name"] in names and event.get("kind") != "no_data",
            identity,
            set(map(identity, expected)),
        )
        repeats.append(assert_same(published, expected, identity))
    return tuple(repeats)
