#!/usr/bin/env bash
# Starts the daemon and nginx on loopback, until Ctrl-C. ../proxy.sh lists the variables.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=examples/proxy.sh
source "$here/../proxy.sh"

prepare nginx
start_daemon
start_nginx
serve_until_interrupted
