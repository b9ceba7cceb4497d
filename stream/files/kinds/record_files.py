"""Files of records in a topic format: line protocol, and JSON as an agent writes it."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from zoneinfo import ZoneInfo

import numpy as np

from detectors.time_units import MINUTE_MS
from stream.files.arrays import Place
from stream.files.sources import Source
from stream.formats.base import Decoder, decoder_for
from stream.formats.inputs import Input
from stream.formats.times import UNIT_MS
from stream.samples import Samples

# A line of line protocol, with the line breaks in its strings.
_LINE = re.compile(rb'((?:[^\n"]++|(?<==)"(?:[^"\\]|\\.)*+"(?=[, \n])|")*+)\n', re.DOTALL)
_EXPORT_PREAMBLE = re.compile(rb"(?m)^(?:CREATE DATABASE|writing out|CREATE RETENTION) .*")


class Records:
    def __init__(self, source: Source, format: str) -> None:
        if source.want_labels:
            raise source.error("only a table can have a column of labels")
        unit = source.options.time_format if source.options.time_format in UNIT_MS else None
        self.source, self.done, self.timeless = source, 0, False
        self.decoder = decoder_for(Input(format=format, time_unit=unit, zone=ZoneInfo(source.options.zone or "UTC")))
        source.describe(f"read as the {format} format")

    def samples(self, items: list[bytes], place: Place) -> Samples:
        minutes = (self.done + np.arange(len(items))) * MINUTE_MS
        samples, rejected = self.decoder.decode(items, minutes if self.timeless else np.full(len(items), -1))
        if not self.done and not len(samples) and rejected:
            self.decoder.text_count = 0
            samples, rejected = self.decoder.decode(items, minutes)
            if len(samples):
                self.timeless = True
                self.source.describe("time: none, so one row a minute")
        if rejected:
            self.source.refuse(rejected[0][2], place(rejected[0][0]), len(rejected))
        count_unused(self.source, self.decoder, samples)
        samples, self.done = replace(samples, origin=samples.origin + self.done), self.done + len(items)
        return samples


def count_unused(source: Source, decoder: Decoder, samples: Samples) -> None:
    source.passed_over["value of text"] = decoder.text_count
    source.missing["null or NaN"] += int((~np.isfinite(samples.value)).sum())


def filled(lines: list[bytes], first_line: int) -> tuple[list[bytes], Place]:
    """The lines that are not blank, and how to name the place of each."""
    kept = list(map(bytes.strip, lines))

    def place(index: int) -> str:
        position = list(compress(range(len(lines)), kept))[index]
        return f"line {first_line + position + b''.join(lines[:position]).count(10)}"

    return list(filter(None, kept)), place


def read_line_protocol(source: Source) -> Iterator[Samples]:
    records = Records(source, "influx")
    for line, block in source.blocks(quote='"'):
        content = _EXPORT_PREAMBLE.sub(b"", block.encode()) if line == 1 else block.encode()
        lines = _LINE.findall(content + b"\n") if b'="' in content else content.split(b"\n")
        yield records.samples(*filled(lines, line))
