"""An open file that several threads read through pyarrow."""

import io
import os
import threading
from typing import BinaryIO


class SharedFile(io.IOBase):
    """Each thread has a position of its own: pyarrow measures a file by seeking, while other threads read."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size = file, file.seek(0, os.SEEK_END)
        self._reading, self._thread = threading.Lock(), threading.local()

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position: int = offset + (0, getattr(self._thread, "position", 0), self._size)[whence]
        self._thread.position = position
        return position

    def read(self, size: int = -1) -> bytes:
        with self._reading:
            self._file.seek(self.tell())
            data = self._file.read(size)
        self.seek(len(data), os.SEEK_CUR)
        return data

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True
