from stream import ledger
from stream.events import Alert
from stream.ledger import Ledger, Position
from tests.support.alerting import ended, fired


def changes(book, *events, published_ms=0):
    entries = [
        entry for offset, event in enumerate(events) for entry in book.add(event, Position(0, offset, published_ms))
    ]
    return [(entry.event.id, entry.event.state) for entry in entries]


def test_events_that_a_crash_repeats_change_nothing():
    book, first, second = Ledger(Alert), fired("a", 9), fired("a")
    said = changes(book, first, first, ended(first), second, first, ended(first), second)
    assert said == [(first.id, "firing"), (first.id, "resolved"), (second.id, "firing")]
    assert [entry.event for entry in book.firing.values()] == [second]


def test_a_series_has_several_alerts_open_and_each_ends_by_itself():
    book, first, silence, second = Ledger(Alert), fired("a", 9), fired("a", 5, kind="no_data"), fired("a", 1)
    assert changes(book, first, silence, second) == [(alert.id, "firing") for alert in (first, silence, second)]
    assert changes(book, ended(first)) == [(first.id, "resolved")]
    assert [(entry.event, entry.overlaps) for entry in book.firing.values()] == [(silence, False), (second, True)]
    changes(book, ended(second), third := fired("a"))
    assert not book.firing[third.id].overlaps


def test_an_older_alert_that_is_read_late_ends_no_newer_one():
    book, old, new = Ledger(Alert), fired("a", 9), fired("a")
    changes(book, new, published_ms=2)
    assert changes(book, old, ended(old), published_ms=1) == [(old.id, "firing"), (old.id, "resolved")]
    assert [entry.event for entry in book.firing.values()] == [new]


def test_it_forgets_old_endings_and_no_firing_alert(monkeypatch):
    monkeypatch.setattr(ledger, "REMEMBERED_ENDINGS", 3)
    book, lasting = Ledger(Alert), fired("lasting")
    changes(book, lasting, *(ended(fired(f"s{number}")) for number in range(9)))
    assert [entry.event.name for entry in book] == ["lasting", "s6", "s7", "s8"]
