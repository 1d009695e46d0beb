"""The time of `import streamcombine` in a fresh interpreter, and of all that a first run loads."""

import subprocess
import sys

from ..model import OURS, Contender, Dataset, Observed, Target, Workload

SCRIPT = """
from time import perf_counter
began = perf_counter()
import streamcombine as stc
imported = perf_counter()
totals = stc.run_sync(stc.combine_by_key([("a", 3), ("a", 4)], stc.Sum()))
print(imported - began, perf_counter() - began, totals["a"])
"""


def start_afresh(script: str) -> Observed:
    imported, answered, total = map(float, subprocess.check_output([sys.executable, "-c", script]).split())
    return Observed({"a": total}, {"import_ms": 1000 * imported, "first_answer_ms": 1000 * answered})


WORKLOADS = [
    Workload(
        "import",
        "Importing the package; and from there to a first answer, which loads asyncio and the engine",
        lambda scale: Dataset(2, SCRIPT, lambda: {"a": 7}),
        [Contender(OURS, start_afresh, out_of_process=True)],
        [Target("limit", 100, figure="import_ms"), Target("limit", figure="first_answer_ms")],
    )
]
