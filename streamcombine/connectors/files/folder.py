"""A directory that a sink writes whole files to: on a local disk, or at an fsspec URL."""

import os
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from streamcombine.connectors.files.locations import is_url, shown
from streamcombine.connectors.sinks.disk import FilePath, checked_path
from streamcombine.errors import OptionError
from streamcombine.state.durable import sync_directory, sync_file


class Folder:
    """Paths are relative to it, with slashes. A change is durable once `sync` has followed it."""

    def __init__(self, place: FilePath, storage_options: Mapping[str, Any] | None) -> None:
        if not isinstance(storage_options, Mapping | None):
            raise OptionError(f"storage_options must be a dict, not a {type(storage_options).__name__}")
        self._url = place if isinstance(place, str) and is_url(place) else checked_path(place).as_posix()
        self._options = dict(storage_options or {})
        self.name = shown(self._url).rstrip("/") if is_url(self._url) else self._url
        self._unsynced: set[Path] = set()

    def connect(self) -> None:
        from fsspec.core import url_to_fs
        from fsspec.implementations.local import LocalFileSystem

        if is_url(self._url):
            self._store, root = url_to_fs(self._url, **self._options)
        else:
            self._store, root = LocalFileSystem(), os.path.realpath(self._url)
        self._root, self._is_local = root.rstrip("/"), isinstance(self._store, LocalFileSystem)
        self.own_name = posixpath.basename(self._root)

    def _full(self, path: str) -> str:
        return posixpath.normpath(f"{self._root}/{path}")

    def exists(self, path: str) -> bool:
        self._store.invalidate_cache()
        return bool(self._store.exists(self._full(path)))

    def is_file(self) -> bool:
        return bool(self._store.isfile(self._root))

    def files(self, under: str = "") -> list[str]:
        self._store.invalidate_cache()
        found = self._store.find(self._full(under))
        return sorted(path.removeprefix(f"{self._root}/") for path in found if not path.endswith("/"))

    def open(self, path: str) -> Any:
        return self._store.open(self._full(path), "rb")

    def _prepared(self, path: str) -> str:
        """The full path, in a directory that exists. An object store needs none, and must make no bucket."""
        full = self._full(path)
        if self._is_local:
            Path(full).parent.mkdir(parents=True, exist_ok=True)
            self._unsynced.update(Path(full).parents[: path.count("/") + 2])
        elif not getattr(self._store, "async_impl", False):  # such as SFTP
            self._store.makedirs(posixpath.dirname(full), exist_ok=True)
        return full

    @contextmanager
    def creating(self, path: str) -> Iterator[BinaryIO]:
        with self._store.open(self._prepared(path), "wb") as file:
            yield file
            if self._is_local:
                file.flush()
                sync_file(file.fileno())

    def move(self, path: str, target: str) -> None:
        """Readers see the whole file at `target`, or none."""
        if self._is_local:
            os.replace(self._full(path), self._prepared(target))
        else:
            self._store.mv(self._full(path), self._prepared(target))

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._store.rm_file(self._full(path))
        if self._is_local:
            self._unsynced.add(Path(self._full(path)).parent)

    def sync(self) -> None:
        while self._unsynced:
            sync_directory(self._unsynced.pop())
