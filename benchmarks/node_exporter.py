"""A real Prometheus scrapes a real node_exporter through three faults, and writes to a running tocsin with the pack.

python -m benchmarks.node_exporter record FILE.json.gz [--quiet MINUTES] ...   an hour, on a quiet machine
python -m benchmarks.node_exporter judge FILE.json.gz

A recording is Prometheus's own answer to a query, so `tocsin replay` reads it too, with the incidents of the live run
beside it. Those are judged, and so are those of a replay with and without the pack. The file system that fills is a
gauge that node_exporter reads from a text file, so nothing need be mounted.
"""

import argparse
import gzip
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.parse
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import msgspec

from stream.events import Incident
from stream.files.reader import read
from stream.replay import replay
from stream.settings import Settings
from tests.support.deployment import Deployment, wait_for
from tests.support.programs import get, get_json, running
from tests.tocsin.receiving.senders import receiver
from tocsin.broker import Broker

SCRAPE_S = 10
# The exporter stops while the file system's incident is still open, which must not hide it.
MINUTES = {"warm-up": 5, "quiet": 30, "burn": 4, "after-burn": 7, "fill": 6, "after-fill": 3, "stopped": 2.5}
DISK_BYTES, DISK_FREE, DISK_LABELS = 2**30, 0.8, 'device="stand-in",fstype="ext4",mountpoint="/stand-in"'
MOST_WHILE_QUIET, MOST_UNWANTED_WITHOUT_PACK, STOP_NOTICED_MS = 1, 3, 120_000
# The load average lags, and so does what it raises.
AFTERMATH = {"burn": "after-burn", "fill": "after-fill", "stopped": "stopped"}


def _free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


@contextmanager
def _server(program: str, address: str, *flags: str) -> Iterator[subprocess.Popen]:
    path = shutil.which(program) or sys.exit(f"{program} is not installed; Debian has a package of that name")
    with running(subprocess.Popen([path, f"--web.listen-address={address}", "--log.level=error", *flags])) as process:
        wait_for(lambda: get(f"http://{address}/metrics")[0] == 200, program)
        yield process


def _set_disk(folder: Path, free_share: float) -> None:
    help_line = "# HELP node_filesystem_avail_bytes Filesystem space available to non-root users in bytes."
    lines = [help_line, "# TYPE node_filesystem_avail_bytes gauge"]
    lines.append(f"node_filesystem_avail_bytes{{{DISK_LABELS}}} {round(free_share * DISK_BYTES)}\n")
    (folder / "disk.new").write_text("\n".join(lines))
    (folder / "disk.new").replace(folder / "disk.prom")


def _play(phase: str, seconds: float, folder: Path, exporter: subprocess.Popen) -> None:
    began = time.monotonic()
    with ExitStack() as burners:
        if phase == "stopped":
            exporter.terminate()
        for _ in range(2 * os.process_cpu_count() if phase == "burn" else 0):
            burners.enter_context(running(subprocess.Popen([sys.executable, "-c", "while True: pass"])))
        while (passed := time.monotonic() - began) < seconds:
            if phase == "fill":
                _set_disk(folder, DISK_FREE * (1 - passed / seconds))
            time.sleep(1)
    _set_disk(folder, DISK_FREE)


