"""Between an instance and one worker: short messages on a socket, and arrays in shared memory."""

import mmap
import os
import socket
import tempfile
from typing import Literal

import msgspec
import numpy as np

from detectors.base import Arrays

_ALIGNMENT = 64
_LENGTH_BYTES = 4

Verb = Literal["ready", "load", "infer", "done", "unknown model", "refused", "failed"]


class Message(msgspec.Struct, array_like=True):
    verb: Verb
    number: int = 0  # with "ready" the count of GPUs, else a model's fingerprint
    text: str = ""
    arrays: list[tuple[str, str, tuple[int, ...], int]] = []  # name, dtype, shape, and where it starts


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Message).decode


def nameless_memory() -> int:
    """A descriptor. With no name to unlink, the memory goes when the last process that has it does."""
    if hasattr(os, "memfd_create"):
        return os.memfd_create("tocsin")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


class Link:
    """One end. The two take turns, so the memory needs no lock."""

    def __init__(self, connection: socket.socket, memory: int) -> None:
        self.connection, self._memory = connection, memory
        self._incoming = connection.makefile("rb")
        self._mapped = np.empty(0, np.uint8)
        self._received_end = 0

    def send(self, message: Message, arrays: Arrays | None = None, *, answer: bool = False) -> None:
        """An `answer` goes behind the arrays last received, which it may be a view of."""
        end = self._received_end if answer else 0
        for name, array in (arrays or {}).items():
            start = -(-end // _ALIGNMENT) * _ALIGNMENT
            end = start + array.nbytes
            message.arrays.append((name, array.dtype.str, array.shape, start))
        if end > len(self._mapped) and end > os.fstat(self._memory).st_size:
            os.ftruncate(self._memory, 2 * end)
        for name, view in self._views(message).items():
            view[...] = (arrays or {})[name]
        encoded = _encode(message)
        self.connection.sendall(len(encoded).to_bytes(_LENGTH_BYTES) + encoded)

    def receive(self) -> tuple[Message, Arrays]:
        """The arrays are views, good until the next request is sent. Raises EOFError when the other end has gone."""
        message = _decode(self._read(int.from_bytes(self._read(_LENGTH_BYTES))))
        views = self._views(message)
        self._received_end = max((start + views[name].nbytes for name, _, _, start in message.arrays), default=0)
        return message, views

    def close(self) -> None:
        self._incoming.close()
        self.connection.close()
        os.close(self._memory)
        self._mapped = np.empty(0, np.uint8)

    def _read(self, count: int) -> bytes:
        data = self._incoming.read(count)
        if len(data) < count:
            raise EOFError
        return data

    def _views(self, message: Message) -> Arrays:
        if (size := os.fstat(self._memory).st_size) > len(self._mapped):
            self._mapped = np.frombuffer(mmap.mmap(self._memory, size), np.uint8)
        return {
            name: np.ndarray(shape, dtype, self._mapped, start) if all(shape) else np.empty(shape, dtype)
            for name, dtype, shape, start in message.arrays
        }
