#!/usr/bin/env bash
# Installs a copy of this checkout as users do, each time in a new environment, and runs the demo and a CSV job:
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

mkdir clone
cp -R "$repository"/{streamcombine,setup.py,pyproject.toml,MANIFEST.in,README.md,LICENSE,.gitignore} clone
rm -f clone/streamcombine/core/_native.*
git -C clone init -q
git -C clone add .
git -C clone -c user.name=streamcombine -c user.email= commit -q -m "A copy to install from"
uv build -q --python "$(command -v python3)" --out-dir dist clone
check cython dist/*.whl
check cython "git+file://$work/clone"
CC=false check python dist/*.tar.gz
