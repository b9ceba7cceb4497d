"""`tocsin rules`: see and change the rules of a running deployment."""

import tomllib
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from tocsin.commands.actions import connect
from tocsin.commands.console import note, printable
from tocsin.commands.options import Bootstrap, By, Config, Labels, Prefix, Series, Why

app = typer.Typer(help="See and change the rules of a running deployment.", no_args_is_help=True)
EXPLAINED = 5


@app.command()
def apply(
    file: Annotated[Path | None, typer.Argument(help="With [[rule]] tables. Default: the settings' file.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what would change.")] = False,
    by: By = None,
    why: Why = "",
    bootstrap: Bootstrap = None,
    prefix: Prefix = None,
    config: Config = None,
) -> None:
    """Put a file's rules in force, in place of those that are."""
    from detectors.registry import check_installed
    from stream.control.questions import Preview
    from stream.settings import config_path, load_settings, plain_rule
    from tocsin.control.wording import difference, nearest, rule_line

    file = file or config_path(config)
    written, keys = load_settings(file).rule_document(), tomllib.loads(file.read_text("utf-8-sig")).keys()
    with connect(config, bootstrap, prefix, by, why) as remote:
        old = remote.journal.settings(remote.settings).rule_document()
        new = old | {key: value for key, value in written.items() if key in keys or key == "rule"}
        wanted = remote.settings.with_rules(new).rules()
        for detector in wanted.groups().values():
            check_installed(detector)
        if new == old:
            print("These rules are in force already.")
            return
        replies = remote.ask(Preview(new))
        print(*map(printable, difference(old, new)), "", sep="\n")
        for key, count in sum((Counter(reply.counts) for reply in replies), Counter[str]()).items():
            print(f"`{key}` changes for {count:,} series.")
        matched, names = (
            {index for one in replies for index in one.matched_rules},
            {n for one in replies for n in one.names},
        )
        for index, rule in enumerate(wanted.rules):
            # What is ignored already has no series to match.
            is_new = (plain := plain_rule(rule)) not in old["rule"] and not rule.pack
            if is_new and index not in matched:
                hint = "" if any(map(rule.matches_name, names)) else f"; {nearest(str(rule.name), names)}"
                print(printable(f"No series so far matches the rule {rule_line(plain)}{hint}."))
        expected = sum(reply.series for reply in replies)
        if dry_run:
            print(f"That would change {expected:,} series. Nothing was applied.")
        else:
            # A lane that starts anew for these rules has them already, and so counts no change.
            print(f"Applied. It changed {max(remote.set_rules(new).touched, expected):,} series.")


@app.command()
def show(bootstrap: Bootstrap = None, prefix: Prefix = None, config: Config = None) -> None:
    """Print the rules in force, as a file that `apply` takes."""
    from tocsin.control.wording import action_line, as_toml

    with connect(config, bootstrap, prefix) as remote:
        journal = remote.journal
        origin = [f"# {action_line(journal.rules)}"] if journal.rules else []
        print(*map(printable, origin + as_toml(journal.settings(remote.settings).rule_document())), sep="\n")


@app.command()
def explain(
    series: Series, label: Labels = None, bootstrap: Bootstrap = None, prefix: Prefix = None, config: Config = None
) -> None:
    """Show which rules apply to a series, and why it is or is not alerting now."""
    from stream.control.questions import Explain
    from stream.samples import describe, parse_key
    from stream.settings import plain_rule
    from tocsin.control.wording import parse_series, rule_line

    chosen = parse_series(series, label)
    with connect(config, bootstrap, prefix) as remote:
        rules = remote.journal.settings(remote.settings).rules()

        def show_one(name: str, labels: dict[str, str], sentences: list[str]) -> None:
            own = [f"Rule: {rule_line(plain_rule(rule))}" for rule in rules.rules if rule.matches(name, labels)]
            if rules.policy(name, labels).page == "never":
                sentences = [*sentences, "It opens no incident, since its `page` is never."]
            print(printable(describe(name, labels)))
            print(*(f"  {printable(line)}" for line in (own or ["No rule applies."]) + sentences), sep="\n")

        policy = rules.policy(chosen.name, chosen.labels)
        is_removed = policy.ignore or policy.join not in (None, chosen.name)
        replies = remote.ask(Explain(chosen)) if is_removed else remote.matched(Explain(chosen))
    found = sorted((one for reply in replies for one in reply.explanations), key=lambda one: one.key)[:EXPLAINED]
    if not found:
        fate = "It is ignored, so it is not scored." if policy.ignore else f"It is scored as a part of {policy.join}."
        show_one(chosen.name, chosen.labels, [fate])
    for one in found:
        show_one((named := parse_key(one.key)).name, named.labels, one.sentences)
    if more := sum(reply.series for reply in replies) - len(found):
        note(f"{more:,} more series match.")
