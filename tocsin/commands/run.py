import signal
from contextlib import suppress
from typing import Annotated

import typer

from tocsin.commands.options import Bootstrap, Config, Detector, Prefix, Topics, parse_input


def run(
    bootstrap: Bootstrap = None,
    http_port: Annotated[
        int | None, typer.Option(metavar="N", help="Where /healthz, /readyz and /metrics are served. Default: 8080.")
    ] = None,
    http_host: Annotated[str | None, typer.Option(metavar="HOST", help="Its address. Default: 127.0.0.1.")] = None,
    topic: Topics = None,
    format: Annotated[str | None, typer.Option(metavar="NAME", help="The input's format. Default: native.")] = None,
    prefix: Prefix = None,
    detector: Detector = None,
    model_store: Annotated[str | None, typer.Option(metavar="DIR|URL", help="Default: models.")] = None,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Per detector. Default: 1, or one per GPU.")] = None,
    config: Config = None,
) -> None:
    """Score metrics from Kafka, and publish scores and alerts. Start more instances to share the work."""
    from detectors.registry import check_installed
    from stream.logs import configure_logs
    from stream.settings import load_settings
    from stream.workers.pool import Pool

    settings = load_settings(
        config,
        bootstrap=bootstrap,
        http_port=http_port,
        http_host=http_host,
        prefix=prefix,
        detector=detector,
        model_store=model_store,
        workers=workers,
        input=parse_input(topic, format),
    )
    configure_logs(settings.log_format, settings.log_level)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    timeout_s = settings.worker_timeout.total_seconds()
    with suppress(KeyboardInterrupt), Pool(settings.workers, timeout_s, settings.device) as pool:
        # Workers start up while this process imports the rest.
        for name in settings.rules().groups().values():
            check_installed(name)
            pool.start(name)
        from stream.agents.service import serve

        serve(settings, pool)
