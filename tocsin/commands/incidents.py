from typing import Annotated

import typer

from tocsin.commands.options import Bootstrap, Config, Prefix


def incidents(
    bootstrap: Bootstrap = None,
    new: Annotated[bool, typer.Option("--new", help="Leave out the incidents from before now.")] = False,
    follow: Annotated[bool, typer.Option(help="Wait for more incidents until Ctrl-C.")] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print each event whole, as a line of JSON.")] = False,
    prefix: Prefix = None,
    config: Config = None,
) -> None:
    """Print incidents, which are what pages, as they fire, grow and resolve."""
    from stream.settings import load_settings
    from tocsin.following import print_events

    print_events(load_settings(config, bootstrap=bootstrap, prefix=prefix), "incidents", new, follow, as_json)
