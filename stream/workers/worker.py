"""A worker process: it holds networks and answers batches. Started by `stream.workers.pool`."""

import os
import socket
import sys
import threading

from detectors.base import Arrays
from detectors.model import MANIFEST_FILE, WEIGHTS_FILE, Model, ModelError
from detectors.runner import LOADED_NETWORKS, Runner, gpu_count
from stream.memory import collect_rarely, keep_freed_memory
from stream.workers.link import Link, Message


def _die_with_parent() -> None:
    """Its end of our standard input closes however it ends, even while we are deep in a batch."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def serve(link: Link, slot: int, device: str) -> None:
    gpus = gpu_count(device)
    if gpus:
        import torch

        torch.cuda.set_device(slot % gpus)
    runner = Runner(f"cuda:{slot % gpus}" if gpus else "cpu")
    models: dict[int, Model] = {}

    def answer(request: Message, arrays: Arrays) -> tuple[Message, Arrays]:
        if request.verb == "load":
            model = Model.parse(request.text, arrays[MANIFEST_FILE].tobytes(), arrays[WEIGHTS_FILE].tobytes())
            runner.load(model)
            models[request.number] = model
            if len(models) > LOADED_NETWORKS:
                del models[next(iter(models))]
            return Message("done"), {}
        if request.number not in models:
            return Message("unknown model"), {}
        return Message("done"), runner(models[request.number], arrays)

    link.send(Message("ready", gpus, runner.device))
    while True:
        request, arrays = link.receive()
        try:
            message, outputs = answer(request, arrays)
        except ModelError as error:
            message, outputs = Message("refused", text=str(error)), {}
        except Exception as error:
            message, outputs = Message("failed", text=f"{type(error).__name__}: {error}"), {}
        link.send(message, outputs, answer=True)


if __name__ == "__main__":
    threading.Thread(target=_die_with_parent, daemon=True).start()
    collect_rarely()
    keep_freed_memory()
    connection, memory, slot = map(int, sys.argv[1:4])
    try:
        serve(Link(socket.socket(fileno=connection), memory), slot, sys.argv[4])
    except EOFError, ConnectionError:
        os._exit(0)
