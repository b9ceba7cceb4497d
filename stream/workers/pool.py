"""The worker processes of one instance. Each detector has its own, so a slow one never delays another."""

import os
import socket
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Self

import numpy as np
import structlog

from detectors.base import Arrays
from detectors.errors import TocsinError
from detectors.model import Model, ModelError
from detectors.registry import entry
from detectors.runner import check_device
from stream.workers.link import Link, Message, nameless_memory

ATTEMPTS = 2
START_LIMIT_S = 300
LOAD_LIMIT_S = 60
RESTART_PAUSE_S = 5
SLOW_TIMEOUT_FACTOR = 20
FIRST_TIMEOUT_FACTOR = 10  # a first batch may compile code or capture a CUDA graph
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")

log = structlog.get_logger()


class BatchFailed(TocsinError):
    """A batch that failed when it was tried again."""


class Worker:
    def __init__(self, slot: int, device: str) -> None:
        ours, theirs = socket.socketpair()
        memory = nameless_memory()
        with theirs:
            self.process = subprocess.Popen(
                # -P: a folder named `stream` in the working directory must not be imported.
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "stream.workers.worker",
                    str(theirs.fileno()),
                    str(memory),
                    str(slot),
                    device,
                ],
                stdin=subprocess.PIPE,
                pass_fds=(theirs.fileno(), memory),
                env={name: text for name, text in os.environ.items() if not name.startswith("TOCSIN_")} | _ONE_THREAD,
                start_new_session=True,  # Ctrl-C is for the instance, which has batches to finish
            )
        self.link = Link(ours, memory)
        self.busy = self.on_gpu = self._has_inferred = False

    def ask(self, request: Message, arrays: Arrays, limit_s: float) -> tuple[Message, Arrays]:
        self.link.connection.settimeout(limit_s)
        self.link.send(request, arrays)
        return self.link.receive()

    def load(self, model: Model, limit_s: float) -> tuple[Message, Arrays]:
        files = {name: np.frombuffer(content, np.uint8) for name, content in model.files().items()}
        return self.ask(Message("load", model.fingerprint, model.name), files, max(limit_s, LOAD_LIMIT_S))

    def infer(self, model: Model, inputs: Arrays, limit_s: float) -> tuple[Message, Arrays]:
        limit_s *= 1 if self._has_inferred else FIRST_TIMEOUT_FACTOR
        answer = self.ask(Message("infer", model.fingerprint), inputs, limit_s)
        if answer[0].verb == "unknown model" and (answer := self.load(model, limit_s))[0].verb == "done":
            answer = self.ask(Message("infer", model.fingerprint), inputs, limit_s)
        self._has_inferred = True
        return answer

    def end(self) -> None:
        self.process.kill()
        self.process.communicate()
        self.link.close()


