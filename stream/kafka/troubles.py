"""What is failing now, for the log and for /readyz."""

import time

import structlog
from aiokafka import errors

# Elections and new topics cause errors for a moment, which are not worth a line in the log.
TROUBLE_AFTER_S = 2
_UNREACHABLE = (
    errors.NodeNotReadyError,
    errors.KafkaConnectionError,
    errors.RequestTimedOutError,
    errors.LeaderNotAvailableError,
    errors.GroupCoordinatorNotAvailableError,
    TimeoutError,
)

log = structlog.get_logger()


def cause_of(error: object) -> str:
    return "the broker is unreachable" if isinstance(error, _UNREACHABLE) else str(error).rstrip(": ")


class Troubles:
    """By activity. Each cause is logged when it has lasted a moment, and when it ends."""

    def __init__(self) -> None:
        self.lasting: dict[str, str] = {}
        self._since: dict[str, float] = {}

    def begin(self, activity: str, error: object, at_once: bool = False) -> float:
        """Returns for how many seconds it has been failing."""
        cause = cause_of(error)
        failing_s = time.monotonic() - self._since.setdefault(activity, time.monotonic())
        if at_once or failing_s >= TROUBLE_AFTER_S:
            if cause not in self.lasting.values():
                log.error(f"cannot {activity}; trying until it works", cause=cause)
            self.lasting[activity] = cause
        return failing_s

    def end(self, activity: str) -> None:
        if list(self.lasting.values()).count(self.lasting.get(activity, "")) == 1:
            log.info(f"can {activity} again", after_s=round(time.monotonic() - self._since[activity]))
        self.forget(activity)

    def forget(self, activity: str) -> None:
        self._since.pop(activity, None)
        self.lasting.pop(activity, None)
