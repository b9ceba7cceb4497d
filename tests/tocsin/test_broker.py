import socket
import subprocess
import sys

import psutil
import pytest

from detectors.errors import TocsinError
from tests.support.deployment import is_gone, wait_for
from tocsin.broker import Broker


@pytest.mark.kafka
def test_it_listens_on_loopback_only_guards_its_folder_and_dies_with_its_command(tmp_path):
    command = [sys.executable, "-m", "tocsin", "broker", "--port", "0", "--dir", tmp_path / "a folder"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert "ready on 127.0.0.1:" in process.stdout.readline()
            children = psutil.Process(process.pid).children(recursive=True)
            listening = [c.laddr.ip for child in children for c in child.net_connections() if c.status == "LISTEN"]
            assert listening
            assert all(address.endswith("127.0.0.1") for address in listening)
            with pytest.raises(TocsinError, match="another broker is using"):
                Broker(0, tmp_path / "a folder").start()
        finally:
            process.kill()
    wait_for(lambda: all(map(is_gone, children)), "the JVM to stop")


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(TocsinError, match=r"in use.*--port"):
        Broker(taken.getsockname()[1], tmp_path).start()


@pytest.mark.parametrize("version", [None, "11.0.2", "1.8.0"])
def test_a_missing_or_old_java_gets_one_sentence(tmp_path, monkeypatch, version):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    if version:
        (tmp_path / "java").write_text(f"#!/bin/sh\necho 'openjdk version \"{version}\"' >&2\n")
        (tmp_path / "java").chmod(0o755)
    with pytest.raises(TocsinError, match="needs Java 17 or later: install"):
        Broker(0, tmp_path).start()
