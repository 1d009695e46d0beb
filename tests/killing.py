"""Killing a job at a random moment."""

import subprocess
import sys
from contextlib import suppress

from tests.support import ROOT, python_environment


def was_killed(module, arguments, chance, within=0.25):
    """Runs a module that prints a line once it has started, on either backend. False if it ended first."""
    with subprocess.Popen(
        [sys.executable, "-m", module, *map(str, arguments)],
        cwd=ROOT,
        env=python_environment(STREAMCOMBINE_NO_EXTENSIONS=chance.choice("01")),
        stdout=subprocess.PIPE,
    ) as process:
        if chance.random() < 0.8:  # or else the kill may fall on the restoring
            process.stdout.readline()
        with suppress(subprocess.TimeoutExpired):
            process.wait(chance.uniform(0, within))
        process.kill()
    assert process.returncode in (0, -9)
    return process.returncode != 0
