#!/usr/bin/env bash
# Builds a copy of the extension with AddressSanitizer and UBSan, and runs the core's tests on it.
# Needs Linux, GCC, and an environment with Cython and the test extra. Arguments replace the list of tests.
set -euo pipefail

python=${PYTHON:-python}
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT

cd "$(dirname "$0")/.."
cp -R streamcombine tests setup.py pyproject.toml README.md LICENSE "$copy"
cd "$copy"
rm -f streamcombine/core/_native.*

export STREAMCOMBINE_REQUIRE_EXTENSIONS=1
unset STREAMCOMBINE_NO_EXTENSIONS
sanitizers="-fsanitize=address,undefined -fno-sanitize-recover=all"
# Python's own flags make signed overflow wrap, which would hide it; other compilers promise no such thing.
CC=gcc CFLAGS="$sanitizers -O1 -fno-omit-frame-pointer -fno-wrapv" LDFLAGS="$sanitizers" \
    "$python" setup.py -q build_ext -i

[ $# -gt 0 ] || set -- tests/core/test_{core_twins,fast_paths,sketches,hostile,keys}.py \
    tests/arrow/test_{arrow,arrow_output}.py tests/combiners/test_combiners.py \
    tests/windows/test_windows.py tests/state/test_spill.py \
    tests/compiler/test_{subset,random_functions,columns,expr}.py

# libstdc++ is loaded first so that C++ exceptions in pyarrow and DuckDB can be intercepted. The interpreter
# keeps memory at exit, so leaks are left to tests/core/test_hostile.py. A report goes straight to the terminal.
LD_PRELOAD="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)" \
    ASAN_OPTIONS=detect_leaks=0 UBSAN_OPTIONS=print_stacktrace=1 PYTHONMALLOC=malloc \
    "$python" -m pytest -q -m "slow or not slow" --capture=sys --timeout=900 "$@"