def record(path: Path, minutes: dict[str, float]) -> None:
    with tempfile.TemporaryDirectory() as name, ExitStack() as servers:
        folder, target = Path(name), _free_address()
        broker = servers.enter_context(Broker(0, folder / "kafka"))
        deployment = servers.enter_context(Deployment(broker.bootstrap, folder / "tocsin", 'packs = ["node_exporter"]'))
        writing = {"url": f"{servers.enter_context(receiver(deployment)).url}/api/v1/write"}
        deployment.start()
        _set_disk(folder, DISK_FREE)
        exporter = servers.enter_context(
            _server(
                "prometheus-node-exporter", target, f"--collector.textfile.directory={folder}", "--no-collector.systemd"
            )
        )
        job = {"job_name": "node", "scrape_interval": f"{SCRAPE_S}s", "static_configs": [{"targets": [target]}]}
        (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job], "remote_write": [writing]}))
        address, flags = (
            _free_address(),
            (f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"),
        )
        servers.enter_context(_server("prometheus", address, *flags))
        phases, began = {}, time.time()
        for phase, length in minutes.items():
            print(f"{time.strftime('%X')} {phase}, for {length:g} minutes; load {os.getloadavg()[0]:.1f}", flush=True)
            start_ms = round(time.time() * 1000)
            _play(phase, 60 * length, folder, exporter)
            phases[phase] = start_ms, round(time.time() * 1000)
        query = urllib.parse.urlencode({"query": f'{{job="node"}}[{time.time() - began + 60:.0f}s]'})
        answer = get_json(f"http://{address}/api/v1/query?{query}")
        live = {"incidents": deployment.events("incidents"), "rejected": len(deployment.events("rejected"))}
        live["series"] = len({json.dumps([one["name"], one["labels"]]) for one in deployment.events("scores")})
    path.write_bytes(gzip.compress(json.dumps(answer | {"target": target, "phases": phases, "live": live}).encode()))


def _pages(path: Path, packs: list[str]) -> tuple[list[Incident], int]:
    """With the number of series that were scored."""
    pages, keys = [], set()
    for output in replay(read([path]), Settings(packs=packs), incidents=True):
        pages += (incident for incident in output.incidents if incident.state == "firing")
        keys.update(*(part.key.tolist() for part in output.scores))
    return pages, len(keys)


def _is_wanted(fault: str, page: Incident, recording: dict[str, Any]) -> bool:
    lead, (start_ms, end_ms) = page.series[0], recording["phases"][fault]
    if fault == "burn":
        return any(word in lead.name for word in ("node_cpu", "node_load", "node_pressure_cpu"))
    if fault == "fill":
        return lead.labels.get("mountpoint") == "/stand-in" and page.fired_at < end_ms
    return lead.labels.get("instance") == recording["target"] and page.fired_at - start_ms <= STOP_NOTICED_MS


def judge(path: Path) -> bool:
    recording, passed = json.loads(gzip.decompress(path.read_bytes())), True
    phases = recording["phases"]
    live = recording["live"]
    live_pages = [event for event in msgspec.convert(live["incidents"], list[Incident]) if event.state == "firing"]
    for title, has_pack, (pages, series) in (
        (f"Live, with the pack and {live['rejected']} rejections", True, (live_pages, live["series"])),
        ("Replayed with the pack", True, _pages(path, ["node_exporter"])),
        ("Replayed without it", False, _pages(path, [])),
    ):
        print(f"\n{title}: {series} series")
        by_phase = {phase: [p for p in pages if start <= p.fired_at < end] for phase, (start, end) in phases.items()}
        for phase, own in by_phase.items():
            for page in own:
                print(f"  {phase:<10} +{(page.fired_at - phases[phase][0]) / 1000:4.0f} s  {page.summary}")
        of_faults = {
            fault: [page for phase in dict.fromkeys((fault, after)) for page in by_phase[phase]]
            for fault, after in AFTERMATH.items()
        }
        caught = {fault: any(_is_wanted(fault, page, recording) for page in own) for fault, own in of_faults.items()}
        if has_pack:
            checks = {f"at most {MOST_WHILE_QUIET} incident while quiet": len(by_phase["quiet"]) <= MOST_WHILE_QUIET}
            checks |= {
                f"{fault}: one incident, the right one": caught[fault] and len(of_faults[fault]) == 1
                for fault in caught
            }
        else:
            unwanted = len(pages) - sum(caught.values())
            checks = {
                f"{unwanted} unwanted, of at most {MOST_UNWANTED_WITHOUT_PACK}": unwanted <= MOST_UNWANTED_WITHOUT_PACK
            }
            print(f"  caught: {', '.join(fault for fault in caught if caught[fault]) or 'none'}")
        for check, holds in checks.items():
            print(f"  {'ok  ' if holds else 'FAIL'} {check}")
        passed &= all(checks.values())
    return passed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["record", "judge"])
    parser.add_argument("file", type=Path)
    for phase, default in MINUTES.items():
        parser.add_argument(f"--{phase}", dest=phase, type=float, default=default, metavar="MINUTES")
    given = parser.parse_args()
    if given.action == "record":
        record(given.file, {phase: getattr(given, phase) for phase in MINUTES})
    sys.exit(not judge(given.file))
