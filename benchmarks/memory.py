"""Resident memory of this process, in MB. Child processes are not counted."""

import ctypes
import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

SAMPLE_SECONDS = 0.01


def resident_mb() -> float:
    return psutil.Process().memory_info().rss / 1e6


def release_free_memory() -> None:
    """Pages freed while building the input would be reused unseen, and hide growth."""
    gc.collect()
    if pyarrow := sys.modules.get("pyarrow"):
        pyarrow.default_memory_pool().release_unused()
    if sys.platform == "linux":
        with suppress(AttributeError):  # Only glibc has it.
            ctypes.CDLL(None).malloc_trim(0)


def _high_water_mb() -> float:
    """The kernel's own record of the peak, or zero where there is none."""
    with suppress(OSError):
        for line in Path("/proc/self/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024 / 1e6
    return 0.0


@contextmanager
def peak_growth(figures: dict[str, float]) -> Iterator[None]:
    """Sets `figures["peak_mb"]` to the most that memory rose above its level at the start of the block."""
    release_free_memory()
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    earlier_high_water = _high_water_mb()
    samples = [resident_mb()]
    finished = threading.Event()

    def sample() -> None:
        while not finished.wait(SAMPLE_SECONDS):
            samples.append(resident_mb())

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield
    finally:
        finished.set()
        sampler.join()
    samples.append(resident_mb())
    # Sampling misses a spike while the GIL is held; the kernel does not.
    if (high_water := _high_water_mb()) > earlier_high_water:
        samples.append(high_water)
    figures["peak_mb"] = max(samples) - samples[0]
