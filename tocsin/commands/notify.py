from typing import Annotated

import typer

from tocsin.commands.options import Bootstrap, Config, Prefix


def notify(
    alertmanager: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="An Alertmanager; repeat it for each of a cluster.")
    ] = None,
    webhook: Annotated[str | None, typer.Option(metavar="URL", help="Where to post them as JSON.")] = None,
    bootstrap: Bootstrap = None,
    prefix: Prefix = None,
    config: Config = None,
) -> None:
    """Deliver incidents to Alertmanager, webhooks, Slack or PagerDuty."""
    from stream.logs import configure_logs
    from stream.settings import load_settings
    from tocsin.delivery.notifier import Notifier
    from tocsin.stopping import run_until_stopped

    several = ",".join(alertmanager) if alertmanager else None
    settings = load_settings(config, bootstrap=bootstrap, prefix=prefix, alertmanager_url=several, webhook_url=webhook)
    configure_logs(settings.log_format, settings.log_level)
    run_until_stopped(Notifier(settings).run())
