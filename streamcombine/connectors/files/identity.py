"""Recognising a file by its content, which survives a copy, a rename and an append."""

import os
import zlib
from typing import BinaryIO, NamedTuple, Self

from streamcombine.errors import CheckpointError
from streamcombine.state.checkpoints import START_ANEW

# Positions in checkpoints depend on these: never change them.
_SAMPLES = 16
_SAMPLE_BYTES = 16 << 10


def _checksum(file: BinaryIO, size: int) -> int:
    """Covers a small file whole, and of a large one both ends and evenly spread pieces."""
    length = min(_SAMPLE_BYTES, -(-size // _SAMPLES))
    checksum = 0
    for sample in range(_SAMPLES):
        file.seek((size - length) * sample // (_SAMPLES - 1))
        checksum = zlib.crc32(file.read(length), checksum)
    return checksum


class Fingerprint(NamedTuple):
    """Stands for the first `size` bytes of a file."""

    size: int
    checksum: int

    @classmethod
    def of(cls, file: BinaryIO) -> Self:
        size = os.fstat(file.fileno()).st_size
        return cls(size, _checksum(file, size))

    def begins(self, file: BinaryIO) -> bool:
        """Whether `file` begins with those bytes."""
        return os.fstat(file.fileno()).st_size >= self.size and _checksum(file, self.size) == self.checksum


def replaced(path: str) -> CheckpointError:
    return CheckpointError(
        f"{path} was replaced or changed since the checkpoint; put the old file back, or {START_ANEW}"
    )
