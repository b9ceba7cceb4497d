"""Byte strings as a column. With many series, an object and dict lookups for each key cost as much as scoring."""

import secrets
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from detectors.compiled import inline_kernel, kernel, prefetch
from detectors.table import Table
from stream.formats.columns import slices

# So that no input can be made to collide. No result depends on it.
_SEED = np.uint64(secrets.randbits(64))
_MIX = np.uint64(0x9E3779B97F4A7C15)
_NUMBER_BITS = 0xFFFFFFFF
_AHEAD = 8  # lookups


class Texts(Sequence[bytes]):
    """Text `i` is `content[edges[i]:edges[i + 1]]`, and the first edge is 0."""

    def __init__(self, content: np.ndarray, edges: np.ndarray) -> None:
        self.content, self.edges = content, edges

    @classmethod
    def of(cls, texts: Sequence[bytes]) -> Texts:
        if isinstance(texts, Texts):
            return texts
        return cls.sized(bytearray().join(texts), np.fromiter(map(len, texts), np.int64, len(texts)))

    @classmethod
    def sized(cls, content: bytearray, sizes: np.ndarray) -> Texts:
        edges = np.zeros(len(sizes) + 1, np.int64)
        sizes.cumsum(dtype=np.int64, out=edges[1:])
        if edges[-1] != len(content):
            raise ValueError("its texts are not as long as it says")
        return cls(np.frombuffer(content, np.uint8), edges)

    @classmethod
    def joined(cls, pieces: Sequence[Texts]) -> Texts:
        if len(pieces) < 2:
            return pieces[0] if pieces else cls.of([])
        content = bytearray().join(piece.content.data for piece in pieces)
        return cls.sized(content, np.concatenate([piece.sizes for piece in pieces]))

    @property
    def sizes(self) -> np.ndarray:
        return self.edges[1:] - self.edges[:-1]

    def __len__(self) -> int:
        return len(self.edges) - 1

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        return self.content[self.edges[index] : self.edges[index + 1]].tobytes()

    def __iter__(self) -> Iterator[bytes]:
        return iter(slices(self.content.tobytes(), self.edges[:-1], self.edges[1:]))

    def take(self, indexes: np.ndarray) -> Texts:
        starts, edges = self.edges[indexes], np.zeros(len(indexes) + 1, np.int64)
        (self.edges[indexes + 1] - starts).cumsum(out=edges[1:])
        content = np.empty(edges[-1], np.uint8)
        _gather(self.content, starts, content, edges)
        return Texts(content, edges)


class Numbering:
    """Gives each distinct text a number, from 0, in order of appearance."""

    def __init__(self) -> None:
        self._content, self._edges, self._count = Table(np.uint8), Table(np.int64), 0
        self._edges.reserve(1)
        self._slots = np.zeros(0, np.int64)  # a hash in the high half, and a number plus one in the low

    def __len__(self) -> int:
        return self._count

    @property
    def texts(self) -> Texts:
        """By number."""
        edges = self._edges.rows[: self._count + 1]
        return Texts(self._content.rows[: edges[-1]], edges)

    def __call__(self, texts: Texts) -> np.ndarray:
        if (most := self._count + len(texts)) * 1.5 > len(self._slots):
            known, self._count, self._slots = self.texts, 0, np.zeros(1 << (2 * most).bit_length(), np.int64)
            self._enter(known)
        return self._enter(texts)

    def _enter(self, texts: Texts) -> np.ndarray:
        edges, numbers = self._edges.reserve(self._count + len(texts) + 1), np.empty(len(texts), np.int32)
        content = self._content.reserve(edges[self._count] + len(texts.content))
        self._count = _number(texts.content, texts.edges, _SEED, self._slots, content, edges, self._count, numbers)
        return numbers


@inline_kernel
def copy(target: np.ndarray, at: int, source: np.ndarray, start: int, length: int) -> int:
    # A loop over two slices from zero compiles to a block copy; slice assignment does not.
    into, out_of = target[at : at + length], source[start : start + length]
    for index in range(length):
        into[index] = out_of[index]
    return at + length


@kernel
def _gather(source: np.ndarray, starts: np.ndarray, content: np.ndarray, edges: np.ndarray) -> None:
    for index in range(len(starts)):
        copy(content, edges[index], source, starts[index], edges[index + 1] - edges[index])


@inline_kernel
def _mixed(state: np.uint64, word: np.uint64) -> np.uint64:
    state = (state ^ word) * _MIX
    return state ^ (state >> np.uint64(32))


@inline_kernel
def _hash(text: np.ndarray, seed: np.uint64) -> int:
    """Of 31 bits."""
    state, whole, rest = seed, len(text) & ~7, np.uint64(len(text))
    for word in text[:whole].view(np.uint64):
        state = _mixed(state, word)
    for byte in text[whole:]:
        rest = (rest << np.uint64(8)) | np.uint64(byte)
    return int(np.int64(_mixed(_mixed(state, rest), seed) >> np.uint64(33)))


@inline_kernel
def _are_same(one: np.ndarray, other: np.ndarray) -> bool:
    # Without an early exit, this compiles to vector instructions.
    different = np.uint8(len(one) != len(other))
    for index in range(min(len(one), len(other))):
        different |= one[index] ^ other[index]
    return not different


@kernel
def _number(
    content: np.ndarray,
    edges: np.ndarray,
    seed: np.uint64,
    slots: np.ndarray,
    known: np.ndarray,
    known_edges: np.ndarray,
    count: int,
    numbers: np.ndarray,
) -> int:
    """Returns the new count of known texts. `numbers` holds each text's hash until its turn comes."""
    mask = len(slots) - 1
    for index in range(len(numbers)):
        numbers[index] = _hash(content[edges[index] : edges[index + 1]], seed)
    for index in range(len(numbers)):
        prefetch(np.int64(slots.ctypes.data) + 8 * (numbers[min(index + _AHEAD, len(numbers) - 1)] & mask))
        text, mark = content[edges[index] : edges[index + 1]], np.int64(numbers[index])
        slot = mark & mask
        while slots[slot]:
            number = (slots[slot] & _NUMBER_BITS) - 1
            if slots[slot] >> 32 == mark and _are_same(text, known[known_edges[number] : known_edges[number + 1]]):
                break
            slot = (slot + 1) & mask
        else:
            known_edges[count + 1] = copy(known, known_edges[count], text, 0, len(text))
            count += 1
            slots[slot] = mark << 32 | count
        numbers[index] = (slots[slot] & _NUMBER_BITS) - 1
    return count
