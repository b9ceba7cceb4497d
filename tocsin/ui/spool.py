"""A replay's scores in a temporary file, since how to thin them is known only at the end."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import IO

import numpy as np

from stream.events import Scores
from tocsin.ui.blame import peaks
from tocsin.ui.cells import CELL, NO_CELLS, Lines, grouped, thin, with_gaps
from tocsin.ui.listing import Listing

READ_CELLS = 1 << 20
# Whether a step is a gap is judged by those around it, so this many cells wait for the next chunk.
HELD_CELLS = 10

type Stretch = tuple[str, int, float]  # a series, from when and to when


class Spool:
    def __init__(self, file: IO[bytes]) -> None:
        self.listing, self._file = Listing(2**62), file

    def write(self, scores: Scores) -> None:
        self._file.write(self.listing.note(scores).view(np.uint8).data)

    def _chunks(self, identities: Collection[str]) -> Iterator[tuple[str, Lines]]:
        wanted = np.array([int(one, 16) for one in identities], np.uint64)
        self._file.seek(0)
        while len(wanted) and len(chunk := np.frombuffer(self._file.read(READ_CELLS * CELL.itemsize), CELL)):
            for number, cells in grouped(chunk[np.isin(chunk["series"], wanted)], "series"):
                yield f"{number:016x}", self.listing.series[f"{number:016x}"].lines(cells)

    def peaks(self, stretches: Collection[Stretch]) -> dict[Stretch, Lines]:
        found, of_series = {stretch: dict[str, np.ndarray]() for stretch in stretches}, defaultdict(list)
        for stretch in found:
            of_series[stretch[0]].append(stretch)
        for identity, lines in self._chunks(of_series):
            for stretch in of_series[identity]:
                known = found[stretch]
                for name, cell in peaks(lines, *stretch[1:]).items():
                    known[name] = np.concatenate([known.get(name, NO_CELLS), cell])
                found[stretch] = peaks(known, *stretch[1:])
        return found

    def thinned(self, edges_ms: Mapping[str, Mapping[str, np.ndarray]]) -> dict[str, Lines]:
        """The lines that have edges, by series and channel."""
        kept = {identity: dict.fromkeys(own, NO_CELLS) for identity, own in edges_ms.items()}
        held: dict[tuple[str, str], np.ndarray] = {}
        for identity, lines in self._chunks(edges_ms):
            for name in lines.keys() & kept[identity].keys():
                before = held.get((identity, name), NO_CELLS)
                line = with_gaps(np.concatenate([before, lines[name]]))
                held[identity, name] = line[-HELD_CELLS:]
                line = np.concatenate([kept[identity][name], line[:-HELD_CELLS]])
                kept[identity][name] = thin(line, edges_ms[identity][name])
        for (identity, name), line in held.items():
            kept[identity][name] = np.concatenate([kept[identity][name], line])
        return kept
