"""A real Prometheus on loopback, with a past of the test's making."""

import json
import subprocess
from contextlib import contextmanager
from urllib.parse import urlencode

from tests.support.deployment import wait_for
from tests.support.programs import get, program, running
from tocsin.broker import free_port


class Prometheus:
    """`history` maps a series, as Prometheus spells it, to pairs of milliseconds and values."""

    def __init__(self, folder, *flags, history=None, config=None, binary=None):
        self.folder, self.address = folder, f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.address}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "prometheus.yml").write_text(json.dumps(config or {}))
        if history:
            lines = (
                f"{series} {value} {ms / 1000 + 0.0004:.4f}\n" for series in history for ms, value in history[series]
            )
            (folder / "history.txt").write_text("".join(lines) + "# EOF\n")
            tool = ["tsdb", "create-blocks-from", "openmetrics", "--max-block-duration=500h", "history.txt", "data"]
            subprocess.run([program("promtool"), *tool], cwd=folder, check=True, capture_output=True)
        self._command = [
            binary or program("prometheus"),
            *["--config.file=prometheus.yml", "--storage.tsdb.path=data", "--log.level=error"],
            *[f"--web.listen-address={self.address}", "--storage.tsdb.retention.time=100y", *flags],
        ]

    @contextmanager
    def running(self):
        with running(subprocess.Popen(self._command, cwd=self.folder)):
            wait_for(lambda: get(f"{self.url}/-/ready")[0] == 200, "Prometheus")
            yield self

    def ask(self, path, **parameters):
        status, body = get(f"{self.url}/api/v1/{path}?{urlencode(parameters)}")
        assert status == 200, body
        return json.loads(body)["data"]

    def query(self, expression):
        return self.ask("query", query=expression)["result"]
