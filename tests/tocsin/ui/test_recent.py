import numpy as np
import pytest

from stream.encode import Encoder
from stream.engine import alerts
from stream.events import Alert
from stream.ledger import Ledger, Position, series_id
from stream.rules import Policy
from stream.samples import series_key
from tests.support.scoring import MINUTE_MS, START_MS
from tocsin.ui.cells import CELL
from tocsin.ui.listing import Listing
from tocsin.ui.recent import AROUND_ALERT_SAMPLES, Recent, Ring, decode_scores


def events(names, rows, **labels):
    channel = {"value": None, "expected": 1, "lower": 0, "upper": 2}
    event = {"labels": labels, "score": 0, "model": "m", "warming_up": False}
    return [
        Encoder()._encode(
            {
                "name": name,
                "timestamp": START_MS + row * MINUTE_MS,
                "channels": {"v": channel | {"value": row}},
                **event,
            }
        )
        for row in rows
        for name in names
    ]


def identity(name, **labels):
    return series_id(series_key(name, labels))


def entries(*events):
    return [entry for event in events for entry in Ledger(Alert).add(event, Position(0, 0, 0))]


@pytest.mark.parametrize("format", ["json", "msgpack"])
def test_it_decodes_what_the_encoder_writes_and_passes_over_the_rest(format):
    [scores] = decode_scores(events("ab", range(3), host="é"))
    scores.value[1] = np.nan
    messages = Encoder(format).scores(scores)
    [again] = decode_scores([None, b"{", *messages, b"\xc1", b'{"name": "a"}', b"[" * 100_000])
    np.testing.assert_equal(again._asdict(), scores._asdict())
    assert again.time_ms.tolist() == [START_MS + row * MINUTE_MS for row in (0, 0, 1, 1, 2, 2)]


def test_a_ring_holds_the_latest_and_hands_back_each_of_the_others_once():
    ring, cells, gone = Ring(7), np.zeros(40, CELL), []
    cells["value"] = np.arange(40)
    for part in np.split(cells, [3, 3, 9, 30, 36]):
        gone += ring.add(part)["value"].tolist()
    assert (gone, sorted(ring.of(0)["value"])) == (list(range(33)), list(range(33, 40)))


def test_the_samples_around_an_alert_outlive_the_others():
    recent, started_ms = Recent(Listing(9), 2000), START_MS + 500 * MINUTE_MS
    recent.note_alert(*entries(alerts.fire("a", {}, "anomaly", started_ms, Policy(), fired_at=started_ms, summary="")))
    for start in range(0, 3000, 100):
        recent.add(*decode_scores(events("ab", range(start, start + 100))))
    around, latest = range(500 - AROUND_ALERT_SAMPLES, 501 + AROUND_ALERT_SAMPLES), range(2000, 3000)
    assert sorted(recent.of(identity("a"))["v"]["value"]) == [*around, *latest]
    assert sorted(recent.of(identity("b"))["v"]["value"]) == [*latest]


def test_the_listing_forgets_the_quietest():
    listing = Listing(3)
    for names, host in ((["Pump", "fan"], "a"), (["Pump"], "b"), (["Pump"], "a"), (["oven"], "b")):
        listing.note(*decode_scores(events(names, range(2), host=host)))
    assert [known.text for known in listing.series.values()] == [" pump host=b ", " pump host=a ", " oven host=b "]


def test_a_pause_is_not_taken_for_the_pace_of_a_series():
    listing = Listing(9)
    for rows in ([0, 1, 2, 500, 501, 502], [900], [901]):
        listing.note(*decode_scores(events("ab", rows)))
        assert MINUTE_MS <= listing.step_ms(identity("b")) <= 1.5 * MINUTE_MS
