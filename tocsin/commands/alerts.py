from typing import Annotated

import typer

from tocsin.commands.options import Bootstrap, Config, Prefix


def alerts(
    bootstrap: Bootstrap = None,
    new: Annotated[bool, typer.Option("--new", help="Leave out the alerts from before now.")] = False,
    follow: Annotated[bool, typer.Option(help="Wait for more alerts until Ctrl-C.")] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print each event whole, as a line of JSON.")] = False,
    prefix: Prefix = None,
    config: Config = None,
) -> None:
    """Print alerts as they fire and resolve."""
    from stream.settings import load_settings
    from tocsin.following import print_events

    print_events(load_settings(config, bootstrap=bootstrap, prefix=prefix), "alerts", new, follow, as_json)
