"""From a file to an answer: in a warm process, and as a whole command with its start and its imports."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from ..contenders import readers, scripts
from ..datasets import scaled
from ..file_data import measurements, orders
from ..model import OURS, Dataset, Target, Workload, speedup

ROWS = 5_000_000
A_TENTH = f"{OURS}, a tenth of the input"
FLAT_RATIO = 1.2  # what counts as flat: the allocators wander by about this much
_TITLES = {"csv": "CSV", "jsonl": "JSON Lines", "parquet": "Parquet"}


def warm_race(
    name: str, about: str, kind: str, dataset: Callable[[float], Dataset], at_least: float
) -> Workload:
    peers = readers.peers(kind)
    contenders, targets = [readers.ours(kind), *peers], [speedup(*peers, at_least=at_least)]
    return Workload(f"file-{name}", about, dataset, contenders, targets, needs=("pyarrow",))


def file_race(kind: str, at_least: float) -> Workload:
    return warm_race(
        kind, f"Mean per key of a {_TITLES[kind]} file", kind, partial(orders, kind, ROWS), at_least
    )


def challenge_race(name: str, stations: int) -> Workload:
    about = f"The One Billion Row Challenge's shape, {stations:,} keys"
    return replace(warm_race(name, about, "measurements", partial(measurements, stations), 1.5), repeats=3)


def command_race(kind: str) -> Workload:
    tenth = replace(scripts.COMMAND, name=A_TENTH, dataset=partial(orders, kind, ROWS // 10))
    return Workload(
        f"command-{kind}",
        f"The whole command on a {_TITLES[kind]} file",
        partial(orders, kind, ROWS),
        [scripts.COMMAND, tenth, scripts.DUCKDB],
        [
            speedup(scripts.DUCKDB, at_least=1),
            Target("ratio", FLAT_RATIO, (A_TENTH,), figure="process_peak_mb"),
        ],
        needs=("pyarrow",),
    )


def small_files(kind: str, files: int, scale: float) -> Dataset:
    return orders(kind, 300, 1, files=scaled(files, scale) + 1)


def many_files(kind: str) -> Workload:
    return Workload(
        f"many-{kind}",
        f"The whole command on 10,000 small {_TITLES[kind]} files",
        partial(small_files, kind, 10_000),
        [scripts.COMMAND, replace(scripts.COMMAND, name=A_TENTH, dataset=partial(small_files, kind, 1000))],
        [Target("ratio", FLAT_RATIO, (A_TENTH,), figure="process_peak_mb"), Target("ratio", 10, (A_TENTH,))],
        needs=("pyarrow",),
        repeats=3,
    )


WORKLOADS = [
    file_race("csv", 1.2),
    file_race("jsonl", 1.5),
    warm_race(
        "nested",
        "Nested JSON Lines, with a filter",
        "nested.jsonl",
        partial(orders, "nested.jsonl", ROWS),
        1.5,
    ),
    file_race("parquet", 0.8),
    challenge_race("1brc", 413),
    challenge_race("1brc-10k", 10_000),
    command_race("csv"),
    command_race("jsonl"),
    many_files("csv"),
    many_files("jsonl"),
]
