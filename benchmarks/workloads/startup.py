"""The time to a first answer in a fresh interpreter, importing included."""

import subprocess
import sys

from ..model import OURS, Contender, Dataset, Observed, Target, Workload

SCRIPT = """
from time import perf_counter
began = perf_counter()
import streamcombine as stc
totals = stc.run_sync(stc.combine_by_key([("a", 3), ("a", 4)], stc.Sum()))
print(perf_counter() - began, totals["a"])
"""


def start_afresh(script: str) -> Observed:
    answered, total = map(float, subprocess.check_output([sys.executable, "-c", script]).split())
    return Observed({"a": total}, {"first_answer_ms": 1000 * answered})


WORKLOADS = [
    Workload(
        "first-answer",
        "From before the import to the answer of a first small job, in a fresh interpreter",
        lambda scale: Dataset(2, SCRIPT, lambda: {"a": 7}),
        [Contender(OURS, start_afresh, out_of_process=True)],
        [Target("limit", figure="first_answer_ms")],
    )
]
