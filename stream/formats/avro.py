"""Avro behind a Schema Registry's header, through the input's `fields`."""

import time
from contextlib import suppress
from operator import itemgetter

import numpy as np

from stream.formats.avro_program import Program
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
        self._programs: dict[bytes, tuple[Program | Fault, float]] = {}
        Program(['"null"']).to_msgpack([b""], 0)  # compile now, not at the first record

    def parse(self, payloads: list[bytes], faults: Faults) -> Rows:
        headers, group = numbered(map(itemgetter(slice(HEADER_BYTES[0])), payloads))
        if any(header[0] == 1 for header in headers):
            headers, group = numbered(payload[: HEADER_BYTES.get(payload[0], 0)] for payload in payloads)
        for header in headers:
            with suppress(Unconfirmed):  # until the batch's other schemas have shown whether the registry answers
                self._program(header)
        packed, order = np.empty(len(payloads), object), np.argsort(group, kind="stable")
        packed[:] = [self.nothing]
        for header, records in zip(headers, np.split(order, np.cumsum(np.bincount(group))[:-1]), strict=False):
            program, own = self._program(header), list(map(payloads.__getitem__, records.tolist()))
            if isinstance(program, Fault):
                faults += [(record, program) for record in records.tolist() if payloads[record] is not self.nothing]
            else:
                messages, good = program.to_msgpack(own, len(header))
                packed[records[good]] = np.fromiter(messages, object, len(messages))
                fault = Fault("the record does not fit its Avro schema")
                faults += [(record, fault) for record in records[~good].tolist()]
        return self.rows(packed.tolist(), faults)

    def _program(self, header: bytes) -> Program | Fault:
        if not header or len(header) != HEADER_BYTES.get(header[0]):
            return Fault("the record does not start with a Schema Registry header")
        if header not in self._programs or self._programs[header][1] < time.monotonic():
            if len(self._programs) >= MAX_SCHEMAS:
                # Stray ids must not push out the schemas in use.
                strays = (known for known, (program, _) in self._programs.items() if isinstance(program, Fault))
                del self._programs[next(strays, next(iter(self._programs)))]
            try:
                self._programs[header] = Program(self.registry.schemas(header)), np.inf
            except BAD_DATA as error:
                self._programs[header] = explain(error), time.monotonic() + ASK_AGAIN_S
        return self._programs[header][0]
