import tomllib
from pathlib import Path

from typer.testing import CliRunner

from tocsin.cli import app


def test_it_prints_its_version():
    version = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]["version"]
    assert CliRunner().invoke(app, ["--version"]).output == f"tocsin {version}\n"
