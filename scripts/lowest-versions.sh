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

[ $# -gt 0 ] || set -- -n auto -m "slow or not slow" --ignore tests/connectors/test_spark.py tests/connectors \
    tests/cli/test_cli_live.py tests/compiler/test_jit.py tests/state/test_serializers.py
python -m pytest -q "$@"
