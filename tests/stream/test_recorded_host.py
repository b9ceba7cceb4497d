"""What a real Prometheus scraped from a real node_exporter; see benchmarks/node_exporter.py."""

import gzip
import json
from pathlib import Path

from stream.files.reader import read
from stream.replay import replay
from stream.settings import Settings

RECORDING = Path(__file__).parents[1] / "fixtures/node_exporter.json.gz"
PHASES = json.loads(gzip.decompress(RECORDING.read_bytes()))["phases"]


def pages(*packs):
    """Each with the phase that it came in."""
    outputs = replay(read([RECORDING]), Settings(packs=list(packs)), incidents=True)
    fired = [event for output in outputs for event in output.incidents if event.state == "firing"]
    return [(next(name for name, (_, end_ms) in PHASES.items() if page.fired_at < end_ms), page) for page in fired]


def test_with_the_pack_each_fault_is_one_page_and_there_is_no_other():
    phases, (burn, fill, stop) = zip(*pages("node_exporter"), strict=True)
    assert phases == ("burn", "fill", "stopped")
    assert "cpu" in burn.series[0].name
    assert fill.series[0].labels["mountpoint"] == "/stand-in"
    assert (stop.series[0].name, stop.severity) == ("up", "critical")
    assert stop.fired_at - PHASES["stopped"][0] < 120_000


def test_without_the_pack_few_pages_are_unwanted():
    phases = [phase for phase, _ in pages()]
    assert {"burn", "stopped"} <= set(phases)
    assert len(phases) - len({"burn", "fill", "stopped"} & set(phases)) <= 3
