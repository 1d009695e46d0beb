"""Tables, kernels, hashing and record intake: the per-record work.

`_native` (Cython) and `pure` implement the primitives of interface.py; the other modules here are shared
by both. Callers reach the primitives as `core.backend.Name`, at the time of use.
"""

import os
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from streamcombine.core import pure
from streamcombine.core.interface import Backend
from streamcombine.errors import MissingExtraError
from streamcombine.wording import log


def _why_not_compiled() -> str:
    root = Path(__file__).parents[2]
    if (root / "setup.py").exists():
        return (
            f"Python imported it from the source tree {root}, where it is not built; "
            "work in another directory, or run `pip install -e .` there"
        )
    return "it was not built when streamcombine was installed; install a C compiler, then streamcombine again"


def _was_installed_pure() -> bool:
    """Whether the extension was left out on purpose. A build that fails to compile is not marked pure."""
    from importlib.metadata import distributions  # slow to import, and seldom needed

    wheels = (found.read_text("WHEEL") or "" for found in distributions(name="streamcombine"))
    return any("Root-Is-Purelib: true" in wheel for wheel in wheels)


def _pick() -> Backend:
    if os.environ.get("STREAMCOMBINE_NO_EXTENSIONS") == "1":
        return pure
    if find_spec(f"{__name__}._native"):
        # An extension that is present but broken raises here, rather than fall back unnoticed.
        return import_module(f"{__name__}._native")
    if os.environ.get("STREAMCOMBINE_REQUIRE_EXTENSIONS") == "1":
        raise MissingExtraError(
            f"STREAMCOMBINE_REQUIRE_EXTENSIONS=1, but the extension is missing: {_why_not_compiled()}"
        )
    if not _was_installed_pure():
        log.warning(
            "streamcombine is using its slower pure-Python core, since the compiled one is missing: %s. "
            "To choose the slower core, set STREAMCOMBINE_NO_EXTENSIONS=1",
            _why_not_compiled(),
        )
    return pure


backend = _pick()
