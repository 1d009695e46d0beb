#!/usr/bin/env bash
# Runs a command in a network namespace that has only loopback, set up so that Ray can be started in it.
# Ray and MinIO reach outward by default, even with their reports off. Needs Linux, unshare and ip.
set -euo pipefail

if [ -z "${STREAMCOMBINE_ON_LOOPBACK:-}" ]; then
    [ "$(id -u)" = 0 ] && flags=-n || flags=-rn
    STREAMCOMBINE_ON_LOOPBACK=1 exec unshare "$flags" bash "$0" "$@"
fi

PATH=$PATH:/usr/sbin:/sbin ip link set lo up
HOME=$(mktemp -d)
trap 'rm -rf "$HOME"' EXIT
echo 'provider: {type: local}' >"$HOME/ray_bootstrap_config.yaml"
export HOME RAY_TMPDIR=$HOME RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=file:///dev/null
"$@"
