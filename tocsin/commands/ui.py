from typing import Annotated

import typer

from tocsin.commands.options import Bootstrap, Config, Prefix, Topics, parse_input


def ui(
    port: Annotated[int | None, typer.Option(metavar="N", help="Default: 8090; 0 picks a free one.")] = None,
    host: Annotated[
        str | None, typer.Option("--host", metavar="HOST", help="Default: 127.0.0.1. The page asks for no password.")
    ] = None,
    actions: Annotated[
        bool | None, typer.Option(help="Let viewers acknowledge, silence and give feedback. Default: only on loopback.")
    ] = None,
    bootstrap: Bootstrap = None,
    prefix: Prefix = None,
    topic: Topics = None,
    config: Config = None,
) -> None:
    """Serve a web page of incidents, alerts and series."""
    from stream.logs import configure_logs
    from stream.settings import load_settings
    from tocsin.stopping import run_until_stopped
    from tocsin.ui.server import serve_page

    settings = load_settings(
        config,
        bootstrap=bootstrap,
        prefix=prefix,
        input=parse_input(topic),
        ui_host=host,
        ui_port=port,
        ui_actions=actions,
    )
    configure_logs(settings.log_format, settings.log_level)
    run_until_stopped(serve_page(settings, lambda address: print(f"The web page is ready at {address}", flush=True)))
