"""A single-node Apache Kafka on loopback, from the jars that Apache publishes on Maven Central."""

import fcntl
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from base64 import urlsafe_b64encode
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, Self

from detectors.errors import TocsinError

KAFKA_VERSION = "4.3.1"
JAVA_VERSION = 17
ARTIFACTS = (f"org.apache.kafka:kafka_2.13:jar:{KAFKA_VERSION}:compile", "org.slf4j:slf4j-simple:jar:1.7.36:compile")
START_LIMIT_S = 180
STOP_LIMIT_S = 30
# A small heap, and only the quick compiler: this broker shares a laptop with what it serves.
JVM_FLAGS = ("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.showDateTime=true")
# Becomes the JVM, and leaves a shell that stops it when our end of its standard input closes, however we die.
LIFELINE = 'exec 3<&0; (read _ <&3; kill 0) & exec "$@"'


def free_port() -> int:
    """Below those of outgoing connections, one of which could take it before it is listened on."""
    for _ in range(100):
        with suppress(OSError), socket.create_server(("127.0.0.1", 20_000 + secrets.randbelow(12_000))) as probe:
            return probe.getsockname()[1]
    raise TocsinError("cannot find a free port on 127.0.0.1")


def find_java() -> str:
    java = shutil.which("java", path=Path(os.environ.get("JAVA_HOME", "/nowhere"), "bin")) or shutil.which("java")
    said = subprocess.run([java, "-version"], capture_output=True, text=True).stderr if java else ""
    version = re.search(r'version "(\d+)', said)
    if not java or not version or int(version[1]) < JAVA_VERSION:
        raise TocsinError(
            f"the local Kafka broker needs Java {JAVA_VERSION} or later: install it with "
            "`sudo apt install default-jre-headless` or `brew install --cask temurin`."
        )
    return java


def kafka_jars() -> Path:
    return maven_jars(f"kafka-{KAFKA_VERSION}", ARTIFACTS, f"Apache Kafka {KAFKA_VERSION}")


def maven_jars(folder: str, artifacts: Sequence[str], title: str) -> Path:
    """Artifacts and all that they need. The folder appears whole or not at all, so an interruption does no harm."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tocsin"
    jars = cache / folder
    if jars.exists():
        return jars
    from jgo.maven import MavenContext

    print(f"Downloading {title} (once) into {jars}", file=sys.stderr)
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=cache) as scratch, ThreadPoolExecutor(8) as threads:
            maven = MavenContext(repo_cache=Path(scratch, "repository"), timeout=60)
            named, needed = maven.resolver.resolve([maven.create_dependency(artifact) for artifact in artifacts])
            used = [dependency for dependency in (*named, *needed) if dependency.scope in ("compile", "runtime")]
            gathered = Path(scratch, "jars")
            gathered.mkdir()
            for jar in threads.map(lambda dependency: dependency.artifact.resolve(), used):
                jar.rename(gathered / jar.name)
            if not jars.exists():
                gathered.rename(jars)
    except (OSError, RuntimeError, ValueError) as error:
        raise TocsinError(f"cannot download {title} from Maven Central: {error}") from None
    return jars


class Quorum(NamedTuple):
    """A broker's place in its cluster. Nodes are numbered from 1."""

    cluster_id: str
    controller_ports: Sequence[int]
    node: int = 1

    @classmethod
    def of(cls, nodes: int) -> Self:
        cluster_id = "A" + urlsafe_b64encode(uuid.uuid4().bytes).decode()[1:22]  # must not look like a flag
        return cls(cluster_id, [free_port() for _ in range(nodes)])


