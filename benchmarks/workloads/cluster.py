"""Two Ray nodes on this machine against two processes, on Parquet files that the workers read."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import streamcombine as stc
from streamcombine.connectors import read_parquet
from streamcombine.runtime.executors.wire import Wire

from ..checking import unique_dict
from ..file_data import orders
from ..model import CORES, OURS, Contender, Observed, Target, Workload
from ..ray_nodes import ON_LOOPBACK, two_nodes

ON_RAY, IN_PROCESSES = f"{OURS}, Ray", f"{OURS}, processes"
A_TENTH = f"{ON_RAY}, a tenth of the files"
FILES = 10


@contextmanager
def counting_bytes(sizes: list[int]) -> Iterator[None]:
    """Notes every message to or from this process, for which there is no public counter."""
    encode, decode = Wire.encode, Wire.decode

    def counted(payload: bytes) -> bytes:
        sizes.append(len(payload))
        return payload

    with (
        patch.object(Wire, "encode", lambda wire, message: counted(encode(wire, message))),
        patch.object(Wire, "decode", lambda wire, payload: decode(wire, counted(payload))),
    ):
        yield


async def means(executor: str, paths: list[Path]) -> Observed:
    sizes: list[int] = []
    options: dict[str, Any] = {"key": "shop", "value": "price", "workers": CORES, "executor": executor}
    with counting_bytes(sizes):
        async with stc.stream(read_parquet(paths), stc.Mean(), **options) as run:
            while not run.stats.records_in:  # start-up, the import of pyarrow included, ends here
                await run.snapshot(keys=[])
            began, before = time.perf_counter(), run.stats.records_in
            sizes.clear()
            results = [(result.key, result.value) async for result in run]
            nanoseconds = (time.perf_counter() - began) * 1e9 / max(1, run.stats.records_in - before)
    return Observed(results, {"record_ns": nanoseconds, "caller_bytes": sum(sizes)})


@contextmanager
def links(count: int, path: Path) -> Iterator[list[Path]]:
    """The file under several names, which leaves each mean as it is."""
    names = [path.with_name(f"part-{number}.parquet") for number in range(count)]
    for name in names:
        if not name.exists():
            name.hardlink_to(path)
    yield names


@contextmanager
def links_and_cluster(count: int, path: Path) -> Iterator[list[Path]]:
    import ray

    with ExitStack() as stack:
        if not ray.is_initialized():
            stack.enter_context(two_nodes())
        yield stack.enter_context(links(count, path))


def contender(name: str, executor: str, files: int) -> Contender:
    setup = partial(links_and_cluster if executor == "ray" else links, files)
    return Contender(name, partial(means, executor), unique_dict, setup, out_of_process=True)


WORKLOADS = [
    Workload(
        "ray",
        f"Mean per key of a Parquet file read {FILES} times by two workers, start-up aside",
        partial(orders, "parquet", 10_000_000),
        [
            contender(ON_RAY, "ray", FILES),
            contender(IN_PROCESSES, "process", FILES),
            contender(A_TENTH, "ray", FILES // 10),
        ],
        [
            Target("speedup", 0.7, (IN_PROCESSES,), ON_RAY, "record_ns"),
            Target("ratio", None, (A_TENTH,), ON_RAY, "caller_bytes"),
        ],
        needs=("pyarrow", "ray"),
        launcher=ON_LOOPBACK,
    )
]
