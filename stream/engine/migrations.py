"""Each step brings a snapshot to the next format. Steps spell out their fields, so later code cannot change them."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from detectors.base import Frame
from stream.engine import learned_in_1


@dataclass
class Stored:
    document: dict[str, Any]
    tables: dict[str, np.ndarray]  # record arrays, which may be the caller's: replace them, never write to them
    partial: set[str] = field(default_factory=set)  # tables that lack fields, which start at zero
    unscored: Frame | None = None  # samples that a detector held in a form that is gone


def _changed(rows: np.ndarray, drop: Collection[str] = (), **new: tuple[Any, Any]) -> np.ndarray:
    """A table without some fields, and with new ones, each given as its type and content."""
    kept = [name for name in rows.dtype.names or () if name not in drop and name not in new]
    fields = {**{name: (rows.dtype[name], rows[name]) for name in kept}, **new}
    changed = np.zeros(len(rows), [(name, kind) for name, (kind, _) in fields.items()])
    for name, (_, content) in fields.items():
        changed[name] = content
    return changed


_OWNERS_IN_1 = {"intake": "order", "CsLstmScorer": "cs-lstm", "DiffusionScorer": "diffusion"}
_TABLES_IN_1 = {"series": "engine.series", "intake.gates": "framing.gates", "intake.counters": "framing.counters"}


def _from_1(stored: Stored) -> None:
    document, tables = stored.document, stored.tables
    for name in list(tables):
        owner, _, table = name.partition(".")
        tables[_TABLES_IN_1.get(name) or f"{_OWNERS_IN_1.get(owner, owner)}.{table}"] = tables.pop(name)

    clock = document["clock"]
    marks = {topic: {number: [ms, 0] for number, ms in own.items()} for topic, own in clock.pop("through_ms").items()}
    clock |= {"marks": marks, "wall_ms": document["intake"].pop("wall_ms"), "ordered_ms": clock["arrived_ms"]}
    document |= {"sources": document.pop("intake")["sources"], "joins": {}, "swept_ms": 0}

    series, channels = tables["order.series"], tables["order.channels"]
    owners = np.array(document["catalog"]["owners"], np.int64)[: len(channels)]
    in_use = ~np.isin(np.arange(len(owners)), document["catalog"]["free_channels"])
    # Nothing says when a channel was last heard, so each gets the time of its series.
    heard_ms = np.where(in_use, series["heard_ms"][np.minimum(owners, len(series) - 1)], 0) if len(series) else 0
    tables["order.channels"] = _changed(channels, heard_ms=("i8", heard_ms))
    rewind = ("rival_sendings", "rival_first_ms", "rival_first_sent_ms", "rival_ms", "rival_sent_ms")
    tables["order.series"] = _changed(
        series,
        (),
        beats=("i8", series["count"]),
        beat_ms=("i8", series["last_ms"]),
        jitter=("f8", 0.5 * (1 - series["regularity"])),
        echo_steps=("i4", 0),
        longest_ms=(("f4", 4), 0),
        channel_count=("i4", np.bincount(owners[in_use], minlength=len(series))[: len(series)]),
        channel_wait_ms=("i4", 0),
        paced_ms=("i8", series["last_ms"] - (series["last_sent_ms"] - series["first_heard_ms"])),
        paced_sent_ms=("i8", series["first_heard_ms"]),
        doubted=("?", False),
        stale_ms=("i8", 0),
        **dict.fromkeys((*rewind, "leap_count", "leap_from_ms", "leap_to_ms"), ("i8", 0)),
    )
    cells, counters = tables["order.cells"], tables["framing.counters"]
    tables["order.cells"] = _changed(
        cells,
        ["routed_ms", "counter"],
        least_span_ms=("f4", 0),
        sender=("i4", 0),
        kind=("u1", cells["counter"]),
        stale=("?", False),
    )
    # What has been learned as a level stays one: its next values could be those of a leak.
    tables["framing.counters"] = _changed(
        counters, is_rate=("?", counters["known"]), is_gauge=("?", ~counters["known"]), age=("i2", 1000)
    )
    empty = {
        "framing.histograms": ("bound", "f8"),
        "replicas.places": ("last_ms", "i8"),
        "replicas.series": ("place", "i4"),
    }
    tables |= {name: np.zeros(0, [field]) for name, field in empty.items()}
    stored.partial |= {"framing.counters", *empty}

    learned, stored.unscored = learned_in_1.convert(document, tables)
    learned |= dict.fromkeys(("signs.series", "limits.channels"), np.zeros(0, [("last_ms", "i8")]))
    document["limit_alerts"], document["steering"] = [], {}
    tables |= learned
    stored.partial |= learned.keys()


MIGRATIONS: dict[int, Callable[[Stored], None]] = {1: _from_1}
