"""The mean of `ms` per `user` in a file, as the users of each tool would write it.

Each script gets the path as its argument, runs in a fresh interpreter, and prints its answer as JSON.
"""

import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import dedent
from typing import Any

from ..model import CORES, OURS, Contender, Observed

STANDARD_LIBRARY = "standard library"
OURS_IN_PROCESSES = f"{OURS}, {CORES} processes"

_OURS = """
    import json, sys
    import streamcombine as stc
    from streamcombine.connectors import read_{kind}

    if __name__ == "__main__":
        means = stc.combine_by_key(read_{kind}(sys.argv[1]), stc.Mean(), key="user", value="ms"{options})
        print(json.dumps(stc.run_sync(means)))
"""

_DUCKDB = """
    import json, sys
    import duckdb

    connection = duckdb.connect(config={{"threads": {cores}}})
    connection.execute("SET enable_progress_bar = false")
    rows = connection.execute(f"SELECT user, avg(ms) FROM '{{sys.argv[1]}}' GROUP BY user").fetchall()
    print(json.dumps(dict(rows)))
"""

_LOOP = """
    import csv, json, sys

    def means(path):
        totals = {{}}
        with open(path, newline="", encoding="utf-8") as file:
            {loop}
                total = totals.get(user)
                if total is None:
                    totals[user] = [ms, 1]
                else:
                    total[0] += ms
                    total[1] += 1
        return {{user: ms / count for user, (ms, count) in totals.items()}}

    print(json.dumps(means(sys.argv[1])))
"""

# csv.reader rather than DictReader, which takes twice as long.
_LOOP_HEADS = {
    "csv": """rows = csv.reader(file)
            next(rows)
            for _, user, ms, _ in rows:
                ms = float(ms)""",
    "jsonl": """for line in file:
                record = json.loads(line)
                user, ms = record["user"], record["ms"]""",
}

# The operating system's figure for a child includes its parent's memory at the fork. This one does not.
_PRINT_PEAK = """
    if __name__ == "__main__" and sys.platform == "linux":
        with open("/proc/self/status") as status:
            print(next(line.split()[1] for line in status if line.startswith("VmHWM:")))
"""


@contextmanager
def _command(script: str, path: Path) -> Iterator[list[Any]]:
    with TemporaryDirectory() as directory:
        saved = Path(directory, "means.py")
        saved.write_text(dedent(script + _PRINT_PEAK), encoding="utf-8")
        yield [sys.executable, saved, path]


def _run(weigh: bool, command: list[Any]) -> Observed:
    answer, *peak = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    return Observed(answer, {"process_peak_mb": int(peak[0]) * 1024 / 1e6} if peak and weigh else {})


def _contender(name: str, script: str, weigh: bool = True, **more: Any) -> Contender:
    setup = partial(_command, script)
    return Contender(name, partial(_run, weigh), json.loads, setup, out_of_process=True, **more)


def ours(kind: str) -> Contender:
    return _contender(OURS, _OURS.format(kind=kind, options=""))


def ours_in_processes(kind: str) -> Contender:
    options = f', workers={CORES}, executor="process"'
    return _contender(OURS_IN_PROCESSES, _OURS.format(kind=kind, options=options), weigh=False)


def standard_library(kind: str) -> Contender:
    return _contender(STANDARD_LIBRARY, _LOOP.format(loop=_LOOP_HEADS[kind]))


DUCKDB = _contender("DuckDB", _DUCKDB.format(cores=CORES), needs=("duckdb",), peer="duckdb")
