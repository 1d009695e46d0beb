"""What a sink does, in a run that starts afresh, with the output that is already there."""

from itertools import count
from pathlib import Path
from typing import Literal

from streamcombine.errors import ConnectorError
from streamcombine.state.durable import sync_directory
from streamcombine.wording import log

IfExists = Literal["replace", "append", "error"]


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
    log.warning("this run starts afresh, so the earlier output in %s was moved to %s", output, place)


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
