from typing import Annotated

import typer

from tocsin.commands.options import Bootstrap, Config, Prefix


def receive(
    port: Annotated[int | None, typer.Option(metavar="N", help="Default: 9201; 0 picks a free one.")] = None,
    host: Annotated[
        str | None,
        typer.Option("--host", metavar="HOST", help="Default: 127.0.0.1. For others, set TOCSIN_RECEIVE_TOKEN too."),
    ] = None,
    bootstrap: Bootstrap = None,
    prefix: Prefix = None,
    config: Config = None,
) -> None:
    """Take Prometheus remote write at /api/v1/write, and OTLP at /v1/metrics, for `tocsin run` to score."""
    from stream.logs import configure_logs
    from stream.settings import load_settings
    from tocsin.receiving.server import serve
    from tocsin.stopping import run_until_stopped

    settings = load_settings(config, bootstrap=bootstrap, prefix=prefix, receive_host=host, receive_port=port)
    configure_logs(settings.log_format, settings.log_level)
    run_until_stopped(serve(settings))
