"""What a real Prometheus scraped from a real node_exporter; see benchmarks/node_exporter.py."""

import gzip
import json
from pathlib import Path

import pytest

from stream.files.reader import read
from stream.replay import replay
from stream.settings import Settings

recordings = pytest.mark.parametrize("name", ["first", "second"])


def pages(name, *packs):
    """Each with the phase that it came in, and how many ms into that."""
    path = Path(__file__).parents[1] / f"fixtures/hosts/{name}.json.gz"
    phases = json.loads(gzip.decompress(path.read_bytes()))["phases"]
    outputs = replay(read([path]), Settings(packs=list(packs)), incidents=True)
    fired = [event for output in outputs for event in output.incidents if event.state == "firing"]
    during = [next(phase for phase, (_, end_ms) in phases.items() if page.fired_at < end_ms) for page in fired]
    return [(phase, page.fired_at - phases[phase][0], page) for phase, page in zip(during, fired, strict=True)]


@recordings
def test_with_the_pack_each_fault_is_one_page_and_there_is_no_other(name):
    phases, delays_ms, (burn, fill, stop) = zip(*pages(name, "node_exporter"), strict=True)
    assert phases == ("burn", "fill", "stopped")
    assert "cpu" in burn.series[0].name
    assert fill.series[0].labels["mountpoint"] == "/stand-in"
    assert (stop.series[0].name, stop.severity) == ("up", "critical")
    assert delays_ms[-1] < 120_000


@recordings
def test_without_the_pack_few_pages_are_unwanted_and_they_hide_no_fault(name):
    phases = [phase for phase, _, _ in pages(name)]
    assert {"burn", "stopped"} <= set(phases)
    assert len(phases) - len({"burn", "fill", "stopped"} & set(phases)) <= 3
