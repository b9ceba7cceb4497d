"""The demo's metrics: a small bottling plant that reports every second, and has a mishap now and then."""

from typing import NamedTuple

import numpy as np

from stream.samples import Samples, series_key
from stream.texts import Texts

MISHAP_EVERY_S = 30
MISHAP_LASTS_S = 8
FREEZE_LASTS_S = 28


class Sensor(NamedTuple):
    name: str
    labels: dict[str, str]
    channel: str
    level: float
    swing: float  # of its cycle
    cycle_s: int
    noise: float
    mishap: float | None = 0  # what a mishap adds to it; None freezes it, and 0 spares it


SENSORS = [
    Sensor("pump", {"line": "1"}, "flow", 42, 1.5, 300, 0.4, -30),
    Sensor("pump", {"line": "1"}, "rpm", 1480, 20, 300, 4),
    Sensor("pump", {"line": "2"}, "flow", 38, 1.5, 300, 0.4),
    Sensor("pump", {"line": "2"}, "rpm", 1390, 20, 300, 4, 310),
    Sensor("oven_temperature", {"zone": "a"}, "value", 182, 3, 600, 0.3, 24),
    Sensor("oven_temperature", {"zone": "b"}, "value", 176, 3, 600, 0.3),
    Sensor("queue_depth", {"host": "mq-2"}, "value", 320, 60, 420, 9, 1900),
    Sensor("tank_pressure", {"tank": "3"}, "value", 6.2, 0.1, 240, 0.05, None),
    # An outage pages even where other input came first, so that the plant's calm history could not set the bar.
    Sensor("bottles_per_minute", {"line": "1"}, "value", 410, 12, 900, 3, -np.inf),
    Sensor("bearing_vibration", {"motor": "7"}, "value", 2.1, 0.1, 180, 0.06, 5.5),
    Sensor("power_kw", {}, "value", 96, 8, 480, 0.8),
]
_PRONE = [index for index, sensor in enumerate(SENSORS) if sensor.mishap != 0]
_KEYS = list(dict.fromkeys(series_key(sensor.name, sensor.labels) for sensor in SENSORS))
_CHANNELS = list(dict.fromkeys(sensor.channel for sensor in SENSORS))


def _healthy(second: int) -> np.ndarray:
    level, swing, cycle_s, noise = np.array([sensor[3:7] for sensor in SENSORS]).T
    jitter = np.random.default_rng(second).normal(size=len(SENSORS))
    return level + swing * np.sin(2 * np.pi * second / cycle_s) + noise * jitter


def _readings(second: int, first_mishap_s: int) -> np.ndarray:
    values = _healthy(second)
    turn, age_s = divmod(second - first_mishap_s, MISHAP_EVERY_S)
    if turn >= 0:
        index = _PRONE[turn % len(_PRONE)]
        mishap = SENSORS[index].mishap
        if mishap is None and age_s < FREEZE_LASTS_S:
            values[index] = _healthy(second - age_s)[index]
        elif mishap and age_s < MISHAP_LASTS_S:
            values[index] = max(values[index] + mishap, 0)
    return values.round(3)


def plant_samples(seconds: range, first_mishap_s: int) -> Samples:
    """For these epoch seconds."""
    series = np.array([_KEYS.index(series_key(sensor.name, sensor.labels)) for sensor in SENSORS], np.int32)
    channel = np.array([_CHANNELS.index(sensor.channel) for sensor in SENSORS], np.int32)
    count = len(seconds) * len(SENSORS)
    return Samples(
        Texts.of(_KEYS),
        _CHANNELS,
        np.tile(series, len(seconds)),
        np.tile(channel, len(seconds)),
        np.repeat(np.array(seconds, np.int64) * 1000, len(SENSORS)),
        np.array([_readings(second, first_mishap_s) for second in seconds]).reshape(count),
        np.zeros(count, bool),
        np.arange(count),
    )
