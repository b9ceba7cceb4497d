"""What series had learned in a snapshot of format 1, where each detector kept its own, as today's tables.

Those tables are partial. `detectors.baseline.resumption` works out the rest of a baseline, and evidence learns its
records afresh.
"""

from typing import Any

import numpy as np
from numpy.lib.recfunctions import repack_fields

from detectors.base import Frame
from detectors.time_units import DAY_MS

Tables = dict[str, np.ndarray]

LATEST, RING, SEATS, FIRING = 16, 128, 3, 2
UNSEEN, LARGEST_ROOT = -32768, 16383
DAY_AND_ERRORS = 1440 + 288
SAME_NAMES = [
    "count",
    "last_ms",
    "interval_ms",
    "first_ms",
    "clock_shift",
    "clock_step",
    "clock_minute",
    "bias",
    "growth",
    "growth_minutes",
    "minute",
    "step",
    "step_count",
    "repeats",
    "resting",
    "stirs",
    "stir_size",
    "fractional",
    "touched_zero",
]
BASELINE = np.dtype(
    [(name, "i8" if name.endswith(("count", "last_ms", "first_ms", "minute")) else "f8") for name in SAME_NAMES]
    + [(name, "f8") for name in ("level", "level_error", "day_error", "noise")]
    + [("latest", "f8", LATEST), ("origins", "f8", 3), ("units", "f8", 3), ("roots", "i2", DAY_AND_ERRORS + 672)]
)
GUESSES = [
    "origin",
    "medium",
    "fast",
    "today_lead",
    "cycle_lead",
    "reach",
    "stride_reach",
    "usual_error",
    "lately_error",
    "tried",
    "filled",
    "steps",
    "lag",
    "lift",
    "mismatch",
    "recent",
]
THRESHOLDS = [
    "excursion_peak",
    "excursion_length",
    "stretch_peak",
    "stretch_count",
    "stretch_start_ms",
    "stretch_ms",
    "peaks",
    "hour",
    "hour_peak",
    "precedent",
    "hours",
]


def _from_trackers(old: np.ndarray) -> np.ndarray:
    """A root gives up its lowest bit to a mark, and the one week becomes both weeks."""
    new, roots = np.zeros(len(old), BASELINE), old["roots"]
    for name in SAME_NAMES:
        new[name] = old[name]
    new["level"], new["latest"] = old["origin"] + old["slow"], old["raw"]
    new["level_error"], new["day_error"], new["noise"] = old["usual_error"][:, [0, 1, 6]].T
    new["origins"], new["units"] = old["origin"][:, None] * [1, 0, 1], 4 * old["units"]
    roots = np.where(roots == UNSEEN, roots, np.sign(roots) * (np.abs(roots) & ~1))
    new["roots"] = np.hstack([roots, roots[:, DAY_AND_ERRORS:]])
    return new


