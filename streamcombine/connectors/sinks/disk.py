"""What the file and SQLite sinks share: a path, and an `if_exists` option."""

import os
from pathlib import Path
from typing import Literal, get_args

from streamcombine.connectors.sinks.blocking import BlockingSink
from streamcombine.connectors.sinks.earlier_output import IfExists
from streamcombine.errors import ConnectorError, OptionError
from streamcombine.runtime.output.delivery import opening_for_service


class DiskSink(BlockingSink):
    def __init__(self, path: str | os.PathLike[str], if_exists: IfExists | None) -> None:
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
