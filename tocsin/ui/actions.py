"""What people do from the page, and what has been done from anywhere."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Annotated, Literal

import msgspec

from stream.control.actions import Ack, Action, Feedback, Selector, Silence, Undo
from stream.control.journal import Journal
from stream.events import Suspect
from stream.kafka.wire import Fetched
from stream.settings import Settings
from tocsin.control.remote import Outcome, Remote
from tocsin.ui.views import Json

LONGEST_SILENCE_S = 30 * 86_400


class Request(msgspec.Struct, forbid_unknown_fields=True):
    action: Literal["ack", "silence", "fine", "real", "undo"]
    # The id of an incident, of an alert for feedback, of a series for a silence, or of the action to undo.
    subject: Annotated[str, msgspec.Meta(min_length=1, max_length=100)]
    by: Annotated[str, msgspec.Meta(max_length=100)] = ""
    why: Annotated[str, msgspec.Meta(max_length=1000)] = ""
    duration_s: Annotated[int, msgspec.Meta(gt=0, le=LONGEST_SILENCE_S)] = 3600


def perform(settings: Settings, request: Request, keys: Iterable[bytes]) -> Outcome:
    """It blocks until the action has taken effect. `keys` are those of the series to silence."""
    # Nobody has checked that name.
    by = f"{request.by.strip()} (on the page)" if request.by.strip() else "the page"
    with Remote(settings, by=by, why=request.why) as remote:
        match request.action:
            case "ack":
                return remote.ack(request.subject)
            case "silence":
                return remote.silence(Selector.exactly(keys), timedelta(seconds=request.duration_s))
            case "undo":
                return remote.undo(request.subject)
            case verdict:
                return remote.feedback(request.subject, verdict)


class Actions:
    """Follows the control topic."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.forget()

    def forget(self) -> None:
        self._journal, self.rules = Journal(), self._settings.rules()

    def read(self, fetched: Fetched) -> None:
        before = self._journal.rules
        self._journal.read(fetched)
        if self._journal.rules is not before:
            self.rules = self._journal.settings(self._settings).rules()

    def on(self, subjects: Iterable[str]) -> list[Json]:
        """Acknowledgements of these incidents, and the feedback that stands on them or on these alerts."""
        wanted, found = set(subjects), {}
        for action in self._journal.actions.values():
            match action.deed:
                case Ack(incident=subject) if subject in wanted:
                    found[subject, "ack"] = _row(action, "ack") | {"subject": subject}
                # That on a large incident comes in several actions.
                case Feedback(subject=subject) as deed if (
                    subject in wanted and action.id not in self._journal.taken_back
                ):
                    found[subject, deed.verdict] = _row(action, deed.verdict) | {"subject": subject}
        return list(found.values())

    def silences(self, series: Iterable[Suspect], first_ms: float, last_ms: float) -> list[Json]:
        """Of any of these series, in this time. One that was taken back ended then."""
        actions, series = self._journal.actions.values(), list(series)
        undone_ms = {action.deed.action: action.at_ms for action in actions if isinstance(action.deed, Undo)}
        found = []
        for action in actions:
            if isinstance(deed := action.deed, Silence):
                end_ms = min(deed.until_ms, undone_ms.get(action.id, deed.until_ms))
                is_then = action.at_ms <= last_ms and end_ms >= first_ms
                if is_then and any(deed.series.matches(one.name, one.labels) for one in series):
                    found.append(_row(action, "silence") | {"from": action.at_ms, "to": end_ms})
        return found


def _row(action: Action, kind: str) -> Json:
    return {"id": action.id, "kind": kind, "at": action.at_ms, "by": action.by, "why": action.why}