class Broker:
    """Keeps its data in `folder`, so it can be stopped and started again. Port 0 picks a free one.

    `properties` add to Kafka's configuration or replace parts of it; `format_flags` go to its storage tool.
    """

    def __init__(
        self,
        port: int,
        folder: Path,
        properties: Mapping[str, object] = {},
        format_flags: Sequence[str] = (),
        quorum: Quorum | None = None,
    ) -> None:
        self.port, self.folder = port or free_port(), folder.resolve()
        self.bootstrap = f"127.0.0.1:{self.port}"
        self.log_file = self.folder / "kafka.log"
        self._properties, self._format_flags, self._quorum = properties, format_flags, quorum
        self._running = ExitStack()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        with ExitStack() as running:
            java = [find_java(), *JVM_FLAGS, "-cp", str(kafka_jars() / "*")]
            self._claim(running)
            quorum = self._quorum or Quorum.of(1)
            config = self._configure(quorum)
            self.log_file.write_text("")
            if not (self.folder / "data" / "meta.properties").exists():
                tool = ["kafka.tools.StorageTool", "format", "-t", quorum.cluster_id, "-c", config, *self._format_flags]
                with ExitStack() as formatting:
                    if self._spawn([*java, *tool], formatting).wait():
                        raise self._failure("could not format its folder")
            self.process = self._spawn([*java, "kafka.Kafka", config], running)
            deadline = time.monotonic() + START_LIMIT_S
            while b"Kafka Server started" not in self.log_file.read_bytes():
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise self._failure("did not start")
                time.sleep(0.1)
            self._running = running.pop_all()

    def stop(self) -> None:
        self._running.close()

    def wait(self) -> None:
        """Block for as long as the broker runs."""
        self.process.wait()
        raise self._failure("stopped")

    def _claim(self, running: ExitStack) -> None:
        try:
            socket.create_server(("127.0.0.1", self.port)).close()
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise TocsinError(f"cannot listen on {self.bootstrap} ({cause}); choose another with --port") from None
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock = running.enter_context((self.folder / "lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TocsinError(f"another broker is using {self.folder}") from None
        except OSError as error:
            raise TocsinError(f"cannot keep the broker's data in {self.folder}: {error.strerror}") from None

    def _configure(self, quorum: Quorum) -> str:
        controllers = {node: f"127.0.0.1:{port}" for node, port in enumerate(quorum.controller_ports, 1)}
        properties = {
            "process.roles": "broker,controller",
            "node.id": quorum.node,
            "controller.quorum.voters": ",".join(f"{node}@{address}" for node, address in controllers.items()),
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "PLAINTEXT",
            "listeners": f"PLAINTEXT://{self.bootstrap},CONTROLLER://{controllers[quorum.node]}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL",
            "log.dirs": "data",
            "num.partitions": 4,
            "num.network.threads": 2,
            "num.io.threads": 2,
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "log.cleaner.dedupe.buffer.size": 16 << 20,
        }
        for key, value in self._properties.items():
            properties[key] = f"{properties[key]},{value}" if key == "listeners" else value
        config = self.folder / "server.properties"
        config.write_text("".join(f"{key}={value}\n" for key, value in properties.items()))
        return str(config)

    def _spawn(self, command: list[str], running: ExitStack) -> subprocess.Popen[bytes]:
        # In a session of its own, so that Ctrl-C reaches its clients first.
        with self.log_file.open("ab") as log:
            process = subprocess.Popen(
                ["/bin/sh", "-c", LIFELINE, "sh", *command],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                start_new_session=True,
            )
        running.callback(_stop, process)
        return process

    def _failure(self, what: str) -> TocsinError:
        lines = self.log_file.read_text(errors="replace").splitlines()
        causes = [line for line in lines if "Exception" in line and not line.startswith("\t")]
        return TocsinError(f"Kafka {what}{': ' + causes[-1] if causes else ''} (see {self.log_file})")


def _stop(process: subprocess.Popen[bytes]) -> None:
    try:
        process.communicate(timeout=STOP_LIMIT_S)  # closes the lifeline
    except subprocess.TimeoutExpired:
        pass
    finally:
        process.kill()
        process.wait()
