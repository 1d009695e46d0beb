"""The mean price in each shop, from a file to standard output, in a process of its own."""

import json
import subprocess
import sys
from functools import partial
from pathlib import Path

from ..model import CORES, OURS, Contender, Observed

# The operating system's figure for a child includes its parent's memory at the fork. This one does not.
_PRINT_PEAK = """
import atexit, sys
if sys.platform == "linux":
    peak = lambda: open("/proc/self/status").read().split("VmHWM:")[1].split()[0]
    atexit.register(lambda: print(peak(), file=sys.stderr))
"""
_OURS = """
from streamcombine.cli import main
sys.argv[1:] = ["run", sys.argv[1], "--key", "shop", "--agg", "price=mean:price", "--quiet"]
main()
"""
_DUCKDB = f"""
import duckdb, json
connection = duckdb.connect(config={{"threads": {CORES}}})
connection.execute("SET enable_progress_bar = false")
means = connection.execute(f"SELECT shop, avg(price) FROM '{{sys.argv[1]}}' GROUP BY shop")
for shop, price in means.fetchall():
    print(json.dumps({{"shop": shop, "price": price}}))
"""


def _run(script: str, path: Path) -> Observed:
    command = [sys.executable, "-c", _PRINT_PEAK + script, path]
    finished = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    peak = finished.stderr.split()[-1:]
    return Observed(finished.stdout, {"process_peak_mb": int(peak[0]) * 1024 / 1e6} if peak else {})


def _by_shop(printed: str) -> dict[str, float]:
    return {row["shop"]: float(row["price"]) for row in map(json.loads, printed.splitlines())}


COMMAND = Contender(OURS, partial(_run, _OURS), _by_shop, out_of_process=True)
DUCKDB = Contender(
    "DuckDB", partial(_run, _DUCKDB), _by_shop, needs=("duckdb",), peer="duckdb", out_of_process=True
)
