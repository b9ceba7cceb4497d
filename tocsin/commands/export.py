import signal
from contextlib import suppress
from typing import Annotated

import typer

from tocsin.commands.options import Bootstrap, Config, Prefix, parse_changes


def export(
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="Such as http://HOST:9090/api/v1/write.")
    ] = None,
    name: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Export the series of this name; may be repeated.")
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=PATTERN", help="Export only series with this label; likewise.")
    ] = None,
    bootstrap: Bootstrap = None,
    prefix: Prefix = None,
    config: Config = None,
) -> None:
    """Write open incidents, and chosen series' scores and bands, to Prometheus."""
    from stream.logs import configure_logs
    from stream.settings import load_settings
    from tocsin.prometheus.exporter import Exporter

    chosen = {"export_names": name or None, "export_labels": parse_changes(label, "--label") or None}
    settings = load_settings(config, bootstrap=bootstrap, prefix=prefix, export_url=url, **chosen)
    configure_logs(settings.log_format, settings.log_level)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        Exporter(settings).run()
