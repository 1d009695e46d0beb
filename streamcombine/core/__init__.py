"""Tables, kernels, hashing and record intake: the per-record work.

`_native` (Cython) and `pure` implement the same few primitives; the other modules here are shared
by both. Callers reach the primitives as `core.backend.Name`, at the time of use.
"""

import os
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

from streamcombine.errors import MissingExtraError


def _pick() -> ModuleType:
    wanted = os.environ.get("STREAMCOMBINE_NO_EXTENSIONS") != "1"
    if wanted and find_spec(f"{__name__}._native"):
        # An extension that is present but broken raises here, rather than fall back unnoticed.
        return import_module(f"{__name__}._native")
    if wanted and os.environ.get("STREAMCOMBINE_REQUIRE_EXTENSIONS") == "1":
        raise MissingExtraError(
            "STREAMCOMBINE_REQUIRE_EXTENSIONS=1, but the compiled extension is not built; "
            "reinstall streamcombine with a C compiler available"
        )
    return import_module(f"{__name__}.pure")


if TYPE_CHECKING:
    from streamcombine.core import pure as backend
else:
    backend = _pick()

__all__ = ["backend"]
