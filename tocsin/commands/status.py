from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import typer

from detectors.errors import TocsinError
from tocsin.commands.console import printable
from tocsin.commands.options import Bootstrap, Config, Prefix, Topics, parse_input

if TYPE_CHECKING:
    from stream.events import Incident
    from stream.ledger import Ledger
    from stream.settings import Settings
    from tocsin.ui.watcher import Watcher

LATEST_SCORES = 500_000
EXAMPLES = 5
READ_LIMIT_S = 120


def status(bootstrap: Bootstrap = None, prefix: Prefix = None, topic: Topics = None, config: Config = None) -> None:
    """What is firing, or why not. Checks the broker, topics, lag, rejections and warm-up. Exits with 1 on a fault."""
    import asyncio

    from stream.logs import configure_logs
    from stream.settings import load_settings
    from tocsin.ui.diagnosis import counted, diagnose

    settings = load_settings(config, bootstrap=bootstrap, prefix=prefix, input=parse_input(topic))
    configure_logs(settings.log_format, settings.log_level)
    watcher = asyncio.run(_read(settings))
    incidents = watcher.incidents.ledger
    for title, text in _rows(watcher, incidents):
        print(f"{title:<12}{printable(text)}")
    findings = list(diagnose(watcher))
    print()
    for finding in findings:
        print(f"{'Fault' if finding.is_fault else 'Note'}: {printable(finding.text)}")
    if incidents.firing or watcher.ledger.firing:
        firing = f"{counted(len(incidents.firing), 'incident')} and {counted(len(watcher.ledger.firing), 'alert')}"
        print(f"{'' if findings else 'The pipeline is healthy. '}Firing: {firing}.")
    elif not findings:
        print("Nothing is wrong, and nothing is firing. To be paged for smaller faults, raise false_pages_per_week.")
    raise typer.Exit(any(finding.is_fault for finding in findings))


async def _read(settings: Settings) -> Watcher:
    import asyncio

    from stream.kafka import clients
    from stream.kafka.wire import Wire
    from tocsin.ui.watcher import Watcher

    await asyncio.to_thread(clients.check_connection, settings)
    async with Wire(settings, []) as wire:
        watcher = Watcher(settings, wire, LATEST_SCORES, capacity=4)
        watching, read = asyncio.create_task(watcher.run()), asyncio.create_task(watcher.caught_up.wait())
        for _ in range(READ_LIMIT_S):
            for task in (await asyncio.wait([watching, read], timeout=1, return_when=asyncio.FIRST_COMPLETED))[0]:
                task.result()
            if read.done() or watcher.trouble or wire.troubles.lasting:
                break
        watching.cancel()
        await asyncio.wait([watching])
        if not read.done():
            raise TocsinError(watcher.trouble or "cannot read the output topics to their end")
    return watcher


def _rows(watcher: Watcher, incidents: Ledger[Incident]) -> Iterator[tuple[str, str]]:
    from stream.kafka.wire import now_ms
    from stream.samples import describe, parse_key
    from tocsin.ui.diagnosis import counted, in_words

    survey, known = watcher.survey, watcher.listing.series.values()
    assert survey is not None
    down = f", {survey.brokers_down} down" if survey.brokers_down else ""
    yield "Kafka", f"{watcher.settings.bootstrap}, {counted(survey.brokers, 'broker')}{down}"
    for topic in (*survey.inputs, *watcher.topics):
        if partitions := len(survey.partitions(topic)):
            size = f"{topic}: {counted(survey.records([topic]), 'record')} in {counted(partitions, 'partition')}"
            is_input = topic in survey.inputs
            yield ("Input", f"{size}, {survey.records_waiting([topic]):,} waiting") if is_input else ("Topic", size)
    yield "Pipeline", f"{counted(survey.instances, 'instance')}, lag {in_words(survey.lag_ms)}"
    warming_up = [one for one in known if one.warming_up]
    newest = f"; the newest sample is {in_words(now_ms() - max(one.last_ms for one in known))} old" if known else ""
    yield "Series", f"{len(known):,} in the latest scores, {len(warming_up):,} warming up{newest}"
    for one in warming_up[:EXAMPLES]:
        series = parse_key(one.key)
        yield "Warming up", f"{describe(series.name, series.labels)}: {counted(one.samples, 'sample')} seen"
    for model, count in watcher.models().most_common():
        yield "Model", f"{model}: {count:,} series"
    yield "Alerts", f"{len(watcher.ledger.firing):,} firing, {len(watcher.ledger.ended):,} ended"
    yield "Incidents", f"{len(incidents.firing):,} firing, {len(incidents.ended):,} ended"
    summaries = [entry.event.summary for entry in incidents.firing.values()]
    for summary in (summaries or [entry.event.summary for entry in watcher.ledger.firing.values()])[-EXAMPLES:]:
        yield "Firing", summary
    # A flood of one kind must not hide the others.
    counts = Counter(rejected.cause for rejected in watcher.rejections)
    for cause in counts:
        for rejected in [one for one in watcher.rejections if one.cause == cause][-max(EXAMPLES // len(counts), 2) :]:
            when = in_words(now_ms() - rejected.published_ms)
            yield "Rejected", f"{when} ago, {cause}: {rejected.reason}{rejected.source}"
