"""Which of the samples that `produce` sends will be rejected, because the pipeline has later ones."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from detectors.errors import TocsinError
from stream.control.actions import Selector
from stream.control.questions import Latest
from stream.kafka import clients
from stream.samples import Samples
from stream.settings import Settings
from tocsin.control.remote import Remote
from tocsin.control.replies import has_instances

ASKED_SERIES, ASKED_BYTES = 2000, 400_000
# It is only advice, so a pipeline that is behind is not waited for.
LIMIT_S = 3


class Lateness:
    """It counts the values of the series that the first chunk begins with."""

    def __init__(self, settings: Settings) -> None:
        self.values = self.late = 0
        self._settings = settings

    def watch(self, chunks: Iterable[Samples]) -> Iterator[Samples]:
        latest_ms: dict[bytes, int] | None = None
        for chunk in chunks:
            if latest_ms is None:
                latest_ms = self._ask(list(islice(chunk.keys, ASKED_SERIES)))
            if latest_ms:
                of_keys = np.array([latest_ms.get(key, -(2**62)) for key in chunk.keys], np.int64)
                self.late += int((chunk.time_ms <= of_keys[chunk.series]).sum())
            self.values += len(chunk)
            yield chunk

    def _ask(self, keys: list[bytes]) -> dict[bytes, int]:
        keys = keys[: np.searchsorted(np.cumsum(list(map(len, keys))), ASKED_BYTES)]
        clients.check_connection(self._settings)
        # A producer need not be allowed more than its own topic.
        with suppress(TocsinError), Remote(self._settings, patience_s=LIMIT_S) as remote:
            if has_instances(self._settings):
                replies = remote.ask(Latest(Selector.exactly(keys)), LIMIT_S)
                return {key: time_ms for reply in replies for key, time_ms in reply.latest_ms.items()}
        return {}
