#!/usr/bin/env bash
# Builds a copy of the extension with AddressSanitizer and UBSan, and runs the core's tests on it; or, given
# --threads, with ThreadSanitizer, for the tests of threads. Further arguments replace the list of tests.
# Needs Linux, GCC, and an environment with Cython and the test extra.
set -euo pipefail

python=${PYTHON:-python}
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT

cd "$(dirname "$0")/.."
cp -R benchmarks examples streamcombine tests setup.py pyproject.toml README.md LICENSE "$copy"
cd "$copy"
rm -f streamcombine/core/_native.*

export STREAMCOMBINE_REQUIRE_EXTENSIONS=1
unset STREAMCOMBINE_NO_EXTENSIONS
if [ "${1:-}" = --threads ]; then
    shift
    sanitizers=-fsanitize=thread runtime=libtsan.so
    # It cannot follow a child that is forked from several threads.
    [ $# -gt 0 ] || set -- tests/runtime/test_{threads,flow}.py tests/connectors/files/test_{scanner,folders}.py -k "not forked"
else
    sanitizers="-fsanitize=address,undefined -fno-sanitize-recover=all" runtime=libasan.so
    [ $# -gt 0 ] || set -- tests/core/test_{core_twins,fast_paths,sketches,hostile,keys}.py \
        tests/arrow/test_{arrow,arrow_output}.py tests/combiners/test_combiners.py \
        tests/windows/test_windows.py tests/state/test_spill.py \
        tests/compiler/test_{subset,random_functions,columns,expr}.py \
        tests/connectors/files/{test_scanner,parquet/test_parquet_spans}.py \
        tests/api/test_collect.py tests/runtime/test_{threads,flow,reads}.py tests/state/test_dedupe.py -k "not forked"
fi

# Python's own flags make signed overflow wrap, which would hide it; other compilers promise no such thing.
CC=gcc CFLAGS="$sanitizers -O1 -fno-omit-frame-pointer -fno-wrapv" LDFLAGS="$sanitizers" \
    "$python" setup.py -q build_ext -i

# libstdc++ is loaded first so that C++ exceptions in pyarrow and DuckDB can be intercepted. The interpreter
# keeps memory at exit, so leaks are left to tests/core/test_hostile.py. A report goes straight to the terminal.
# Other libraries are not built for ThreadSanitizer, which would take their own atomics for races.
LD_PRELOAD="$(gcc -print-file-name=$runtime) $(gcc -print-file-name=libstdc++.so)" \
    ASAN_OPTIONS=detect_leaks=0 UBSAN_OPTIONS=print_stacktrace=1 PYTHONMALLOC=malloc \
    TSAN_OPTIONS="halt_on_error=1 ignore_noninstrumented_modules=1" \
    "$python" -m pytest -q -m "slow or not slow" --capture=sys --timeout=900 "$@"
