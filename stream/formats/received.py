"""The records of the topic that `tocsin receive` writes: blocks, encoded as in the samples topic.

A sample has no offset yet, so a block's `origin` column holds `stated` instead.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from stream.formats.base import Cells, Decoder, Fault, Faults, Keys, Rows
from stream.formats.columns import numbered
from stream.formats.inputs import Input
from stream.kafka.batches import MAX_VALUE_BYTES
from stream.kafka.log import LogError, decode_record, encode_within
from stream.log_records import Block
from stream.samples import Samples, parse_key


def encode_received(samples: Samples) -> Iterator[bytes]:
    """As many records as it takes."""
    stated = np.zeros(len(samples), bool) if samples.stated is None else samples.stated
    return encode_within(Block.of(replace(samples, origin=stated.astype(np.int64)), 0), MAX_VALUE_BYTES)


class Received(Decoder):
    time_unit = "ms"

    def __init__(self, input: Input) -> None:
        super().__init__(input)
        self.keys = Keys(_series)

    def parse(self, payloads: list[bytes], faults: Faults) -> Rows:
        """A row for each cell."""
        blocks: dict[int, Samples] = {}
        for record, payload in enumerate(payloads):
            try:
                if payload is not self.nothing and isinstance(block := decode_record(payload), Block):
                    blocks[record] = block.samples
            except LogError:
                faults.append((record, Fault("the record was not written by `tocsin receive`")))
        each = list(blocks.values())

        def column(name: str, dtype: Any) -> np.ndarray:
            return np.concatenate([np.zeros(0, dtype), *(getattr(samples, name) for samples in each)])

        def indexes(name: str, into: str) -> np.ndarray:
            firsts = np.cumsum([0, *(len(getattr(samples, into)) for samples in each)])[:-1]
            return column(name, np.int64) + np.repeat(firsts, sizes)

        sizes = np.fromiter(map(len, each), np.int64)
        keys = list(self.keys.of(chain.from_iterable(samples.keys for samples in each)))
        channels, channel = numbered(chain.from_iterable(samples.channels for samples in each))
        cells = Cells(
            column("value", float),
            (channels, channel[indexes("channel", "channels")]),
            counter=column("counter", bool) != 0,
            stated=column("origin", np.int64) != 0,
        )
        record_of_cell = np.repeat(np.fromiter(blocks, np.int64), sizes)
        keys_of_cells = map(keys.__getitem__, indexes("series", "keys").tolist())
        return Rows(record_of_cell, keys_of_cells, column("time_ms", float), cells)


def _series(key: bytes) -> tuple[str, dict[str, Any]]:
    series = parse_key(key)
    return series.name, series.labels
