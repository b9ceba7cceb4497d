"""Why there are no alerts, in sentences. `tocsin status` prints them, and the page shows them."""

from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from stream.engine.silence import INPUT
from stream.kafka.topics import named_inputs
from stream.kafka.wire import now_ms
from tocsin.ui.watcher import Watcher

LAGGING_MS = 30_000
NAMED_PARTITIONS = 5
RECENT_MS = 15 * 60_000
# Some series are always new, and no news.
WARMING_SHARE = 0.1


class Finding(NamedTuple):
    is_fault: bool  # nothing gets scored until somebody acts
    text: str


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def in_words(duration_ms: float) -> str:
    for unit, unit_ms in (("d", 86_400_000), ("h", 3_600_000), ("min", 60_000)):
        if duration_ms >= 2 * unit_ms:
            return f"{duration_ms // unit_ms:.0f} {unit}"
    return f"{max(0, duration_ms) // 1000:.0f} s"


def _listed(topic_partitions: Collection[tuple[str, int]]) -> str:
    named = ", ".join(f"{topic} [{partition}]" for topic, partition in sorted(topic_partitions)[:NAMED_PARTITIONS])
    return (
        named
        if len(topic_partitions) <= NAMED_PARTITIONS
        else f"{named} and {len(topic_partitions) - NAMED_PARTITIONS:,} more"
    )


def diagnose(watcher: Watcher) -> Iterator[Finding]:
    """In the order in which samples travel."""
    settings, survey, topics = watcher.settings, watcher.survey, watcher.topics
    if watcher.trouble:
        yield Finding(True, f"{watcher.trouble[0].upper()}{watcher.trouble[1:]}")
    if watcher.trouble or survey is None:
        return
    if not survey.partitions(topics.samples):
        yield Finding(
            True, f"No pipeline has run with the prefix {settings.prefix} on this broker. Start `tocsin run`."
        )
        return
    if not survey.instances:
        yield Finding(True, "No pipeline is running. Start `tocsin run`.")
    elif survey.stalled_s:
        text = f"The pipeline has made no progress in {_listed(survey.stalled_s)}"
        waited = in_words(1000 * max(survey.stalled_s.values()))
        yield Finding(True, f"{text} for {waited}, though input waits. Its /readyz and its log say more.")
    elif survey.lag_ms > LAGGING_MS:
        yield Finding(False, f"The pipeline is {in_words(survey.lag_ms)} behind, and alerts come that much later.")
    if survey.behind_transaction and (survey.stalled_s or survey.lag_ms > LAGGING_MS):
        yield Finding(False, f"A producer's open transaction holds up {_listed(survey.behind_transaction)}.")
    if survey.unreadable:
        text = f"This user may not read {', '.join(sorted(survey.unreadable))}, so nothing there is scored."
        yield Finding(True, f"{text} Grant it Read, or leave that out of the inputs.")
    if missing := [topic for topic in named_inputs(settings) if topic not in {*survey.inputs, *survey.unreadable}]:
        yield Finding(
            not survey.inputs, f"There is no input topic {', '.join(missing)}. Are these the pipeline's settings?"
        )
    elif not survey.inputs and not survey.unreadable:
        yield Finding(True, "No topic matches the inputs' patterns.")
    receiving = " If it comes through `tocsin receive`, that must run, and its log says what it refuses."
    if survey.inputs and not survey.records(survey.inputs):
        yield Finding(True, f"Nothing has been sent to {' or '.join(survey.inputs)}.{receiving}")
    for entry in watcher.ledger.firing.values():
        if entry.event.name == INPUT:
            yield Finding(True, f"All input stopped {in_words(now_ms() - entry.event.started_at)} ago.{receiving}")

    has_scores, series = bool(survey.records([topics.scores])), len(watcher.listing.series)
    lately = [one for one in watcher.rejections if now_ms() - one.published_ms < RECENT_MS or not has_scores]
    if lately:
        causes = ", ".join(cause for cause, _ in Counter(one.cause for one in lately).most_common())
        latest = lately[-1]
        text = f"Input was rejected ({causes}), last {in_words(now_ms() - latest.published_ms)} ago: {latest.reason}"
        if any(one.cause == "late" for one in lately):
            text += ". If a producer falls behind, key its messages by series, or raise reorder_wait above its delay."
            text += " To teach a live series its history, use `tocsin backfill`, not `produce`."
        yield Finding(not has_scores and settings.publish_scores == "all", text)
    if settings.publish_scores != "all":
        yield Finding(False, "Only anomalous scores are published, so other series and warm-up cannot be seen here.")
    elif (warming_up := watcher.warming_up()) > WARMING_SHARE * series:
        text = f"{warming_up:,} of {series:,} series {'is' if warming_up == 1 else 'are'} warming up"
        yield Finding(False, f"{text}, which takes 25 samples. Until then a series cannot alert.")
    elif not has_scores and not lately and survey.instances and survey.records(survey.inputs):
        yield Finding(False, "No score has been published lately. Is input still sent? Does a rule `ignore` it?")
    if watcher.scores_passed_over:
        yield Finding(False, f"To keep up, {watcher.scores_passed_over:,} scores were left out of these charts.")
