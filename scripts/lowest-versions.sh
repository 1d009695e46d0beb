#!/usr/bin/env bash
# Runs the connectors' tests with each dependency at the lowest version that pyproject.toml allows.
# Usage: lowest-versions.sh DIRECTORY [pytest arguments]. The environment is made in DIRECTORY.
# Needs uv, redis-server, and Python 3.11 or 3.12: the oldest releases have no wheels for a later one.
# The package runs from this checkout, with the extension that is built in it.
set -euo pipefail

environment=$(realpath -m "${1:?give a directory for the environment}")
shift
cd "$(dirname "$0")/.."

uv venv -q --allow-existing --python "$(command -v python3)" "$environment"
# shellcheck source=/dev/null
source "$environment/bin/activate"
# Only our own dependencies are held down. The test tools are the newest that fit them.
uv pip compile -q pyproject.toml --extra all --no-deps --resolution lowest-direct >"$environment/lowest.txt"
uv pip install -q -r "$environment/lowest.txt" -r pyproject.toml --extra test
export PYTHONPATH=$PWD

[ $# -gt 0 ] || set -- -n auto tests/test_{read_*,sinks,sink_values,kafka*,redis,prometheus,cli,jit,serializers}.py
python -m pytest -q "$@"
