"""What the file and SQLite sinks share: a path, and what to do with output that is already there."""

import os
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Literal, TypeAlias, get_args

from streamcombine.connectors.sinks.blocking import BlockingSink
from streamcombine.errors import ConnectorError, OptionError
from streamcombine.runtime.output.delivery import opening_for_service
from streamcombine.state.durable import sync_directory
from streamcombine.wording import log

FilePath: TypeAlias = str | os.PathLike[str]
IfExists = Literal["replace", "append", "error"]
STARTS_AFRESH = "this run starts afresh"


class DiskSink(BlockingSink):
    def __init__(self, path: FilePath, if_exists: IfExists | None) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise OptionError(f"a sink needs the path of a file, not {path!r:.80}")
        if if_exists is not None and if_exists not in get_args(IfExists):
            raise OptionError(f'if_exists must be "replace", "append" or "error", not {if_exists!r:.80}')
        # Absolute, so that a later change of directory does not move the output.
        self.path, self._if_exists = Path(path).expanduser().absolute(), if_exists
        super().__init__(str(self.path))

    def treatment(self) -> IfExists | Literal["move aside"]:
        """What the run that is opening the sink does with earlier output."""
        return self._if_exists or ("move aside" if opening_for_service.get() else "replace")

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

    def changed_error(self, how: str = "was removed or replaced") -> ConnectorError:
        return ConnectorError(
            f"{self.name} {how} since this job wrote to it; "
            "put it back as it was, or start the job afresh with a new checkpoint directory and a new "
            "output, keeping the old ones"
        )

    def exists_error(self, other: str = "write to another file") -> ConnectorError:
        return ConnectorError(
            f'{self.name} already holds data, which if_exists="error" refuses; '
            f'{other}, or pass if_exists="append" to add to it'
        )

    def append_error(self, reason: str) -> ConnectorError:
        return ConnectorError(f"cannot append to {self.path}: {reason}; write to another file")

    def columns_error(self, present: list[str], wanted: list[str]) -> ConnectorError:
        return self.append_error(f"its columns are {present!r:.300}, and the results have {wanted}")


def report_move(output: str, place: str, reason: str = STARTS_AFRESH) -> None:
    log.warning("%s, so the earlier output in %s was moved to %s", reason, output, place)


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
