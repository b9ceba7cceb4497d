"""What the rules say of one series: which apply, its limits and its maintenance windows."""

from functools import lru_cache
from itertools import batched
from typing import Any

import numpy as np

from detectors.time_units import DAY_MS
from stream.rules import Maintenance, Rules
from stream.settings import plain_rule
from tocsin.control.wording import rule_line

# Maintenance is looked for once a minute, or else at this many times in the last years of a chart.
MOST_PROBES, LONGEST_MS = 200_000, 3 * 365 * DAY_MS


def rule_texts(rules: Rules, name: str, labels: dict[str, str]) -> list[str]:
    return [rule_line(plain_rule(rule)) for rule in rules.rules if rule.matches(name, labels)]


def limits(rules: Rules, name: str, labels: dict[str, str], channel: str) -> list[dict[str, Any]]:
    policy = rules.policy(name, labels, channel)
    levels = [("limit", policy.limit.above), ("limit", policy.limit.below)] if policy.limit else []
    levels += [("full", policy.full.at)] if policy.full else []
    return [{"kind": kind, "level": level} for kind, level in levels if level is not None]


def maintenance(rules: Rules, name: str, labels: dict[str, str], first_ms: int, last_ms: int) -> list[dict[str, Any]]:
    edges_ms = _edges(rules.policy(name, labels).maintenance, first_ms, last_ms)
    return [{"kind": "maintenance", "from": start, "to": end} for start, end in batched(edges_ms, 2, strict=True)]


@lru_cache(16)
def _edges(windows: tuple[Maintenance, ...], first_ms: int, last_ms: int) -> list[int]:
    """Where windows open and close, in turn."""
    if not windows:
        return []

    def covered(time_ms: np.ndarray) -> np.ndarray:
        is_within = (time_ms >= first_ms) & (time_ms <= last_ms)
        return np.any([window.covers(time_ms) for window in windows], axis=0) & is_within

    first_ms = max(first_ms, last_ms - LONGEST_MS)
    probes_ms = np.append(
        np.arange(first_ms - 1, last_ms, max(60_000, (last_ms - first_ms) // MOST_PROBES)), last_ms + 1
    )
    changes = np.flatnonzero(np.diff(is_covered := covered(probes_ms)))
    before_ms, after_ms = probes_ms[changes], probes_ms[changes + 1]
    while (after_ms - before_ms > 1).any():
        has_changed = covered(middle_ms := (before_ms + after_ms) // 2) != is_covered[changes]
        before_ms, after_ms = np.where(has_changed, before_ms, middle_ms), np.where(has_changed, middle_ms, after_ms)
    return after_ms.tolist()
