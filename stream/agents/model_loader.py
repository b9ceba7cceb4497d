"""Models for the engines: from the store, and tried on a worker before they serve."""

import threading
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import CancelledError

import structlog

from detectors.errors import TocsinError
from detectors.model import Model, ModelError
from detectors.registry import entry
from stream.kafka.troubles import Troubles
from stream.settings import Settings
from stream.store import ModelStore, check_detector
from stream.workers.pool import Pool

RETRY_REFUSED_S = 60
KEPT_MODELS = 64
_STORE = "use the model store"

log = structlog.get_logger()


class ModelLoader:
    """Every method blocks, and is thread-safe."""

    def __init__(self, settings: Settings, pool: Pool) -> None:
        self.troubles = Troubles()
        self.refused: dict[str, tuple[str, float]] = {}  # by name: why, and when
        self.closed = threading.Event()
        self._store, self._pool = ModelStore(settings.model_store), pool
        self._prefix, self.groups = settings.prefix, settings.rules().groups()
        self._models: dict[str, tuple[Model, bool]] = {}  # by name, with whether a worker has tried it

    def live(self) -> dict[str, str] | None:
        """The live models that can serve; None while the store cannot be reached."""
        try:
            live = self._store.live()
        except TocsinError as error:
            self.troubles.begin(_STORE, str(error))
            return None
        self.troubles.end(_STORE)
        self.refused = {name: refusal for name, refusal in self.refused.items() if name in live.values()}
        return {group: name for group, name in live.items() if self._can_serve(group, name)}

    def load(self, name: str, is_slow: bool) -> Model:
        """For a lane's engine. Another model would give other scores, so this waits for a store that is down."""
        while True:
            try:
                return self._load(name, is_slow)
            except ModelError as error:
                if self._is_reachable():
                    self._refuse(name, str(error))
                    raise
            if self.closed.wait(1):
                raise CancelledError

    def hold(self, needs: Mapping[int, Iterable[str]]) -> None:
        """Keep the versions that each partition of the log needs from being pruned."""
        try:
            for partition, names in needs.items():
                self._store.hold(f"{self._prefix}/{partition}", names)
        except TocsinError as error:
            self.troubles.begin("keep models from being pruned", str(error))
        else:
            self.troubles.end("keep models from being pruned")

    def _load(self, name: str, is_slow: bool | None = None) -> Model:
        """A lane does not wait for the other lane's workers to try a model that it will not use."""
        model, is_tried = self._models.get(name) or (self._store.load(name), False)
        if not is_tried and is_slow in (None, entry(model.manifest.detector).slow):
            self._pool.load(model)
            is_tried = True
        self._models = dict(list((self._models | {name: (model, is_tried)}).items())[-KEPT_MODELS:])
        return model

    def _can_serve(self, group: str, name: str) -> bool:
        if name in self.refused and time.monotonic() < self.refused[name][1] + RETRY_REFUSED_S:
            return False
        try:
            model = self._load(name)
            check_detector(model, group, self.groups.get(group, model.manifest.detector))
        except ModelError as error:
            self._refuse(name, str(error))
            return False
        self.refused.pop(name, None)
        return True

    def _refuse(self, name: str, cause: str) -> None:
        if name not in self.refused:
            log.error("refused a model; the current one keeps serving", model=name, cause=cause)
        self.refused = self.refused | {name: (cause, time.monotonic())}

    def _is_reachable(self) -> bool:
        try:
            self._store.live()
        except TocsinError as error:
            self.troubles.begin(_STORE, str(error))
            return False
        return True
