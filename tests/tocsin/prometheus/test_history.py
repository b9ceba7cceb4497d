import json
import ssl
import time
from urllib.parse import parse_qs

import numpy as np
import pytest
import trustme
from typer.testing import CliRunner

from detectors.errors import TocsinError
from stream.replay import replay
from stream.samples import series_key
from stream.settings import load_settings
from tests.support.http import serving
from tests.support.prometheus import Prometheus
from tests.support.scoring import MINUTE_MS, START_MS, noise
from tocsin.broker import free_port
from tocsin.cli import app
from tocsin.prometheus import server
from tocsin.prometheus.history import read_history
from tocsin.prometheus.query import Query

ROWS = 600
END_MS = START_MS + ROWS * MINUTE_MS
# On the edges of pages, and a few milliseconds either side.
TIMES_MS = (
    START_MS + MINUTE_MS * np.arange(ROWS) + np.random.default_rng(0).integers(-1, 2, ROWS) * (np.arange(ROWS) > 0)
)
DEPTHS, REQUESTS = 300 + 10 * noise(ROWS), (6000 + 60 * noise(ROWS, 1)).round().cumsum()
DEPTHS[400:430], DEPTHS[7], REQUESTS[200:] = 0, np.nan, REQUESTS[200:] - REQUESTS[199]
SERIES = [
    ("depth", {"host": 'mq "1"'}, DEPTHS),
    ("depth", {"host": "mq-2", "site": "own"}, 300 + 10 * noise(ROWS, 2)),
    ("requests_total", {"host": "mq-2"}, REQUESTS),
]
EVERYTHING = '{host=~".+"}'


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """It refuses a query of over 200 samples."""
    history = {
        name + "{" + ",".join(f"{label}={json.dumps(text)}" for label, text in labels.items()) + "}": zip(
            TIMES_MS, values, strict=True
        )
        for name, labels, values in [*SERIES, ("tocsin:score", {"host": "mq-2"}, DEPTHS)]
    }
    history |= {f'crowd{{member="{member}"}}': [(START_MS, 1)] for member in range(300)}
    config = {"global": {"external_labels": {"site": "no", "zone": "a: 'b'"}}}
    with Prometheus(
        tmp_path_factory.mktemp("past"), "--query.max-samples=200", history=history, config=config
    ).running() as own:
        yield own


def read(url, *selectors, start_ms=START_MS, end_ms=END_MS, settings={}, **more):  # noqa: B006
    notes, done = [], []
    query = Query(url, selectors or (EVERYTHING,), start_ms, end_ms, **more)
    chunks = list(read_history(query, load_settings(**settings), notes.append, done.append))
    assert done == sorted(done)
    assert done[-1] == 1
    return chunks, "\n".join(notes)


def cells(chunks):
    rows = (zip(chunk.time_ms, chunk.series, chunk.value, strict=True) for chunk in chunks)
    return [(ms, chunk.keys[at], str(value)) for chunk, own in zip(chunks, rows, strict=True) for ms, at, value in own]


def test_every_sample_comes_once_and_in_order_within_the_servers_limit(prometheus):
    chunks, notes = read(prometheus.url, EVERYTHING, "depth")
    external = {"site": "no", "zone": "a: 'b'"}
    expected = [
        (ms, series_key(name, external | labels), str(value))
        for name, labels, values in SERIES
        for ms, value in zip(TIMES_MS, values, strict=True)
    ]
    assert sorted(cells(chunks)) == sorted(expected)
    assert (np.diff(np.concatenate([chunk.time_ms for chunk in chunks])) >= 0).all()
    assert "adding its external labels, as remote write does: site, zone" in notes
    assert "passed over 1 series: tocsin exported them" in notes


def test_replay_finds_what_it_finds_in_a_file_of_the_same_samples(prometheus, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    samples = (
        {"name": name, "labels": labels, "timestamp": int(ms), "value": None if np.isnan(value) else value}
        for name, labels, values in SERIES
        for ms, value in zip(TIMES_MS, values, strict=True)
    )
    (tmp_path / "same.jsonl").write_text("\n".join(map(json.dumps, samples)))
    asked = ["--prometheus", prometheus.url, "--match", EVERYTHING, "--external-label", "none"]
    for name, source in (
        ("file", ["same.jsonl"]),
        ("past", [*asked, "--since", "2026-01-03", "--until", "2026-01-06"]),
    ):
        done = CliRunner().invoke(app, ["replay", *source, f"--scores={name}.jsonl", f"--incidents={name}.csv"])
        assert "Scored 1,800 samples" in done.output, done.exception
        assert "Incidents: 1." in done.output
    assert "has these series only from 2026-01-05T00:00:00Z on" in done.output
    assert (tmp_path / "past.csv").read_text() == (tmp_path / "file.csv").read_text()
    past, file = (
        sorted(
            (one["name"], str(one["labels"]), one["timestamp"], one["channels"]["value"]["value"] or 0, one["score"])
            for one in map(json.loads, (tmp_path / name).read_text().splitlines())
        )
        for name in ("past.jsonl", "file.jsonl")
    )
    assert [one[:4] for one in past] == [one[:4] for one in file]
    np.testing.assert_allclose([one[4] for one in past], [one[4] for one in file], atol=1e-4)
    assert past[-1][3] == pytest.approx(100, rel=0.1)


@pytest.mark.parametrize(
    ("path", "selector", "cause"),
    [
        ("", "absent", "has no samples of absent from 2026-01-05T00:00:00Z to"),
        ("", "rate(limit_total[5m])", "--match takes a selector .* parse error"),
        ("", "depth + 1", "--match takes a selector"),
        ("", "crowd", "refuses even one second of these series .*too many samples"),
        ("/graph", "depth", "answered 404.* the URL that /api/v1/query follows"),
    ],
)
def test_a_mistake_is_named(prometheus, path, selector, cause):
    with pytest.raises(TocsinError, match=cause):
        read(prometheus.url + path, selector)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "give a FILE, or --prometheus"),
        (["--since", "1d"], "go with --prometheus"),
        (["--prometheus", "x"], "needs --match"),
        (["--prometheus", "x", "--match", "up", "a.csv"], "goes with neither files"),
        (["--prometheus", "x", "--match", "up"], "--prometheus must be an http"),
        (["--prometheus", "x", "--match", "up", "--since", "14"], "--since takes a duration"),
        (["--prometheus", "x", "--match", "up", "--since", "1d", "--until", "2d"], "before --until"),
    ],
)
def test_flags_that_do_not_go_together_are_named(words, cause):
    done = CliRunner().invoke(app, ["replay", *words], env={"COLUMNS": "200"})
    assert done.exit_code
    assert cause in done.output + str(done.exception)