class Pool:
    """`size` workers for each detector; by default one, or one per GPU. All methods are thread-safe."""

    def __init__(self, size: int | None = None, timeout_s: float = 30, device: str = "auto") -> None:
        check_device(device)
        self._size, self._timeout_s, self._device = size, timeout_s, device
        self._changed, self._closed = threading.Condition(), threading.Event()
        self._idle: dict[str, deque[Worker]] = {}
        self._queued: dict[str, deque[object]] = {}
        self._keepers: list[threading.Thread] = []
        self._workers: set[Worker] = set()
        self.running: dict[str, int] = {}  # by detector: how many have started and not ended
        self.replaced = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._closed.set()
            self._changed.notify_all()
            for worker in self._workers:
                worker.process.kill()
        for keeper in self._keepers:
            keeper.join()

    def start(self, detector: str) -> None:
        """Begin starting a detector's workers, if that has not been done."""
        entry(detector)
        with self._changed:
            if detector not in self._idle:
                self._idle[detector], self._queued[detector], self.running[detector] = deque(), deque(), 0
                self._add_keeper(detector, 0)

    def load(self, model: Model) -> None:
        """Have a worker build the model's network, or raise ModelError."""
        try:
            self._call(model, lambda worker, limit_s: worker.load(model, limit_s))
        except ModelError:
            raise
        except TocsinError as error:
            raise ModelError(f"model {model.name} cannot be loaded: {error}") from None

    def __call__(self, model: Model, inputs: Arrays) -> Arrays:
        """An `Infer`. It waits for a free worker, also for as long as none can be started."""
        return self._call(model, lambda worker, limit_s: worker.infer(model, inputs, limit_s))

    def _call(self, model: Model, ask: Callable[[Worker, float], tuple[Message, Arrays]]) -> Arrays:
        detector = model.manifest.detector
        self.start(detector)
        limit_s = self._timeout_s * (SLOW_TIMEOUT_FACTOR if entry(detector).slow else 1)
        for _ in range(ATTEMPTS):
            worker, sound = self._take(detector), False
            try:
                answer, views = ask(worker, limit_s)
                outputs = {name: view.copy() for name, view in views.items()}
                # After an error, a CUDA context may be of no more use.
                sound = answer.verb != "failed" or not worker.on_gpu
            except TimeoutError:
                answer = Message("failed", text="the worker did not answer in time")
            except EOFError, OSError:
                answer = Message("failed", text="the worker died")
            finally:
                self._give_back(detector, worker, sound)
            if answer.verb == "done":
                return outputs
            if answer.verb == "refused":
                raise ModelError(answer.text)
            if self._closed.is_set():
                raise CancelledError
            log.warning("a batch failed", model=model.name, pid=worker.process.pid, cause=answer.text)
        raise BatchFailed(answer.text)

    def _take(self, detector: str) -> Worker:
        """First come, first served."""
        idle, queued, ticket = self._idle[detector], self._queued[detector], object()
        with self._changed:
            queued.append(ticket)
            self._changed.wait_for(lambda: self._closed.is_set() or (idle and queued[0] is ticket))
            queued.remove(ticket)
            if self._closed.is_set():
                raise CancelledError
            worker = idle.popleft()
            worker.busy = True
            if idle:
                self._changed.notify_all()
            return worker

    def _give_back(self, detector: str, worker: Worker, sound: bool) -> None:
        with self._changed:
            worker.busy = False
            if sound:
                self._idle[detector].append(worker)
            else:
                worker.process.kill()
            self._changed.notify_all()

    def _add_keeper(self, detector: str, slot: int) -> None:
        self._keepers.append(threading.Thread(target=self._keep, args=(detector, slot), daemon=True))
        self._keepers[-1].start()

    def _keep(self, detector: str, slot: int) -> None:
        """Keep one worker running until the pool closes."""
        is_first = slot == 0
        while not self._closed.is_set():
            worker = None
            try:
                with self._changed:
                    if self._closed.is_set():
                        return
                    worker = Worker(slot, self._device)
                    self._workers.add(worker)
                worker.link.connection.settimeout(START_LIMIT_S)
                ready, _ = worker.link.receive()
            except (EOFError, OSError) as error:
                if worker:
                    self._bury(detector, worker)
                if not self._closed.is_set():
                    log.error("a worker did not start; trying again", detector=detector, cause=str(error) or "it died")
                self._closed.wait(RESTART_PAUSE_S)
                continue
            worker.on_gpu = ready.number > 0
            log.info("worker started", detector=detector, device=ready.text, pid=worker.process.pid)
            with self._changed:
                self.running[detector] += 1
                for other in range(1, self._size or ready.number) if is_first else ():
                    self._add_keeper(detector, other)
            is_first = False
            self._give_back(detector, worker, sound=True)
            status = worker.process.wait()
            with self._changed:
                self.running[detector] -= 1
                self._bury(detector, worker)
                if not self._closed.is_set():
                    self.replaced += 1
                    log.warning("replacing a worker", detector=detector, pid=worker.process.pid, status=status)

    def _bury(self, detector: str, worker: Worker) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not worker.busy)
            if worker in self._idle[detector]:
                self._idle[detector].remove(worker)
            self._workers.remove(worker)
            worker.end()
