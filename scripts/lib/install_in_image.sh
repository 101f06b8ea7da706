#!/bin/sh
# Installs packages in an image, and leaves nothing of apt's behind.
set -eu
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends ca-certificates "$@"
rm -rf /var/cache/apt/* /var/lib/apt/lists/*
