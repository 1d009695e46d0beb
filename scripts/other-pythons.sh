#!/usr/bin/env bash
# Builds a copy of the extension for each Python, and runs the tests that depend on its bytecode.
# The builds take turns at the scanner's narrower paths, which a machine with AVX2 would never run.
# With --all, it makes an ordinary build and runs every test, which needs the servers that .ci/run installs.
# Usage: other-pythons.sh [--all] [VERSION or INTERPRETER]...   The default is 3.12 3.13 3.14.
# A version is looked for on the PATH, then in pyenv; else it is fetched with micromamba, or failing that uv.
# Needs uv and a C compiler.
set -euo pipefail

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$(dirname "$0")/.."
cp -R benchmarks docs examples scripts streamcombine tests setup.py pyproject.toml ./*.md LICENSE "$work"
cd "$work"
rm -f streamcombine/core/_native.*
export STREAMCOMBINE_REQUIRE_EXTENSIONS=1
unset STREAMCOMBINE_NO_EXTENSIONS

interpreter() {
    for found in "$1" "python$1" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$1".*/bin/python; do
        "$found" -c "import sys; print(sys.executable)" 2>/dev/null && return
    done
    if command -v micromamba >/dev/null; then
        micromamba create -q -y -p "$work/conda-$1" -c conda-forge "python=$1" >&2 &&
            echo "$work/conda-$1/bin/python"
    else
        echo "$1"
    fi
}

runs_all=false
if [ "${1:-}" = --all ]; then
    runs_all=true
    shift
fi
[ $# -gt 0 ] || set -- 3.12 3.13 3.14
paths=(-DSC_NO_AVX2 -U__SSE2__) turn=0
for wanted; do
    python=$(interpreter "$wanted")
    rm -rf venv
    uv venv -q --python "$python" venv
    venv/bin/python --version
    if $runs_all; then
        uv pip install -q --python venv -e ".[test,all]" --group lint matplotlib pyspark
        PATH=$work/venv/bin:$PATH pytest -q -n auto -m "slow or not slow"
        continue
    fi
    uv pip install -q --python venv -r pyproject.toml \
        cython setuptools hypothesis pyarrow pytest pytest-asyncio pytest-timeout
    # Unoptimized, the build takes seconds rather than a minute.
    CFLAGS="-O0 ${paths[turn++ % 2]}" venv/bin/python setup.py -q build_ext -i
    venv/bin/python -m pytest -q tests/compiler/test_{subset,random_functions,columns,expr}.py \
        tests/connectors/files/test_scanner.py
done
