from dataclasses import fields

import typer
from typer.testing import CliRunner

from stream.files.options import FileOptions
from tocsin.commands.file_options import with_file_options


def test_flags_become_file_options():
    app, seen = typer.Typer(), []

    @app.command()
    @with_file_options
    def command(file: str, file_options: FileOptions, speed: int = 1):
        seen.append((file, file_options, speed))

    CliRunner().invoke(app, ["a.csv"])
    CliRunner().invoke(app, ["a.csv", "--labels", "x", "--labels", "y", "--no-header", "--skip-bad", "--speed", "2"])
    assert seen == [
        ("a.csv", FileOptions(), 1),
        ("a.csv", FileOptions(labels=("x", "y"), header=False, skip_bad=True), 2),
    ]
    flags = {flag for parameter in typer.main.get_command(app).params for flag in parameter.opts}
    assert flags >= {"--" + field.name.replace("_", "-") for field in fields(FileOptions)}
