#!/usr/bin/env bash
# Installs the last commit as users do, each time in a new environment, and runs the demo and a CSV job:
# from a wheel that is built from the source archive, from a git URL, and with no C compiler. Needs uv and git.
set -euo pipefail

repository=$(realpath "$(dirname "$0")/..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH VIRTUAL_ENV STREAMCOMBINE_NO_EXTENSIONS STREAMCOMBINE_REQUIRE_EXTENSIONS
export CFLAGS=${CFLAGS:--O0} # unoptimized, a build takes seconds rather than a minute
printf 'shop,amount\nnorth,3\nnorth,4\n' >sales.csv

check() {
    local backend=$1
    shift
    rm -rf venv
    uv venv -q --python "$(command -v python3)" venv
    uv pip install -q --python venv --refresh-package streamcombine "$@"
    [ "$(venv/bin/python -c 'import streamcombine; print(streamcombine.BACKEND)')" = "$backend" ]
    venv/bin/streamcombine demo >/dev/null
    [ "$(venv/bin/streamcombine run sales.csv -q -k shop -a sum:amount)" = '{"shop":"north","sum_amount":7}' ]
    echo "$* works, on the $backend core"
}

git clone -q "$repository" clone
uv build -q --python "$(command -v python3)" --out-dir dist clone
check cython dist/*.whl
check cython "git+file://$repository"
CC=false check python dist/*.tar.gz
