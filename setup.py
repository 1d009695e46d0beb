"""Builds the compiled core. Everything else is declared in pyproject.toml."""

import os
import sys
from glob import glob

from setuptools import Extension, setup


def extensions():
    if os.environ.get("STREAMCOMBINE_NO_EXTENSIONS") == "1":
        return []
    from Cython.Build import cythonize

    # A fused multiply-add would round differently from the pure-Python core.
    flags = [] if sys.platform == "win32" else ["-ffp-contract=off", "-g0"]
    core = Extension(
        "streamcombine.core._native",
        ["streamcombine/core/native/_native.pyx"],
        include_dirs=["streamcombine/core/native"],
        depends=glob("streamcombine/core/native/*.h"),
        extra_compile_args=flags,
    )
    built = cythonize([core], build_dir="build")
    for extension in built:  # cythonize() does not carry `optional` over
        extension.optional = os.environ.get("STREAMCOMBINE_REQUIRE_EXTENSIONS") != "1"
    return built


setup(ext_modules=extensions())
