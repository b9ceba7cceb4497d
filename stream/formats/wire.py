"""Protobuf's wire format, for compiled loops. A position past `end` means that the bytes are not valid."""

import numpy as np
from numba import njit


@njit(cache=True)
def varint(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """The number, and where it ends. Avro uses the same encoding."""
    number = shift = 0
    while at < end and shift < 64:
        number |= int(data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return number, at
    return 0, end + 1


@njit(cache=True)
def field(data: np.ndarray, at: int, end: int) -> tuple[int, int, int]:
    """The field's tag (number and wire type); its value, or for bytes where they start; and where it ends."""
    tag, at = varint(data, at, end)
    wire_type = tag & 7
    if wire_type == 0 or wire_type == 2:
        number, at = varint(data, at, end)
        if at <= end and tag > 7 and (wire_type == 0 or 0 <= number <= end - at):
            return (tag, number, at) if wire_type == 0 else (tag, at, at + number)
    elif (wire_type == 1 or wire_type == 5) and at + (size := 8 if wire_type == 1 else 4) <= end and tag > 7:
        number = 0
        for index in range(size):
            number |= int(data[at + index] & 0xFF) << (8 * index)
        return tag, number, at + size
    return 0, 0, end + 1


@njit(cache=True)
def find(data: np.ndarray, at: int, end: int, wanted: int) -> tuple[int, int]:
    """The value and end of the last field with this tag, or zeros."""
    found = 0, 0
    while at < end:
        tag, value, at = field(data, at, end)
        if tag == wanted:
            found = value, at
    return found


def varint_tag(number: int) -> int:
    return number << 3


def fixed64_tag(number: int) -> int:
    return number << 3 | 1


def bytes_tag(number: int) -> int:
    return number << 3 | 2
