"""What the file and SQLite sinks share: a path, and moving a file aside."""

import os
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import TypeAlias

from streamcombine.connectors.sinks.storing import STARTS_AFRESH, IfExists, StoringSink, report_move
from streamcombine.errors import ConnectorError, OptionError
from streamcombine.state.durable import sync_directory

FilePath: TypeAlias = str | os.PathLike[str]


def checked_path(path: FilePath) -> Path:
    """Absolute, so that a later change of directory does not move the output."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise OptionError(f"a sink needs the path of a file, not {path!r:.80}")
    return Path(path).expanduser().absolute()


class DiskSink(StoringSink):
    def __init__(self, path: FilePath, if_exists: IfExists | None) -> None:
        self.path = checked_path(path)
        super().__init__(str(self.path), if_exists)

    def check_path(self) -> None:
        if not self.path.parent.is_dir():
            raise ConnectorError(f"cannot write to {self.path}: there is no directory {self.path.parent}")
        if self.path.exists() and not self.path.is_file():
            raise ConnectorError(
                f"cannot write to {self.path}: it is a directory, a pipe or a device, not a file"
            )

    def check_same_file(self, opened: os.stat_result) -> None:
        if not (self.path.exists() and os.path.samestat(opened, self.path.stat())):
            raise self.changed_error()

    def append_error(self, reason: str) -> ConnectorError:
        return ConnectorError(f"cannot append to {self.path}: {reason}; write to another file")

    def columns_error(self, present: list[str], wanted: list[str]) -> ConnectorError:
        return self.append_error(f"its columns are {present!r:.300}, and the results have {wanted}")


def reserve_numbered_name(path: Path) -> Path:
    """A new, empty file beside `path`: out.1.csv.gz for out.csv.gz, or the next number that is free."""
    suffix = "".join(path.suffixes[-2:]) if path.suffix.lower() == ".gz" else path.suffix
    for number in count(1):
        numbered = path.with_name(f"{path.name.removesuffix(suffix)}.{number}{suffix}")
        with suppress(FileExistsError):
            numbered.touch(exist_ok=False)
            break
    return numbered


def move_aside(path: Path, reason: str = STARTS_AFRESH) -> Path:
    """A symbolic link stays as it is, and the file that it leads to is moved."""
    path = path.resolve()
    numbered = reserve_numbered_name(path)
    try:
        path.replace(numbered)
    except OSError:
        numbered.unlink()
        raise
    report_move(str(path), str(numbered), reason)
    sync_directory(path.parent)
    return numbered
