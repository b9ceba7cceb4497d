import base64
import json

import numpy as np
import pytest

from stream.encode import Encoder
from stream.events import Alert, Culprit, Rejection, Scores, decode_event
from stream.samples import Samples, series_key
from stream.texts import Texts
from tests.stream.cells import cells, decode

FORMATS = pytest.mark.parametrize("format", ["json", "msgpack"])


def some_scores(name="pump"):
    """A sample of two channels, of which the second is further out, and a sample of one that is warming up."""
    labels = {"host": "a"}
    return Scores(
        key=np.array([series_key(name, labels), series_key("fan", {})], object),
        model="cs-lstm@v1",
        time_ms=np.array([1000, 2000]),
        score=np.array([1.5, 0]),
        warming_up=np.array([False, True]),
        alerting=np.array([True, False]),
        first_cell=np.array([0, 2, 3]),
        channel=np.array(["flow", "rpm", "value"], object),
        value=np.array([100.0, -9, 3]),
        expected=np.array([50, 1, np.nan]),
        lower=np.array([0, 0, np.nan]),
        upper=np.array([100, 2, np.inf]),
    )


def an_alert(name="pump"):
    culprit = Culprit("rpm", -9, np.nan, 0, 2, 1)
    times = {"started_at": 1000, "fired_at": 2000}
    return Alert(
        id="x", name=name, labels={}, state="firing", kind="anomaly", channels=[culprit], summary=name, **times
    )


@FORMATS
def test_scores(format):
    first, second = map(decode_event, Encoder(format).scores(some_scores()))
    assert first == {
        **{"name": "pump", "labels": {"host": "a"}, "timestamp": 1000, "score": 1.5, "model": "cs-lstm@v1"},
        "warming_up": False,
        "channels": {
            "flow": {"value": 100, "expected": 50, "lower": 0, "upper": 100},
            "rpm": {"value": -9, "expected": 1, "lower": 0, "upper": 2},
        },
    }
    assert second["warming_up"] is True
    assert second["channels"] == {"value": {"value": 3, "expected": None, "lower": None, "upper": None}}


@pytest.mark.parametrize("seed", range(20))
def test_json_scores_say_what_msgpack_scores_say(seed):
    rng = np.random.default_rng(seed)
    texts = ["value", "", "a,b", 'say "no"', "\0\\", "é😀" * 200]
    numbers = [np.nan, np.inf, -np.inf, -0.0, 5e-324, -1.7976931348623157e308, *rng.normal(size=9) * 1e5]
    channels = [rng.permutation(len(texts))[: rng.integers(1, 5)] for _ in range(seed)]
    first_cell = np.cumsum([0, *map(len, channels)])
    scores = Scores(
        np.array([series_key(texts[own[0]], {texts[own[-1]]: "}"}) for own in channels], object),
        texts[seed % len(texts)],
        rng.integers(-(10**14), 10**14, seed),
        rng.exponential(size=seed),
        *rng.random((2, seed)) < 0.5,
        first_cell,
        np.array([texts[index] for own in channels for index in own], object),
        *rng.choice(numbers, (4, first_cell[-1])),
    )
    events = list(map(json.loads, Encoder("json").scores(scores)))
    assert len(events) == seed
    assert events == list(map(decode_event, Encoder("msgpack").scores(scores)))


@FORMATS
def test_alerts_have_null_for_nan(format):
    event = decode_event(Encoder(format).event(an_alert()))
    assert (event["state"], event["channels"][0]["expected"]) == ("firing", None)


def test_a_rejection_keeps_the_original():
    def event(original, format="json"):
        return decode_event(Encoder(format).event(Rejection("malformed", "why", "metrics", 0, 0, original)))

    place = {"topic": "metrics", "partition": 0, "offset": 0}
    assert event("süd".encode()) == {"cause": "malformed", "reason": "why", **place, "original": "süd"}
    assert (base64.b64decode(event(b"\xff\0")["original"]), event(b"\xff\0")["original_encoding"]) == (
        b"\xff\0",
        "base64",
    )
    assert event(b"\xff\0", "msgpack")["original"] == b"\xff\0"


@FORMATS
@pytest.mark.parametrize("piece", [b"\x01", b"\xff", "é😀".encode()])
def test_a_rejection_fits_a_kafka_message(format, piece):
    message = Encoder(format).event(Rejection("limit", "x" * 10**6, original=piece * 3_000_000))
    assert len(message) < 1_000_000
    assert decode_event(message)["original_bytes"] == len(piece) * 3_000_000


@FORMATS
@pytest.mark.parametrize("time_ms", [0, 60_001, -86_400_123, 1_798_761_600_123, 200_000_000_000_000])
@pytest.mark.parametrize("channels", [["value"], ["a", "b"]])
def test_native_messages_decode_to_the_same_samples(format, time_ms, channels):
    keys, series = [series_key("x", {"k": "v"}), series_key("y", {})], np.array([0, 0, 0, 0, 1], np.int32)
    channel, values = np.arange(5, dtype=np.int32) % len(channels), np.array([1, 2, 3, np.nan, 5])
    columns = series, channel, np.full(5, time_ms), values, np.zeros(5, bool), np.arange(5)
    samples = Samples(Texts.of(keys), channels, *columns)
    message_keys, messages = Encoder(format).native(samples)
    assert cells(decode(*messages).samples) == cells(samples)
    assert message_keys == [keys[0]] * (4 // len(channels)) + [keys[1]]
