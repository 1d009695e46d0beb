"""Finding the files that paths, globs, directories and URLs stand for."""

import glob
import os
import re
import stat
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from streamcombine.connectors.files.stored import STDIN, RemoteFile, StoredFile, as_os_errors, reading
from streamcombine.errors import ConnectorError

_URL = re.compile(r"[a-z][a-z0-9+]+(::|://)", re.IGNORECASE)
HIDDEN = (".", "_")
# What the stores that fsspec serves call a mark that changes with a file's content.
_VERSIONS = ("ETag", "etag", "mtime", "LastModified", "last_modified", "updated", "created")


class NoFiles(ConnectorError):
    """A pattern matches nothing."""


def is_url(pattern: str) -> bool:
    return bool(_URL.match(pattern)) and not os.path.exists(pattern)


def is_pipe(path: str) -> bool:
    return path == STDIN or (os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)))


def is_gone(path: str) -> bool:
    """For a file that a listing lacks. A glob omits what it cannot read; a store fails to list."""
    try:
        return is_url(path) or not os.stat(path)
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)


def shown(url: str) -> str:
    """Without a password or a query, which may hold a signature. A checksum keeps queries apart."""
    address, mark, query = re.sub(r"(?<=://)[^/]*@", "", url).partition("?")
    return f"{address}?{zlib.crc32(query.encode()):08x}" if mark and "=" in query else address + mark + query


def find_files(pattern: str, storage_options: Mapping[str, Any], is_watched: bool) -> list[StoredFile]:
    """In name order. A place that `is_watched` may be empty, and a watched file missing."""
    if pattern == STDIN:
        return [StoredFile(STDIN, is_pipe=True)]
    name = shown(pattern) if is_url(pattern) else os.path.expanduser(pattern)
    with reading(name):
        found = list(_remote(pattern, storage_options) if is_url(pattern) else _local(name))
    is_glob = glob.escape(name) != name and not os.path.exists(name)
    if is_watched and is_glob:
        found = [file for file in found if not os.path.basename(file.path).startswith(HIDDEN)]
    if not found and not (is_watched and (is_url(pattern) or _has_folder(name, is_glob))):
        problem = "no file matches" if is_glob else "there is no file"
        raise NoFiles(f"{problem} in {name}" if os.path.isdir(name) else f"{problem} {name}")
    return sorted(found, key=lambda file: file.path)


def _has_folder(name: str, is_glob: bool) -> bool:
    """A directory that is missing, perhaps not mounted, must not pass for one whose files were removed."""
    is_of_files = is_glob or os.path.splitext(name)[1]
    return os.path.isdir(name) or (
        bool(is_of_files) and os.path.isdir(os.path.dirname(re.split(r"[*?[]", name)[0]) or ".")
    )


def _local(pattern: str) -> Iterator[StoredFile]:
    # A name that exists is never taken for a glob: brackets are common in the names of copies.
    if os.path.exists(pattern):
        paths = list(_walk(pattern)) if os.path.isdir(pattern) else [pattern]
    else:
        matches = glob.glob(pattern, recursive=True)
        paths = list(filter(os.path.isfile, matches))
        paths = paths or [path for match in matches if os.path.isdir(match) for path in _walk(match)]
    for path in paths:
        with suppress(FileNotFoundError):
            status = os.stat(path)
            is_file = stat.S_ISREG(status.st_mode)
            version = (status.st_mtime_ns ^ status.st_ino << 32 ^ status.st_ino >> 32) % (1 << 63)
            yield StoredFile(os.path.abspath(path), status.st_size, version, not is_file)


def _walk(directory: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """`above` are the directories on the way here, to which a link may lead back."""
    if (real := os.path.realpath(directory)) in above:
        return
    with suppress(FileNotFoundError), os.scandir(directory) as entries:
        for entry in [entry for entry in entries if not entry.name.startswith(HIDDEN)]:
            if entry.is_dir():
                yield from _walk(entry.path, (*above, real))
            elif entry.is_file():
                yield entry.path


def _remote(url: str, storage_options: Mapping[str, Any]) -> Iterator[StoredFile]:
    from fsspec.core import url_to_fs
    from fsspec.implementations.local import LocalFileSystem

    with as_os_errors():
        store, root = url_to_fs(url, **storage_options)
        if isinstance(store, LocalFileSystem):
            yield from _local(root)
            return
        store.invalidate_cache()
        found = _entries(store, root)
    for key, entry in found.items():
        if entry.get("size") is None:
            raise OSError(
                "the server does not give its size; put simplecache:: before the URL to fetch it whole"
            )
        version = next((str(entry[name]) for name in _VERSIONS if entry.get(name)), "")
        path = shown(store.unstrip_protocol(key))
        yield RemoteFile(path, entry["size"], zlib.crc32(version.encode()), store=store, key=key)


def _entries(store: Any, root: str) -> dict[str, Any]:
    """What the store says of each file."""
    try:
        named = {} if "*" in root else {root: store.info(root)}
    except FileNotFoundError as error:
        if error.__cause__ and "://" in root:  # over HTTP, every failure is given as this
            raise error.__cause__ from None
        named = {}
    matches = named or (store.glob(root, detail=True) if glob.escape(root) != root else {})
    files = {key: entry for key, entry in matches.items() if entry["type"] != "directory"}
    return files or {
        key: entry
        for folder in matches
        for key, entry in store.find(folder, detail=True).items()
        if entry["type"] != "directory" and not re.search(r"(^|/)[._]|/$", key.removeprefix(folder))
    }
