"""The records of the pulses topic: a mark with the format's version, then a report in msgpack.

The chunks of the incident agent's checkpoints lie between them.
"""

import msgspec

from stream.incidents.pacing import Report
from stream.kafka.log import NewerFormat

FORMAT_VERSION = 1
_MARK = b"tocsin pulse "
_decode = msgspec.msgpack.Decoder(Report).decode


def encode_report(report: Report) -> list[bytes]:
    return [_MARK + bytes([FORMAT_VERSION]) + msgspec.msgpack.encode(piece) for piece in report.pieces()]


def decode_report(value: bytes | None) -> Report | None:
    """None for anything else."""
    if not value or not value.startswith(_MARK) or value == _MARK:
        return None
    if (version := value[len(_MARK)]) > FORMAT_VERSION:
        raise NewerFormat(f"the pulses topic holds format {version}; this tocsin reads {FORMAT_VERSION}: upgrade it")
    try:
        return _decode(memoryview(value)[len(_MARK) + 1 :])
    except msgspec.DecodeError, RecursionError, UnicodeDecodeError:
        return None
