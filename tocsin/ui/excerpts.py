"""The excerpts topic: charts of each incident's leading series, which outlast the scores and the samples."""

from collections import OrderedDict
from contextlib import suppress
from typing import Annotated, Literal

import msgspec
import numpy as np
import pyarrow as pa
from aiokafka.structs import TopicPartition

from stream.events import Suspect
from stream.kafka.batches import MAX_VALUE_BYTES
from stream.kafka.reading import to_end
from stream.kafka.wire import Fetched, Wire
from stream.ledger import series_of
from tocsin.ui.cells import Lines, unscored

INDEXED_SERIES, INDEXED_PER_SERIES, KEPT_BODIES = 50_000, 50, 64
_COLUMNS = {"time_ms": "<i8", "value": "<f8", "expected": "<f8", "lower": "<f8", "upper": "<f8", "score": "<f4"}
_STORED = np.dtype([*_COLUMNS.items(), ("after_skip", "?")])
_ZSTD = pa.Codec("zstd")
_LANE = "excerpts"

type Layers = dict[str, Lines]  # "now", and the keys of `EARLIER_MS` with their times moved up to it


class Heading(msgspec.Struct, kw_only=True):
    version: Literal[1] = 1
    incident: str
    series: Suspect
    is_final: bool  # its incident had ended
    first_ms: int
    last_ms: int
    step_ms: float
    channels: list[str]  # the most telling first
    rates: list[str]


class _Record(msgspec.Struct):
    heading: Heading
    body_bytes: Annotated[int, msgspec.Meta(ge=0, le=16 << 20)]
    body: bytes  # zstd of msgpack: by layer and channel, rows of `_STORED`


_decode = msgspec.msgpack.Decoder(_Record).decode


class Excerpts:
    """Only headings are kept in memory. A later excerpt of the same series and incident replaces the earlier."""

    def __init__(self, wire: Wire, topic: str) -> None:
        self._wire, self._topic_partition = wire, TopicPartition(topic, 0)
        self.forget()

    def forget(self) -> None:
        self._index = OrderedDict[str, dict[str, tuple[Heading, int]]]()  # by series and incident, with the offset
        self._bodies = OrderedDict[int, Layers]()

    def read(self, fetched: Fetched) -> None:
        for offset, value in zip(fetched.records.offsets.tolist(), fetched.records.values, strict=True):
            with suppress(ValueError, RecursionError):
                self._note(_decode(value or b"").heading, offset)

    def _note(self, heading: Heading, offset: int) -> None:
        identity = series_of(heading.series)
        own = self._index[identity] = self._index.pop(identity, {})
        if offset > own.get(heading.incident, (None, -1))[1]:
            own[heading.incident] = heading, offset
        if len(own) > INDEXED_PER_SERIES:
            del own[next(iter(own))]
        if len(self._index) > INDEXED_SERIES:
            self._index.popitem(last=False)

    def headings(self, identity: str) -> dict[str, Heading]:
        """By incident."""
        return {incident: heading for incident, (heading, _) in self._index.get(identity, {}).items()}

    async def layers(self, identity: str, incident: str) -> Layers:
        """Empty once the topic has let it go."""
        if (offset := self._index.get(identity, {}).get(incident, (None, -1))[1]) < 0:
            return {}
        layers = self._bodies.pop(offset, None)
        if layers is None:
            layers = {}
            async for fetched in to_end(self._wire, self._topic_partition, offset, _LANE, offset + 1):
                if fetched.records.offsets[:1].tolist() == [offset]:
                    with suppress(ValueError, OSError, RecursionError):
                        layers = _layers(_decode(fetched.records.values[0] or b""))
        self._bodies[offset] = layers
        if len(self._bodies) > KEPT_BODIES:
            self._bodies.popitem(last=False)
        return layers

    async def write(self, heading: Heading, layers: Layers) -> None:
        fields = list(_STORED.names or ())
        rows = {
            layer: {name: line[fields].astype(_STORED).tobytes() for name, line in lines.items()}
            for layer, lines in layers.items()
        }
        body = msgspec.msgpack.encode(rows)
        value = msgspec.msgpack.encode(_Record(heading, len(body), _ZSTD.compress(body, asbytes=True)))
        if len(value) <= MAX_VALUE_BYTES:
            [offset] = await self._wire.send(
                self._wire.batches(self._topic_partition.topic, [value], partition=0), _LANE
            )
            self._note(heading, offset)


def _layers(record: _Record) -> Layers:
    def line(content: bytes) -> np.ndarray:
        rows = np.frombuffer(content, _STORED)
        cells = unscored(rows["time_ms"], np.nan)
        cells[list(_STORED.names or ())] = rows
        return cells

    body = _ZSTD.decompress(record.body, record.body_bytes, asbytes=True)
    rows = msgspec.msgpack.decode(body, type=dict[str, dict[str, bytes]])
    return {layer: {name: line(content) for name, content in lines.items()} for layer, lines in rows.items()}
