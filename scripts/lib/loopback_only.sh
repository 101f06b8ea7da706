#!/usr/bin/env bash
# Runs a command that starts Ray, in a network namespace that has only loopback.
#
# Ray's nodes take unauthenticated work on every address. Its head also asks the clouds' metadata
# addresses where it runs, even with usage statistics off, unless a file names the provider.
set -euo pipefail
HOME=$(mktemp --directory)
trap 'rm -rf "$HOME"' EXIT
echo 'provider: {type: local}' >"$HOME/ray_bootstrap_config.yaml"
unset KUBERNETES_SERVICE_HOST
export HOME RAY_TMPDIR=$HOME RAY_USAGE_STATS_ENABLED=0 FLWR_TELEMETRY_ENABLED=0
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 # This makes Ray call itself 127.0.0.1.
unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh "$@"
