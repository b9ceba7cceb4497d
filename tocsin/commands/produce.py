from itertools import chain, islice
from typing import Annotated

import typer

from detectors.errors import TocsinError
from stream.files.options import FileOptions
from tocsin.commands.console import note
from tocsin.commands.file_options import with_file_options
from tocsin.commands.options import Bootstrap, Config, Files


@with_file_options
def produce(
    files: Files,
    file_options: FileOptions,
    speed: Annotated[
        float | None, typer.Option(metavar="X", help="Send X times faster than the samples came. Default: at once.")
    ] = None,
    topic: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the input topic, metrics.")] = None,
    bootstrap: Bootstrap = None,
    config: Config = None,
) -> None:
    """Send files of metrics to Kafka, with their own timestamps."""
    if speed is not None and not speed > 0:
        raise typer.BadParameter("must be above 0", param_hint="--speed")
    from stream.files.reader import read
    from stream.kafka.topics import match_inputs
    from stream.logs import configure_logs
    from stream.settings import load_settings
    from tocsin.control.lateness import Lateness
    from tocsin.sending import native_topic, send

    settings = load_settings(config, bootstrap=bootstrap)
    configure_logs(settings.log_format, settings.log_level)
    topic = topic or native_topic(settings)
    chunks = read(files, file_options, on_note=note)
    # The first chunk comes when every file has been parsed: a bad one is reported before anything is created or sent.
    lateness = Lateness(settings)
    watched = lateness.watch(chunks) if topic in match_inputs(settings, [topic]) else chunks
    count = send(settings, topic, chain(list(islice(watched, 1)), watched), speed)
    print(f"Sent {count:,} samples to {topic}")
    if lateness.late:
        share = (
            "none of them is scored" if lateness.late == lateness.values else f"{lateness.late:,} values are not scored"
        )
        text = (
            f"{share}: the pipeline has had later samples of their series. `tocsin backfill` teaches it their history."
        )
        if lateness.late == lateness.values:
            raise TocsinError(text)
        note(text)
