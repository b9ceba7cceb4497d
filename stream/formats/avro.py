"""Avro behind a Schema Registry's header, through the input's `fields`."""

import time
from contextlib import suppress
from operator import itemgetter

import numpy as np

from stream.formats.avro_reader import AvroReader
from stream.formats.base import Fault, Faults, Rows, explain
from stream.formats.columns import BAD_DATA, numbered
from stream.formats.inputs import Input
from stream.formats.mapped import HEADER_BYTES, MappedJson
from stream.formats.schema_registry import SchemaRegistry, Unconfirmed

MAX_SCHEMAS = 1000
ASK_AGAIN_S = 10  # about a schema that could not be used


class Avro(MappedJson):
    def __init__(self, input: Input) -> None:
        super().__init__(input)
        assert input.schema_registry is not None
        self.registry = SchemaRegistry(input.schema_registry.get_secret_value())
        self._readers: dict[bytes, tuple[AvroReader | Fault, float]] = {}

    def parse(self, payloads: list[bytes], faults: Faults) -> Rows:
        headers, group = numbered(map(itemgetter(slice(HEADER_BYTES[0])), payloads))
        if any(header[0] == 1 for header in headers):
            headers, group = numbered(payload[: HEADER_BYTES.get(payload[0], 0)] for payload in payloads)
        for header in headers:
            with suppress(Unconfirmed):  # until the batch's other schemas have shown whether the registry answers
                self._reader(header)
        packed, order = np.empty(len(payloads), object), np.argsort(group, kind="stable")
        packed[:] = [self.nothing]
        for header, records in zip(headers, np.split(order, np.cumsum(np.bincount(group))[:-1]), strict=False):
            reader, own = self._reader(header), list(map(payloads.__getitem__, records.tolist()))
            if isinstance(reader, Fault):
                faults += [(record, reader) for record in records.tolist() if payloads[record] is not self.nothing]
            else:
                messages = np.fromiter((reader.to_msgpack(payload[len(header) :]) for payload in own), object, len(own))
                good = messages.astype(bool)
                packed[records[good]] = messages[good]
                fault = Fault("the record does not fit its Avro schema")
                faults += [(record, fault) for record in records[~good].tolist()]
        return self.rows(packed.tolist(), faults)

    def _reader(self, header: bytes) -> AvroReader | Fault:
        if not header or len(header) != HEADER_BYTES.get(header[0]):
            return Fault("the record does not start with a Schema Registry header")
        if header not in self._readers or self._readers[header][1] < time.monotonic():
            if len(self._readers) >= MAX_SCHEMAS:
                # Stray ids must not push out the schemas in use.
                strays = (known for known, (reader, _) in self._readers.items() if isinstance(reader, Fault))
                del self._readers[next(strays, next(iter(self._readers)))]
            try:
                self._readers[header] = AvroReader(self.registry.schemas(header)), np.inf
            except BAD_DATA as error:
                self._readers[header] = explain(error), time.monotonic() + ASK_AGAIN_S
        return self._readers[header][0]
