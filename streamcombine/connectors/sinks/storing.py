"""What the sinks that store rows share: what to do with output that is already there."""

from typing import Literal, get_args

from streamcombine.connectors.sinks.blocking import BlockingSink
from streamcombine.errors import ConnectorError, OptionError
from streamcombine.wording import log

IfExists = Literal["replace", "append", "error"]
STARTS_AFRESH = "this run starts afresh"


class StoringSink(BlockingSink):
    def __init__(self, name: str, if_exists: IfExists | None) -> None:
        if if_exists is not None and if_exists not in get_args(IfExists):
            raise OptionError(f'if_exists must be "replace", "append" or "error", not {if_exists!r:.80}')
        super().__init__(name)
        self._if_exists = if_exists

    def treatment(self) -> IfExists | Literal["move aside"]:
        """What the run that is opening the sink does with earlier output."""
        return self._if_exists or ("move aside" if self.host.is_service else "replace")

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


def report_move(output: str, place: str, reason: str = STARTS_AFRESH) -> None:
    log.warning("%s, so the earlier output in %s was moved to %s", reason, output, place)