def one_sample(request):
    if request.path != "/prefix/api/v1/query":
        return 404, ""
    result = [
        {"metric": {"__name__": "up"}, "values": [[float(parse_qs(request.body.decode())["time"][0]) - 1, "+Inf"]]}
    ]
    return 200, {"data": {"resultType": "matrix", "result": result}, "warnings": ["a store is missing"]}


@pytest.fixture
def pauses(monkeypatch):
    monkeypatch.setattr(time, "sleep", (pauses := []).append)
    return pauses


def test_it_tries_again_and_then_gives_up(pauses):
    faults = [(503, "restarting"), (429, "", {"Retry-After": "20"}), (200, "{", {"Content-Length": 9})]
    with serving(lambda request: faults.pop(0) if request.body and faults else one_sample(request)) as flaky:
        chunks, notes = read(f"{flaky.url}/prefix/", end_ms=START_MS + MINUTE_MS)
        assert (cells(chunks), pauses) == ([(START_MS + 59_000, series_key("up", {}), "inf")], [0.5, 20, 2])
        assert "warns: a store is missing" in notes
        faults += [(502, "")] * 8
        with pytest.raises(TocsinError, match="it answered 502"):
            read(f"{flaky.url}/prefix")
    with pytest.raises(TocsinError, match="Connection refused"):
        read(f"http://127.0.0.1:{free_port()}")


def test_an_answer_that_is_too_long_is_asked_for_in_halves(prometheus, monkeypatch):
    whole = cells(read(prometheus.url, "requests_total", external_labels={})[0])
    monkeypatch.setattr(server, "MOST_ANSWER_BYTES", 1000)
    assert cells(read(prometheus.url, "requests_total", external_labels={})[0]) == whole


@pytest.mark.parametrize(
    ("login", "settings", "header"),
    [
        ("ada:hush%40@", {}, "Basic YWRhOmh1c2hA"),
        ("ada@", {"prometheus_password": "hush@"}, "Basic YWRhOmh1c2hA"),
        ("", {"prometheus_token": "hush\n"}, "Bearer hush"),
    ],
)
def test_credentials_are_sent_over_tls_and_never_shown(tmp_path, login, settings, header):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    trusting = settings | {"prometheus_ca_file": tmp_path / "ca.pem"}

    def guarded(request):
        is_known = (request.headers["Authorization"], request.headers["X-Scope-OrgID"]) == (header, "a")
        return one_sample(request) if is_known else (401, "")

    with serving(guarded, tls) as own:
        url = own.url.replace("//", f"//{login}") + "/prefix"
        assert read(url, settings=trusting | {"prometheus_headers": {"X-Scope-OrgID": "a"}})[0]
        for given, cause in ((settings, "is not trusted"), (trusting, "did not let tocsin in")):
            with pytest.raises(TocsinError, match=cause) as raised:
                read(url, settings=given)
            assert "hush" not in str(raised.value)


def test_a_redirect_takes_no_credentials_elsewhere():
    with serving(one_sample) as other, serving(lambda _: (302, "", {"Location": other.url})) as own:
        with pytest.raises(TocsinError, match="answered 302"):
            read(own.url, settings={"prometheus_token": "hush"})
        assert not other.requests


def test_a_native_histogram_is_a_rate_and_a_mean():
    def answer(request):
        histograms = [[START_MS / 1000 + step, {"count": str(4 * step), "sum": str(6 * step)}] for step in range(3)]
        result = [
            {"metric": {"__name__": "latency"}, "histograms": histograms},
            {"metric": {"__name__": "up"}, "values": [[START_MS / 1000, "1"]]},
        ]
        return (200, {"data": {"resultType": "matrix", "result": result}}) if request.body else (404, "")

    with serving(answer) as own:
        outputs = replay(read(own.url, end_ms=START_MS + MINUTE_MS)[0], load_settings())
        scored = [
            cell for output in outputs for part in output.scores for cell in zip(part.channel, part.value, strict=True)
        ]
    assert sorted(cell for cell in scored if np.isfinite(cell[1])) == [("mean", 1.5)] * 2 + [("rate", 4)] * 2 + [
        ("value", 1)
    ]
