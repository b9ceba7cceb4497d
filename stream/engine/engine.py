"""The engine: records of one partition in; scores, alerts and rejections out."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

import msgspec
import numpy as np

from detectors.base import Forecasts, Frame, Infer
from detectors.baseline.observer import Baseline
from detectors.errors import TocsinError
from detectors.model import Model
from detectors.registry import DETECTORS, entry
from detectors.table import Table
from stream.control.actions import Action
from stream.control.questions import Reply
from stream.engine import alerts, answers, snapshot, steering, warm_start
from stream.engine.catalog import Catalog, Full
from stream.engine.clock import Clock
from stream.engine.evaluator import Evaluator
from stream.engine.expiry import Doomed, Expiry
from stream.engine.intake import Intake
from stream.engine.limits import Limits
from stream.engine.serving import Serving
from stream.engine.signs import Signs
from stream.engine.silence import Silence, is_live
from stream.engine.steering import Steering, for_incidents
from stream.events import Alert, Output, Scores
from stream.log_records import Act, Ask, Block, Record, Switch, Teach, Tick
from stream.rules import Policy, Rules, milliseconds
from stream.samples import Samples, parse_key
from stream.settings import Settings

# Cells per call of a detector: enough to spread the cost of a call, and few enough to stay in the last-level cache.
BATCH_CELLS = 16_384
# A series with samples that wait for their look-ahead is flushed after this much silence, at the least.
MIN_FLUSH_MS = 5000
SWEEP_CHANNELS_MS = 60_000
# Channel rows are closed up once more than this many, and more than half of them, are free.
SPARE_CHANNEL_ROWS = 1024
# Files are not sent, so none of their samples is ahead of its time.
FILE_SENT_MS = 2**61

SERIES = np.dtype(
    [
        ("flushed_at", "i8"),  # its count of samples when its look-ahead was last given up on
        ("fits", "?"),  # it has the channels of its group's model
        ("checked", "i8"),  # for which model and width that holds
    ],
    align=True,
)


class Engine:
    """The same records give the same output, however they are cut into calls."""

    def __init__(
        self,
        settings: Settings,
        infer: Infer,
        load_model: Callable[[str], Model] | None = None,
        *,
        lead: bool = False,
        model: Model | None = None,
        serves: Callable[[Policy], bool] | None = None,
        pulses: bool = False,
        suits: Callable[[Rules], bool] = bool,
    ) -> None:
        """One engine of a deployment is the `lead`, and watches the input as a whole. `model` serves all series.

        Series whose policy it does not `serve` are passed over, as are those that the rules ignore or join.
        Its output has `pulses` for the incident logic only if asked. It takes up an action's rules if they `suit`.
        """
        self._settings = settings
        self._catalog = Catalog(settings.rules(), settings.max_series, settings.channel_limit, serves)
        self._intake, self._baseline = Intake(self._catalog), Baseline(self._catalog.names)
        self._evaluator, self._signs = Evaluator(self._catalog), Signs(self._catalog)
        self._anomalies, self._silence = alerts.AnomalyAlerts(self._catalog), Silence(self._catalog, lead)
        self._limits, self._gives_pulses = Limits(self._catalog), pulses
        self._expiry = Expiry(self._catalog, self._intake.order, milliseconds(settings.expire_after))
        parts = self._baseline, self._evaluator, self._signs, self._anomalies, self._limits, self._silence
        self._steering = Steering(
            self._catalog,
            self._intake,
            *parts,
            self._tell,
            self._tell_incidents,
            self._flush,
            self._remove,
            self._drop_unserved,
        )
        self._is_lead, self._suits = lead, suits
        self._series = Table(SERIES, "series")
        self._serving = Serving(self._catalog, self._series, infer, load_model, model)
        self._joins: dict[str, int] = {}  # as the latest tick had them
        self._swept_ms = 0
        self._output = Output()
        # Keys of series whose samples are rejected, because they make a detector fail. Not part of a snapshot.
        self.quarantined: Container[bytes] = frozenset()

    @property
    def models(self) -> dict[str, str]:
        """The model that each group has been switched to."""
        return {group: model.name for group, model in self._serving.models.items()}

    @property
    def max_series(self) -> int:
        return self._catalog.max_series

    @max_series.setter
    def max_series(self, count: int) -> None:
        self._catalog.max_series = count

    @property
    def max_channels(self) -> int:
        return self._catalog.max_channels

    @max_channels.setter
    def max_channels(self, count: int) -> None:
        self._catalog.max_channels = count

    @property
    def open_alerts(self) -> list[Alert]:
        return [alert for alert in self._steering.all_open() if alert.id not in self._steering.muting.state.hidden]

    @property
    def rules(self) -> Rules:
        return self._catalog.rules

    @property
    def acted(self) -> str:
        """The id of the last action that it has taken."""
        return self._steering.state.acted

    @property
    def clock(self) -> Clock:
        return self._silence.clock

    @property
    def channel_count(self) -> int:
        return self._catalog.channel_count

    @property
    def series_count(self) -> int:
        return len(self._catalog)

    @property
    def warming_up_count(self) -> int:
        return len(self._catalog) - int(self._evaluator.tables["series"].rows["warm"].sum())

    @property
    def held_count(self) -> int:
        return self._intake.order.held_count

    def process(self, records: Sequence[Record]) -> Output:
        for are_blocks, run in groupby(records, lambda record: isinstance(record, Block)):
            if are_blocks:
                self._admit(list(run))  # type: ignore[arg-type]
                continue
            for record in run:
                if isinstance(record, Tick):
                    self._tick(record)
                    continue
                self._score_released()
                if isinstance(record, Switch):
                    self._serving.switch(record.group, record.model)
                elif isinstance(record, Act) and record.after == self.acted:
                    self._act(record.action)
                elif isinstance(record, Ask):
                    self._output.replies.append(answers.answer(record, self._steering, self._settings))
                elif isinstance(record, Teach):
                    parts = self._catalog, self._baseline, self._serving
                    self._output.replies.append(warm_start.take(record, *parts, self._tables, self.clock.wall_ms))
        return self._take_output()

    def process_file_chunk(self, samples: Samples) -> Output:
        """Samples that no earlier one can follow, so that none need be held."""
        self._output.rejections += self._intake.admit([Block.of(samples, FILE_SENT_MS)]) + self._intake.release()
        return self._take_output()

    def finish(self) -> Output:
        """Score all that is held or waiting: nothing more will come."""
        self._output.rejections += self._intake.release()
        self._score_released()
        self._flush(np.flatnonzero(self._intake.order.series.rows["count"]))
        return self._take_output()

    def note_corrections(self, events: list[Alert]) -> None:
        """Events that were published for it. The next output tells the incident logic, where no score will."""
        self._tell_incidents([event for event in events if event.kind != "anomaly"])

    def warm_starts(self, is_wanted: Callable[[bytes], bool]) -> Iterator[dict[str, np.ndarray]]:
        """What it has learned of the series with these keys."""
        series = (row for row, key in enumerate(self._catalog.names.series) if key and is_wanted(key))
        return warm_start.write(self._catalog, self._tables(), series)

    def _act(self, action: Action) -> None:
        if self._is_lead and self._gives_pulses:
            self._output.pulses += for_incidents(action)
        self._output.replies.append(Reply(action.id, self._steering.take(action, self._rules_of)))

    def _rules_of(self, document: dict[str, Any]) -> Rules | None:
        with suppress(TocsinError):  # the instance says so
            if self._suits(rules := self._settings.with_rules(document).rules()):
                return rules
        return None

    def _take_output(self) -> Output:
        self._score_released()
        output, self._output = self._output, Output()
        return output

    def _admit(self, blocks: list[Block]) -> None:
        try:
            self._output.rejections += self._intake.admit(blocks, strict=True)
        except Full as full:
            now_ms = self._silence.clock.flow_ms
            if self._expiry.can_make_room(now_ms):
                if len(blocks) > 1:
                    # Who makes room must not depend on which blocks came in one call.
                    for block in blocks:
                        self._admit([block])
                    return
                self._remove(self._expiry.room_for(full, now_ms))
            self._output.rejections += self._intake.admit(blocks)

    def _tick(self, tick: Tick) -> None:
        intake, silence = self._intake, self._silence
        clock, series = silence.clock, intake.order.series.rows
        if pause_ms := clock.advance(tick):
            silence.excuse(pause_ms, series, intake.order.channels.rows)
        now_ms, intake.order.wall_ms = clock.arrived_ms, clock.wall_ms
        self._note_joins(tick.joins)
        self._output.rejections += intake.release(clock.ordered_ms, milliseconds(self._settings.reorder_wait))
        if found := silence.check(series):
            self._score_released()  # so that alerts come in one order, however the log is cut
            self._announce(found)

        if self._steering.verdicts.has_real or self._steering.muting.lapsed(now_ms):
            self._score_released()
            self._steering.keep_time(now_ms)
        if self._may_look_ahead():
            patience_ms = np.maximum(3 * series["pause_ms"], 3 * series["interval_ms"] * is_live(series))
            silent = now_ms - series["heard_ms"] > np.maximum(patience_ms, MIN_FLUSH_MS)
            silent &= (series["head"] == 0) & (series["count"] > self._flushed_at(len(series)))
            if silent.any():
                self._score_released()
                self._flush(np.flatnonzero(silent))
        self._remove(Doomed(silence.abandoned(series)))
        self._remove(self._expiry.expired_series(clock.flow_ms))
        if clock.flow_ms >= self._swept_ms + SWEEP_CHANNELS_MS:
            self._swept_ms = clock.flow_ms
            self._remove(self._expiry.expired_channels(clock.flow_ms))

    def _note_joins(self, joins: dict[str, int]) -> None:
        """What a join made under other rules may now stop, and that is no fault of any host."""
        if changed := {name for name, checksum in self._joins.items() if joins.get(name) != checksum}:
            made = [row for row, key in enumerate(self._catalog.names.series) if key and parse_key(key).name in changed]
            self._intake.order.series.rows["doubted"][made] = True
        self._joins = joins

    def _remove(self, doomed: Doomed, *, flush: bool = True) -> None:
        """Forget series, and channels of other series."""
        (series, channels), catalog, order = doomed, self._catalog, self._intake.order
        if not len(series) and not len(channels):
            return
        self._score_released()
        if flush:
            self._flush(np.union1d(series, catalog.owners[channels]))
        self._announce(list(self._expired(series, channels)))
        if self._gives_pulses:
            self._output.pulses.append(self._signs.of_deaths(series))
        order.drop(series)
        self._steering.forget(series)
        np.subtract.at(order.series.rows["channel_count"], catalog.owners[channels], 1)
        catalog.remove_channels(channels)
        channels = np.concatenate([channels, catalog.remove(series)])
        for scorer in self._serving.scorers.values():
            scorer.forget(series, channels)
        for table in self._own_tables().values():
            if table.per:
                table.clear(series if table.per == "series" else channels)
        if len(catalog.names.channels) - catalog.channel_count > max(catalog.channel_count, SPARE_CHANNEL_ROWS):
            kept = catalog.close_up_channels()
            order.renumber_channels(kept)
            for table in self._tables().values():
                if table.per == "channel":
                    table.keep(kept)

    def _expired(self, series: np.ndarray, channels: np.ndarray) -> Iterator[Alert]:
        last_ms = self._intake.order.series.rows["last_ms"]
        for row in series.tolist():
            for alert in self._anomalies.open.pop(row, {}).values():
                yield alerts.resolve(alert, int(last_ms[row]), "expired")
            yield from self._limits.end(row, None, None, int(last_ms[row]), "expired")
            if row in self._silence.open:
                yield alerts.resolve(self._silence.open.pop(row)[0], self._silence.clock.flow_ms, "expired")
        for channel, row in zip(channels.tolist(), self._catalog.owners[channels].tolist(), strict=True):
            yield from self._limits.end(row, self._catalog.names.channels[channel], None, int(last_ms[row]), "expired")

    def _announce(self, events: list[Alert]) -> None:
        """Those that do not come from a score."""
        self._tell(self._steering.muting.published(events))

    def _tell(self, events: list[Alert]) -> None:
        self._output.alerts += events
        self._tell_incidents(events)

    def _tell_incidents(self, events: list[Alert]) -> None:
        if events and self._gives_pulses:
            self._output.pulses.append(self._signs.of_alerts(events))

    def _score_released(self) -> None:
        if self.quarantined and (failing := list(filter(self._is_quarantined, self._intake.released_series()))):
            self._output.rejections += self._intake.turn_away(failing)
        for turned, frame in self._intake.frames():
            if len(turned):
                self._unlearn(turned)
            self._score(frame)

    def _unlearn(self, channels: np.ndarray) -> None:
        """These warm up again, and their series' other channels go on."""
        series = np.unique(self._catalog.owners[channels])
        self._flush(series)
        self._flushed_at(series[-1] + 1)[series] = 0  # more of their samples are about to wait
        for scorer in self._serving.scorers.values():
            scorer.forget(channels[:0], channels)
        for table in (*self._baseline.tables().values(), *self._evaluator.tables.values()):
            if table.per == "channel":
                table.clear(channels)

    def _score(self, frame: Frame) -> None:
        self._steering.muting.rest(frame)
        self._announce(self._limits(frame))
        for model, mask in self._serving.by_model(frame.series):
            scorer = self._serving.scorer(model.manifest.detector)
            for batch in batches(frame if mask.all() else frame.take(np.flatnonzero(mask))):
                usual = self._baseline.observe(batch, self._evaluator.tolerances(batch.series))
                self._publish(scorer.score(batch, usual, model), model)

    def _is_quarantined(self, series: int) -> bool:
        return self._catalog.names.series[series] in self.quarantined

    def _may_look_ahead(self) -> bool:
        return any(entry(policy.detector).slow for policy in self._catalog.policies)

    def _flushed_at(self, count: int) -> np.ndarray:
        return self._series.reserve(count)["flushed_at"][:count]

    def _flush(self, series: np.ndarray) -> None:
        if not len(series):
            return
        self._flushed_at(series[-1] + 1)[series] = self._intake.order.series.rows["count"][series]
        if self.quarantined:
            series = series[[not self._is_quarantined(row) for row in series.tolist()]]
        for model, mask in self._serving.by_model(series):
            forecasts = self._serving.scorer(model.manifest.detector).flush(series[mask].astype(np.int32), model)
            if forecasts is not None:
                self._publish(forecasts, model)

    def _publish(self, forecasts: Forecasts, model: Model) -> None:
        frame = forecasts.frame
        if not len(frame.series):
            return
        evaluated, changes = self._evaluator(forecasts)
        scores = Scores(
            key=self._catalog.keys.rows.take(frame.series),
            model=model.name,
            time_ms=frame.time_ms,
            score=evaluated.score,
            warming_up=evaluated.warming_up,
            alerting=evaluated.alerting,
            first_cell=frame.first_cell,
            channel=self._catalog.channel_names.rows.take(frame.channel),
            value=frame.value,
            expected=evaluated.expected,
            lower=evaluated.lower,
            upper=evaluated.upper,
        )
        self._output.scores.append(scores)
        events = self._anomalies.announce(changes, forecasts, evaluated.blame, scores)
        muting, verdicts = self._steering.muting, self._steering.verdicts
        happened = list(zip(changes.events["sample"].tolist(), events, strict=True))
        for sample, event in happened:
            verdicts.note(int(frame.series[sample]), event)
        self._output.alerts += muting.published(events)
        if self._gives_pulses:
            pulse = self._signs.of_scores(frame, evaluated, dict(happened), verdicts.is_repeat)
            pulse.signs = muting.heard(pulse.signs)
            self._output.pulses.append(pulse)

    def _own_tables(self) -> dict[str, Table]:
        tables = {f"evaluator.{name}": table for name, table in self._evaluator.tables.items()}
        tables |= {f"baseline.{name}": table for name, table in self._baseline.tables().items()}
        tables |= {"signs.series": self._signs.series, "limits.channels": self._limits.channels}
        return {"engine.series": self._series, **tables, **self._intake.tables()}

    def _tables(self) -> dict[str, Table]:
        tables = self._own_tables()
        for kind, scorer in self._serving.scorers.items():
            tables |= {f"{kind}.{name}": table for name, table in scorer.tables().items()}
        return tables

    def snapshot(self, *, copy: bool = True) -> dict[str, np.ndarray]:
        """Without a `copy` the arrays are the state itself, good until the engine's next call."""
        document = {
            "catalog": self._catalog.state(),
            "sources": self._intake.sources,
            "joins": self._joins,
            "swept_ms": self._swept_ms,
            "clock": self._silence.clock,
            "no_data_alerts": list(self._silence.open.items()),
            "anomaly_alerts": list(self._anomalies.open.items()),
            "limit_alerts": list(self._limits.open.items()),
            "steering": self._steering.state,
            "models": self.models,
            "detectors": [detector for detector in DETECTORS if entry(detector).state in self._serving.scorers],
        }
        arrays = snapshot.pack(document, self._tables())
        return {name: array.copy() for name, array in arrays.items()} if copy else arrays

    def restore(self, arrays: dict[str, np.ndarray]) -> None:
        """Take up a snapshot, in a new engine. Its series fall under this engine's rules, unless an action set others.

        Those that the rules have removed are forgotten, and the next output ends their alerts.
        """
        stored = snapshot.unpack(arrays)
        document = stored.document
        self._steering.restore(state := msgspec.convert(document["steering"], steering.State, str_keys=True))
        if state.rules is not None and (rules := self._rules_of(state.rules)):
            self._catalog.obey(rules)
        else:
            state.rules = None
        unserved = self._catalog.restore(document["catalog"])
        self._intake.sources, self._joins, self._swept_ms = document["sources"], document["joins"], document["swept_ms"]
        self._silence.clock = msgspec.convert(document["clock"], Clock, str_keys=True)
        self._intake.order.wall_ms = self._silence.clock.wall_ms
        self._silence.open = dict(msgspec.convert(document["no_data_alerts"], list[tuple[int, tuple[Alert, int]]]))
        self._anomalies.open = dict(
            msgspec.convert(document["anomaly_alerts"], list[tuple[int, dict[int, Alert]]], str_keys=True)
        )
        self._limits.open = dict(msgspec.convert(document["limit_alerts"], list[tuple[int, list[Alert]]]))
        for group, name in document["models"].items():
            self._serving.switch(group, name)
        for detector in document["detectors"]:
            prefix = f"{entry(detector).state}."
            self._serving.scorer(detector).make_room(
                {name.removeprefix(prefix): rows for name, rows in stored.tables.items()}
            )
        snapshot.fill(self._tables(), stored)
        if stored.partial:
            self._baseline.resume()
        if stored.unscored is not None:
            self._score(stored.unscored.take(np.flatnonzero(~np.isin(stored.unscored.series, unserved))))
        self._drop_unserved(unserved)

    def _drop_unserved(self, unserved: np.ndarray) -> None:
        # The alerts of series that another engine takes over are that engine's to end.
        for row in unserved.tolist():
            if self._catalog.is_anothers(row):
                self._anomalies.open.pop(row, None)
                self._silence.open.pop(row, None)
                self._limits.open.pop(row, None)
        self._remove(Doomed(unserved), flush=False)


def batches(frame: Frame) -> Iterator[Frame]:
    """The frame in pieces of about BATCH_CELLS."""
    if 0 < len(frame.value) <= BATCH_CELLS:
        yield frame
        return
    cuts = np.unique(np.searchsorted(frame.first_cell, np.arange(0, len(frame.value), BATCH_CELLS)))
    for start, end in zip(cuts.tolist(), [*cuts[1:].tolist(), len(frame.series)], strict=True):
        if end > start:
            first_cell = frame.first_cell[start : end + 1]
            per_sample, cells = (column[start:end] for column in frame[:3]), slice(first_cell[0], first_cell[-1])
            yield Frame(*per_sample, first_cell - first_cell[0], frame.channel[cells], frame.value[cells])  # type: ignore[call-arg]
