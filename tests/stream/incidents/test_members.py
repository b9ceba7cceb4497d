import numpy as np

from stream.incidents import case
from tests.support.scoring import MINUTE_MS, START_MS, noise, score, series


def test_every_series_of_an_incident_is_named_once_in_messages_of_bounded_size(monkeypatch):
    monkeypatch.setattr(case, "MEMBERS_BYTES", 1000)
    rows = np.arange(400)
    fleet = [
        series(100 + noise(400, n) + 300 * (rows >= 300 + n % 2) * (n < 50), labels={"pod": str(n)}) for n in range(60)
    ]
    result = score(*fleet)
    messages = result.outputs[-1].members
    assert {one.incident for one in messages} == {result.pages[0].id}
    assert max(len(one.series) for one in messages) <= 25
    assert [one.first for one in messages] == np.cumsum([0] + [len(one.series) for one in messages[:-1]]).tolist()
    named = sorted((int(one.labels["pod"]), one.started_at) for message in messages for one in message.series)
    assert named == [(n, START_MS + (300 + n % 2) * MINUTE_MS) for n in range(50)]
