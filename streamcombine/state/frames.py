"""Length-limited, checksummed frames: the unit on sockets, in spill files and in checkpoints."""

import struct
import zlib
from typing import BinaryIO

from streamcombine.errors import SerializationError

MAX_FRAME = 1 << 30
# The payload's length and CRC-32, then the CRC-32 of those two, so that a wrong length is never waited for.
_HEADER = struct.Struct("<III")
HEADER_SIZE = _HEADER.size


class DamagedError(Exception):
    """Bytes are not as they were written. The reader turns this into an error that says whose they are."""


def header(payload: bytes) -> bytes:
    if len(payload) > MAX_FRAME:
        raise SerializationError(
            f"{len(payload)} bytes of keys and combiners exceed the limit of {MAX_FRAME} for one frame; "
            "lower batch_size and max_keys, or keep less for each key"
        )
    checksum = zlib.crc32(payload)
    return _HEADER.pack(len(payload), checksum, zlib.crc32(struct.pack("<II", len(payload), checksum)))


def payload_size(head: bytes) -> int:
    if len(head) != HEADER_SIZE:
        raise DamagedError("a frame is cut short")
    size: int = _HEADER.unpack(head)[0]
    if zlib.crc32(head[:8]) != _HEADER.unpack(head)[2] or size > MAX_FRAME:
        raise DamagedError("a frame's header fails its checksum")
    return size


def verified(head: bytes, payload: bytes) -> bytes:
    if (len(payload), zlib.crc32(payload)) != _HEADER.unpack(head)[:2]:
        raise DamagedError("a frame is cut short or fails its checksum")
    return payload


def write_frame(file: BinaryIO, payload: bytes) -> int:
    file.write(header(payload))
    file.write(payload)
    return HEADER_SIZE + len(payload)


def read_frame(file: BinaryIO, end: int) -> bytes:
    """The next frame, which must not run past the offset `end`."""
    head = file.read(HEADER_SIZE)
    return verified(head, file.read(max(0, min(payload_size(head), end - file.tell()))))
