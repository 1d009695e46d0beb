"""From a file to an answer. The time is that of a whole process, with its start and its imports."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np

from .. import references
from ..contenders import scripts
from ..datasets import START_MS, Standard
from ..model import OURS, Dataset, Target, Workload, speedup

REQUESTS = Standard(records=10_000_000)
ROWS_AT_A_TIME = 1 << 17  # also the size of a Parquet row group
QUARTER = f"{OURS}, a quarter of the file"
# What counts as flat, for a file four times as long: the allocators wander by about this much.
FLAT_RATIO = 1.2

_LINES = {"csv": "{},{},{},{}\n", "jsonl": '{{"at":{},"user":"{}","ms":{},"status":{}}}\n'}


def write(path: Path, kind: str, table: Any) -> None:
    if kind == "parquet":
        import pyarrow.parquet as pq

        return pq.write_table(table, path, row_group_size=ROWS_AT_A_TIME)
    with path.open("w", encoding="utf-8", newline="") as file:
        if kind == "csv":
            file.write(_LINES[kind].format(*table.column_names))
        for batch in table.to_batches(ROWS_AT_A_TIME):
            file.writelines(map(_LINES[kind].format, *batch.to_pydict().values()))


def requests(kind: str, share: float, scale: float) -> Dataset:
    """Four columns, of which the job needs two."""
    import pyarrow as pa

    codes, values = REQUESTS.columns(share * scale)
    values = values.round(3)
    users = pa.array(map(REQUESTS.key_of, range(REQUESTS.keys))).take(codes)
    times = START_MS + np.arange(len(codes))
    table = pa.table({"at": times, "user": users, "ms": values, "status": np.full(len(codes), 200)})
    # The runner removes the working directory when the workload ends.
    path = Path(mkdtemp(dir=Path.cwd()), f"requests.{kind}")
    write(path, kind, table)
    return Dataset(len(codes), path, lambda: references.means(codes, values, REQUESTS.key_of))


def file_race(kind: str, title: str, times_duckdb: float, times_loop: float | None = None) -> Workload:
    ours = scripts.ours(kind)
    quarter = replace(ours, name=QUARTER, dataset=partial(requests, kind, 0.25))
    contenders = [ours, scripts.ours_in_processes(kind), quarter, scripts.DUCKDB]
    targets = [
        speedup(scripts.DUCKDB, at_least=times_duckdb),
        speedup(scripts.DUCKDB, of=scripts.OURS_IN_PROCESSES),
        Target("ratio", FLAT_RATIO, against=(QUARTER,), figure="process_peak_mb"),
    ]
    if times_loop:
        contenders.append(scripts.standard_library(kind))
        targets.insert(0, speedup(scripts.STANDARD_LIBRARY, at_least=times_loop))
    return Workload(
        f"file-{kind}",
        f"Mean per key of a {title} file, whole process",
        partial(requests, kind, 1),
        contenders,
        targets,
        needs=("pyarrow", "msgspec"),
    )


WORKLOADS = [
    file_race("csv", "CSV", times_duckdb=0.7, times_loop=5),
    file_race("jsonl", "JSON Lines", times_duckdb=0.7, times_loop=5),
    file_race("parquet", "Parquet", times_duckdb=0.8),
]
