"""Samples as plain tuples, to compare with what is expected."""

import math

import numpy as np

from stream.formats.base import decoder_for
from stream.formats.inputs import Input
from stream.samples import describe, parse_key

RECORD_MS = 1_700_000_000_000


def cells(*chunks):
    """Series, channel, time and value of each cell, with None for a missing value."""
    return [
        (
            describe(series.name, series.labels),
            chunk.channels[channel],
            time_ms,
            value if math.isfinite(value) else None,
        )
        for chunk in chunks
        for series, channel, time_ms, value in zip(
            (parse_key(chunk.keys[index]) for index in chunk.series),
            chunk.channel.tolist(),
            chunk.time_ms.tolist(),
            chunk.value.tolist(),
            strict=True,
        )
    ]


def counters(*chunks):
    """For each cell, whether its format says that it is a counter; None where it does not say."""
    return [
        counter if chunk.stated is not None and chunk.stated[cell] else None
        for chunk in chunks
        for cell, counter in enumerate(chunk.counter.tolist())
    ]


def decode(*payloads, decoder=None, **settings):
    return (decoder or decoder_for(Input(**settings))).decode(list(payloads), np.full(len(payloads), RECORD_MS))
