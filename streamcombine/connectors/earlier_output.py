"""What a sink does, in a run that starts afresh, with the output that is already there."""

import logging
from itertools import count
from pathlib import Path
from typing import Literal, get_args

from streamcombine.errors import ConnectorError, OptionError
from streamcombine.runtime.output.delivery import opening_for_service
from streamcombine.state.durable import sync_directory

IfExists = Literal["replace", "append", "error"]
Treatment = IfExists | Literal["move aside"]


def checked_if_exists(if_exists: IfExists | None) -> IfExists | None:
    if if_exists is not None and if_exists not in get_args(IfExists):
        raise OptionError(f'if_exists must be "replace", "append" or "error", not {if_exists!r:.80}')
    return if_exists


def treatment(if_exists: IfExists | None) -> Treatment:
    return if_exists or ("move aside" if opening_for_service.get() else "replace")


def refusal(output: str, other: str = "write to another file") -> ConnectorError:
    return ConnectorError(
        f'{output} already holds data, which if_exists="error" refuses; '
        f'{other}, or pass if_exists="append" to add to it'
    )


def other_columns(path: Path, present: list[str], wanted: list[str]) -> ConnectorError:
    return ConnectorError(
        f"cannot append to {path}: its columns are {present!r:.300}, and the results have {wanted}; "
        "write to another file"
    )


def report_move(output: str, place: str) -> None:
    logging.getLogger("streamcombine").warning(
        "this run starts afresh, so the earlier output in %s was moved to %s", output, place
    )


def reserve_numbered_name(path: Path) -> Path:
    """A new, empty file beside `path`: out.1.csv.gz for out.csv.gz, or the next number that is free."""
    suffix = "".join(path.suffixes[-2:]) if path.suffix.lower() == ".gz" else path.suffix
    numbers = count(1)
    while True:
        numbered = path.with_name(f"{path.name.removesuffix(suffix)}.{next(numbers)}{suffix}")
        try:
            numbered.touch(exist_ok=False)
        except FileExistsError:
            continue
        return numbered


def move_aside(path: Path) -> Path:
    """A symbolic link stays as it is, and the file that it leads to is moved."""
    path = path.resolve()
    numbered = reserve_numbered_name(path)
    try:
        path.replace(numbered)
    except OSError:
        numbered.unlink()
        raise
    report_move(str(path), str(numbered))
    sync_directory(path.parent)
    return numbered
