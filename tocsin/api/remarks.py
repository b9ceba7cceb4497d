"""What a user should know of a replay besides its results."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from detectors.model import Model
from stream.engine.meaning import LONE, Meaning, meaning_of
from stream.engine.naming import is_clock_or_constant
from stream.events import Output
from stream.samples import Samples, describe, parse_key
from stream.settings import Settings
from tocsin.counters import Counters


class Remarks:
    def __init__(self, settings: Settings, model: Model | None) -> None:
        self._settings, self._model = settings, model
        self._counters, self._models = Counters(), set[str]()
        self._sent: set[tuple[bytes, str]] = set()  # keys, each with a channel
        self._rejected, self._first_reasons = Counter[str](), dict[str, str]()

    def noting(self, chunks: Iterable[Samples]) -> Iterator[Samples]:
        for chunk in chunks:
            keys, width = list(chunk.keys), len(chunk.channels)
            pairs = np.unique(chunk.series.astype(np.int64) * width + chunk.channel).tolist()
            self._sent.update((keys[pair // width], chunk.channels[pair % width]) for pair in pairs)
            yield chunk

    def note(self, output: Output) -> None:
        for scores in output.scores:
            self._counters.note(scores)
            self._models.add(scores.model)
        for rejection in output.rejections:
            self._rejected[rejection.cause] += 1
            self._first_reasons.setdefault(rejection.cause, rejection.reason)

    def mishaps(self) -> Iterator[str]:
        """Of samples that were not scored as asked."""
        for cause, count in self._rejected.items():
            yield f"{count:,} rejected ({cause}); the first: {self._first_reasons[cause]}"
        if self._model and self._models - {self._model.name}:
            yield f"Series without the channels of {self._model.name} were scored by the shipped model."

    def advice(self) -> Iterator[str]:
        """On the rules. It holds only if all the input has been seen."""
        yield from self._on_idle_rules()
        yield from self._on_counters()
        yield from self._on_clocks()

    def _as_sent(self) -> Iterator[Meaning]:
        for key, channel in sorted(self._sent):
            series = parse_key(key)
            yield Meaning(series.name, series.labels, channel)

    def _on_idle_rules(self) -> Iterator[str]:
        """A backtest of a rule that matches nothing looks like a rule that does not work."""
        rules = self._settings.rule
        sent, all_rules = list(self._as_sent()) if rules else [], self._settings.rules()
        # A histogram goes by another name than its parts.
        renamed = [meant for one in sent if (meant := meaning_of(all_rules, one)) and meant.name != one.name]
        series = [(one.name, one.labels) for one in sent + renamed]
        joined = [(rule.join, labels) for rule in rules if rule.join for _, labels in series]
        for number, rule in enumerate(rules, 1):
            if series and not any(rule.matches(*one) for one in series + (joined if not rule.join else [])):
                example = describe(*series[0])
                yield f"Rule #{number} matches no series here, such as {example}. --name renames a table's."

    def _on_counters(self) -> Iterator[str]:
        rules = self._settings.rules()
        found = [
            describe(series.name, series.labels) + ("" if channel == "value" else f" {channel}")
            for series, channel in ((parse_key(key), channel) for key, channel in self._counters)
            if rules.policy(series.name, series.labels, channel).counter is None
        ]
        if found:
            more = f", and so do {len(found) - 1:,} more" if len(found) > 1 else ""
            yield (
                f"{found[0]} keeps rising like a counter{more}. To score its rate, give its series a rule with"
                " `counter = true`, or end the column's name in _total. `counter = false` silences this."
            )

    def _on_clocks(self) -> Iterator[str]:
        rules = self._settings.rules()
        found = {
            metric: None
            for one in self._as_sent()
            if is_clock_or_constant(metric := one.name if one.channel == LONE else one.channel)
            and not (meaning_of(rules, one) or rules.policy(*one[:3]).ignore)
        }
        if found:
            more = f", nor are {len(found) - 1:,} more" if len(found) > 1 else ""
            yield (
                f"{next(iter(found))} is not scored{more}: by its name it is a timestamp, an uptime or a constant."
                " A rule with `ignore = false` scores it."
            )
