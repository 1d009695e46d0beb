"""The time of `import streamcombine` in a fresh interpreter."""

import subprocess
import sys

from ..model import OURS, Contender, Dataset, Observed, Target, Workload

SCRIPT = """
import time
began = time.perf_counter()
import streamcombine
print(1000 * (time.perf_counter() - began), streamcombine.Sum().create_combiner(7))
"""


def import_afresh(script: str) -> Observed:
    milliseconds, total = subprocess.check_output([sys.executable, "-c", script]).split()
    return Observed({"total": int(total)}, {"import_ms": float(milliseconds)})


WORKLOADS = [
    Workload(
        "import",
        "Importing the package, asyncio included",
        lambda scale: Dataset(1, SCRIPT, lambda: {"total": 7}),
        [Contender(OURS, import_afresh, out_of_process=True)],
        [Target("limit", 100, figure="import_ms")],
    )
]