def _from_norm(new: Any, norm: Any, values: np.ndarray, time_ms: np.ndarray) -> None:
    """From a diffusion channel's half-hourly day, which begins at midnight, and its latest judged values."""
    steps, interval_ms = np.abs(np.diff(values)), max(np.median(np.diff(time_ms)), 1)
    new["count"], new["last_ms"], new["interval_ms"] = (
        max(norm["count"] // LATEST, 1) * LATEST,
        time_ms[-1],
        interval_ms,
    )
    new["first_ms"] = (time_ms[-1] // DAY_MS - int(norm["visits"].max())) * DAY_MS
    new["minute"], new["latest"] = (time_ms[-1] - new["first_ms"]) // 60_000, np.resize(values[-LATEST:], LATEST)
    new["level"], new["level_error"] = norm["centre"], 0.8 * norm["scale"]
    new["noise"] = new["day_error"] = min(np.minimum(steps, 3 * np.quantile(steps, 0.9)).mean(), 1.2 * norm["scale"])
    new["fractional"], new["touched_zero"], new["repeats"] = (values % 1).any(), not values.all(), np.mean(steps == 0)
    halves = np.where(norm["visits"] > 0, norm["profile"] - norm["centre"], np.nan)
    day = np.interp(np.arange(1440), np.arange(48) * 30 + 15, halves, period=1440)
    distances = np.concatenate([day, np.full(288, np.nan), np.tile(halves, 14)])
    unit = max(np.nanmax(np.abs(distances), initial=0) / LARGEST_ROOT**2, 1e-100)
    roots = 2 * np.rint(np.sign(distances) * np.sqrt(np.abs(distances) / unit))
    new["origins"], new["units"] = (norm["centre"], 0, norm["centre"]), (unit, 0, unit)
    new["roots"] = np.nan_to_num(roots, nan=UNSEEN)


def _take_up_diffusion(tables: Tables, baselines: np.ndarray) -> tuple[np.ndarray, Frame]:
    """Return the channels that it watched last, and the samples that still waited for their look-ahead."""
    places, given = tables["diffusion.places"], tables["diffusion.given"].reshape(-1, RING)
    watched, waiting, placed = [], [], np.flatnonzero(places["placed"])
    placed = placed[np.argsort(places["series"][placed], kind="stable")]
    for rows in np.split(placed, np.flatnonzero(np.diff(places["series"][placed])) + 1) if len(placed) else []:
        series = tables["diffusion.series"][owner := places["series"][rows[0]]]
        judged = np.arange(max(series["taken"] - RING, 0), series["judged"]) % RING
        for row in rows:
            own, norm = given[row, judged], tables["diffusion.norms"][row]
            seen = own["present"] & np.isfinite(own["value"])
            time_ms = series["time_ms"][judged][seen]
            if len(time_ms) > 1 and norm["count"] >= 2 * LATEST and time_ms[-1] > baselines[row]["last_ms"]:
                baselines[row] = np.zeros((), BASELINE)
                _from_norm(baselines[row], norm, own["value"][seen].clip(-1e30, 1e30), time_ms)
                watched.append(row)
        for at in np.arange(series["judged"], series["taken"]) % RING:
            if len(present := rows[given["present"][rows, at]]):
                waiting.append(
                    (owner, series["time_ms"][at], series["active"][at], present, given["value"][present, at])
                )
    owners, times_ms, active, channels, values = zip(*waiting, strict=True) if waiting else [()] * 5
    return np.array(watched, int), Frame(
        np.array(owners, np.int32),
        np.array(times_ms, np.int64),
        np.array(active, bool),
        np.cumsum([0, *map(len, channels)]),
        np.concatenate([[], *channels]).astype(np.int32),
        np.concatenate([[], *values]),
    )


def _table(rows: int, /, **fields: Any) -> np.ndarray:
    return np.zeros(rows, list(fields.items()))


def _alerts(document: dict[str, Any], old: np.ndarray, owners: np.ndarray, baselines: np.ndarray) -> Tables:
    """An alert takes the first seat, and stays open until its leading channel is back from where it jumped."""
    names = ["phase", "started_ms", "last_wrong_ms", "calm_since_ms", "calm_count", "peak"]
    alerts = _table(SEATS * len(old), patience_ms="i8", **{name: old.dtype[name] for name in names})
    for name in names:
        alerts[name][::SEATS] = old[name]
    alerts["patience_ms"] = DAY_MS
    parts = _table(SEATS * len(owners), anchor="f8", step_ms="i8", step="f4", anchored="?", by_day="?")
    channel_names, by_owner = document["catalog"]["channels"], np.argsort(owners, kind="stable")
    for series, alert in document["anomaly_alerts"]:
        lead, rows = (
            alert["channels"][0],
            by_owner[slice(*np.searchsorted(owners, [series, series + 1], sorter=by_owner))],
        )
        for row in [row for row in rows if channel_names[row] == lead["channel"]]:
            by_day = (baselines["roots"][row, DAY_AND_ERRORS:] != UNSEEN).mean() > 1 / 7
            step = (lead["value"] - lead["expected"]) * (
                not old["calm_count"][series] and "is stuck" not in alert["summary"]
            )
            parts[SEATS * row] = (
                0 if by_day else lead["expected"],
                alert["started_at"],
                np.clip(step, -1e30, 1e30),
                True,
                by_day,
            )
    document["anomaly_alerts"] = [(series, {0: alert}) for series, alert in document["anomaly_alerts"]]
    return {"evaluator.alerts": alerts, "evaluator.parts": parts}


def convert(document: dict[str, Any], tables: Tables) -> tuple[Tables, Frame | None]:
    """Take the old tables out of `tables`. Return the new ones, and any samples that had yet to be scored."""
    owners = np.array(document["catalog"]["owners"], np.int64)
    owners[document["catalog"]["free_channels"]] = -1
    baselines, watch, waiting = np.zeros(len(owners), BASELINE), tables["watch.series"], None
    series = _table(len(watch), warm="?", open="i1", born_ms="i8", **{name: watch.dtype[name] for name in THRESHOLDS})
    for name in THRESHOLDS:
        series[name] = watch[name]
    new = {"baseline.channels": baselines, "evaluator.series": series}
    if "cs-lstm.trackers" in tables:
        trackers = tables["cs-lstm.trackers"][: len(owners)]
        baselines[: len(trackers)] = _from_trackers(trackers)
        new["cs-lstm.guesses"] = repack_fields(trackers[GUESSES])
        new["cs-lstm.memories"] = _table(0, h=("f4", 1), today_misses=("f4", 1))
    if "diffusion.series" in tables:
        watched, waiting = _take_up_diffusion(tables, baselines)
        # Its evidence was on a scale of its own.
        series[owners[watched][owners[watched] < len(series)]] = np.zeros((), series.dtype)
        new |= {f"diffusion.{name}": _table(0) for name in ("series", "channels", "given", "usuals")}
    series["warm"], series["open"] = watch["warm"], watch["phase"] > 0
    known = (owners >= 0) & (owners < len(series)) & (baselines["count"] >= LATEST)
    series["born_ms"][owners[known]] = baselines["first_ms"][known]

    stuck = tables["watch.channels"][: len(owners)]
    channels = _table(len(stuck), owner="i1", **{name: stuck.dtype[name] for name in stuck.dtype.names or ()})
    for name in stuck.dtype.names or ():
        channels[name] = stuck[name]
    channels["owner"] = np.isin(owners[: len(stuck)], np.flatnonzero(watch["phase"] == FIRING))
    new |= {"evaluator.channels": channels, **_alerts(document, watch, owners, baselines)}
    new |= {name: _table(0) for name in ("evaluator.errors", "baseline.tracks", "baseline.relations", "signs.series")}
    for name in [name for name in tables if name.startswith(("watch.", "cs-lstm.", "diffusion."))]:
        del tables[name]
    return new, waiting
