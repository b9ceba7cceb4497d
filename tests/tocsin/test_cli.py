import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tocsin.cli import app


def test_it_prints_its_version():
    version = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]["version"]
    assert CliRunner().invoke(app, ["--version"]).output == f"tocsin {version}\n"


@pytest.mark.parametrize("arguments", ["train values.csv --out model", "run --detector tfcid"])
def test_without_torch_it_says_what_to_install(tmp_path, arguments):
    (tmp_path / "values.csv").write_text("time,value\n" + "".join(f"{1_800_000_000 + n},{n % 7}\n" for n in range(500)))
    program = "import sys; sys.modules['torch'] = None; from tocsin.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", program, *arguments.split()], cwd=tmp_path, capture_output=True)
    assert done.returncode == 1
    assert done.stderr.endswith(b"needs torch, which is not installed: run `make install`\n")
