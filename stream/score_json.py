"""Score events as JSON, a column at a time. An object for each event would cost more than scoring it.

The JSON library writes every number, name and field. All that is done here is to put those pieces in order.
"""

from functools import lru_cache
from typing import Any

import msgspec
import numpy as np

from detectors.compiled import inline_kernel, kernel
from stream.events import ChannelScore, ScoreEvent, Scores
from stream.formats.columns import numbered
from stream.texts import Texts, copy

# JSON never holds this byte, so it can mark where an event's own numbers go.
_GAP = b"\0"
# The text around the gaps, by its index in `_template`.
_TIME, _SCORE, _WARM, _WARMING_UP, _VALUE, _CHANNEL_END = 0, 1, 2, 3, 4, 8
_COMMA, _COLON, _OPEN, _CLOSE = b",:{}"


def encode_scores(scores: Scores, keys: Texts) -> Texts:
    template, (distinct, channel) = _template(scores.model), numbered(scores.channel.tolist())
    names = Texts.of(list(map(msgspec.json.encode, distinct)))
    bands = np.stack([scores.value, scores.expected, scores.lower, scores.upper], 1).ravel()
    columns = _listed(scores.time_ms), _listed(scores.score), _listed(bands)
    most = len(keys.content) + sum(map(len, columns)) + names.sizes[channel].sum()
    most += len(keys) * template.edges[_VALUE] + len(channel) * (template.edges[-1] - template.edges[_VALUE])
    content, edges = np.empty(most, np.uint8), np.zeros(len(keys) + 1, np.int64)
    texts = (keys.content, keys.edges), (names.content, names.edges), (template.content, template.edges)
    warming_up, first_cell = scores.warming_up.astype(bool), scores.first_cell.astype(np.int64)
    _weave(*texts, *columns, warming_up, first_cell, channel, content, edges)
    return Texts(content[: edges[-1]], edges)


def _listed(numbers: np.ndarray) -> np.ndarray:
    """Each followed by a comma, and null where it is not finite."""
    text = np.frombuffer(bytearray(msgspec.json.encode(numbers.tolist())), np.uint8)
    text[-1] = _COMMA
    return text[1:]


@lru_cache(64)
def _template(model: str) -> Texts:
    gap: Any = msgspec.Raw(_GAP)
    in_key: Any = msgspec.UNSET  # a series' key is the JSON of its name and labels
    warm, warming_up = (
        msgspec.json.encode(ScoreEvent(in_key, in_key, gap, gap, model, flag, gap)).split(_GAP)
        for flag in (False, True)
    )
    channel = msgspec.json.encode(ChannelScore(gap, gap, gap, gap)).split(_GAP)
    return Texts.of([b"," + warm[_TIME][1:], warm[_SCORE], warm[_WARM], warming_up[_WARM], *channel])


@inline_kernel
def _put_text(content: np.ndarray, at: int, texts: tuple[np.ndarray, np.ndarray], index: int) -> int:
    source, edges = texts
    return copy(content, at, source, edges[index], edges[index + 1] - edges[index])


@inline_kernel
def _put_number(content: np.ndarray, at: int, numbers: np.ndarray, start: int) -> tuple[int, int]:
    """Where to go on writing, and where the next number starts."""
    into, out_of, length = content[at:], numbers[start:], np.uint64(0)
    while out_of[length] != _COMMA:
        into[length] = out_of[length]
        length += np.uint64(1)
    return at + int(np.int64(length)), start + int(np.int64(length)) + 1


@kernel
def _weave(
    keys: tuple[np.ndarray, np.ndarray],
    names: tuple[np.ndarray, np.ndarray],
    template: tuple[np.ndarray, np.ndarray],
    times: np.ndarray,
    scores: np.ndarray,
    bands: np.ndarray,
    warming_up: np.ndarray,
    first_cell: np.ndarray,
    channel: np.ndarray,
    content: np.ndarray,
    edges: np.ndarray,
) -> None:
    at = time_at = score_at = band_at = 0
    for sample in range(len(warming_up)):
        at = _put_text(content, at, keys, sample) - 1  # the event goes on where the key closes
        at, time_at = _put_number(content, _put_text(content, at, template, _TIME), times, time_at)
        at, score_at = _put_number(content, _put_text(content, at, template, _SCORE), scores, score_at)
        at = _put_text(content, at, template, _WARMING_UP if warming_up[sample] else _WARM)
        for cell in range(first_cell[sample], first_cell[sample + 1]):
            content[at] = _OPEN if cell == first_cell[sample] else _COMMA
            at = _put_text(content, at + 1, names, channel[cell])
            content[at] = _COLON
            at += 1
            for field in range(_VALUE, _CHANNEL_END):
                at, band_at = _put_number(content, _put_text(content, at, template, field), bands, band_at)
            at = _put_text(content, at, template, _CHANNEL_END)
        content[at] = content[at + 1] = _CLOSE
        edges[sample + 1] = at = at + 2
