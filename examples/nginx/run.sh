#!/usr/bin/env bash
# Starts the daemon and nginx on loopback, until Ctrl-C. ../proxy.sh lists the variables.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=examples/proxy.sh
source "$here/../proxy.sh"

prepare nginx
start_daemon
# A reload runs old and new workers together, and nginx allows 1,024 processes.
workers=${WORKERS:-$(($(nproc) > 32 ? 256 : 8 * $(nproc)))}
sed -e "s/@PORT@/$PORT/; s/@BACKEND_PORT@/$BACKEND_PORT/; s/@WORKERS@/$workers/" \
  "$here/nginx.conf" >"$RUN_DIR/nginx.conf"
# A binary upgrade needs nginx's full path. It passes on only the variables that `env` names.
"$(command -v nginx)" -p "$RUN_DIR" -c nginx.conf -g "$(printf 'env %s; ' "${!GPUSSL_@}")" \
  2>>"$RUN_DIR/error.log" || fail "$(cat "$RUN_DIR/error.log")"
serve_until_interrupted
