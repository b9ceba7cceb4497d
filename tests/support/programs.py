"""Other people's programs that tests drive, and tocsin's own side processes. `.ci/tools` installs the former."""

import json
import os
import shutil
import subprocess
import urllib.error
import urllib.request
from contextlib import contextmanager

import pytest

from tests.support.deployment import LIMIT_S, wait_for


def missing(name):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} is not installed; .ci/tools installs it")


def program(name):
    return shutil.which(name) or missing(name)


@contextmanager
def running(process):
    try:
        yield process
    finally:
        process.kill()
        process.communicate(timeout=LIMIT_S)


@contextmanager
def service(deployment, *arguments, **variables):
    """A tocsin command that has said that it is ready. `.said()` is its output so far."""
    log_file = deployment.folder / f"{arguments[0]}.log"
    with log_file.open("w") as log:
        process = deployment.spawn(*arguments, variables=variables, stdout=log, stderr=log)
    process.said = log_file.read_text
    with running(process):
        try:
            wait_for(lambda: "ready" in process.said() or process.poll() is not None, f"tocsin {arguments[0]}")
            assert process.poll() is None
            yield process
        finally:
            print(process.said())


def get(url, **headers):
    """The status and the body; 0 while nothing listens."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, headers=headers), timeout=LIMIT_S) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()
    except OSError:
        return 0, "null"


def get_json(url):
    status, body = get(url)
    return json.loads(body) if status == 200 else None


@contextmanager
def alertmanager(port, folder, config):
    """Yields a function that lists its alerts that are firing."""
    command = [
        program("prometheus-alertmanager"),
        f"--config.file={config}",
        f"--storage.path={folder}",
        f"--web.listen-address=127.0.0.1:{port}",
        "--cluster.listen-address=",
        "--log.level=error",
    ]
    with running(subprocess.Popen(command)):
        wait_for(lambda: get(f"http://127.0.0.1:{port}/-/ready")[0] == 200, "Alertmanager")
        yield lambda: get_json(f"http://127.0.0.1:{port}/api/v2/alerts")
