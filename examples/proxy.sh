# shellcheck shell=bash
# What nginx/run.sh, haproxy/run.sh and fleet/run.sh share. They read these variables:
#
#   PORT, BACKEND_PORT  on 127.0.0.1 (default 8443 and 8080)
#   WORKERS             nginx's processes (default: eight to a core) or HAProxy's threads (one to a core)
#   KEY_BITS            of the generated certificate (default 2048)
#   RUN_DIR             for sockets, keys and logs (default: a new temporary folder, removed at exit)
#   BUILD_DIR           where gpussl was built (default: build/)
#   GPUSSL_*            the provider's settings; GPUSSL_DEVICE=emulator works without a GPU

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export PATH=$PATH:/usr/sbin:$root/build/tools/servers/usr/sbin
export PORT=${PORT:-8443} BACKEND_PORT=${BACKEND_PORT:-8080}
BUILD_DIR=${BUILD_DIR:-$root/build}
daemon_pid=
temporary=

fail() {
  echo "$*" >&2
  exit 1
}

# stop_everything [PID]... ends the server, the daemon, and those others.
stop_everything() {
  local server pid
  if server=$(cat "$RUN_DIR/server.pid" 2>/dev/null) && kill "$server" 2>/dev/null; then
    for _ in {1..600}; do
      is_running "$server" || break
      sleep 0.1
    done
  fi
  for pid in $daemon_pid "$@"; do
    if kill "$pid" 2>/dev/null; then wait "$pid" || true; fi
  done
  [ -z "$temporary" ] || rm -rf "$temporary"
}

is_running() { grep -qs '^State:.[^Z]' "/proc/$1/status"; }

# prepare PROGRAM makes the folder, the certificate and the environment.
prepare() {
  command -v "$1" >/dev/null || fail "$1 is not installed; on Debian or Ubuntu: apt-get install $1"
  [ -x "$BUILD_DIR/gpussl" ] || fail "gpussl is not built; run examples/quickstart.sh first"
  [ -n "${RUN_DIR:-}" ] || { RUN_DIR=$(mktemp -d) && temporary=$RUN_DIR; }
  trap stop_everything EXIT
  trap 'exit 0' INT TERM
  mkdir -p "$RUN_DIR/certs" "$RUN_DIR/conf.d"
  chmod 755 "$RUN_DIR" # Workers that have dropped root must reach the socket.
  (umask 077 && openssl req -x509 -newkey "rsa:${KEY_BITS:-2048}" -nodes -subj /CN=localhost \
    -keyout - 2>/dev/null >"$RUN_DIR/certs/localhost.pem")
  export RUN_DIR OPENSSL_CONF=$BUILD_DIR/openssl.cnf GPUSSL_SOCKET=$RUN_DIR/gpussl.sock
}

# start_daemon does nothing if one already serves the folder's socket.
start_daemon() {
  local group=()
  "$BUILD_DIR/gpussl" status >/dev/null 2>&1 && return
  [ "$(id -u)" != 0 ] || group=(--group nogroup) # The workers' group.
  "$BUILD_DIR/gpussl" serve --device "${GPUSSL_DEVICE:-auto}" --socket "$GPUSSL_SOCKET" \
    "${group[@]}" &
  daemon_pid=$!
  until "$BUILD_DIR/gpussl" status >/dev/null 2>&1; do
    if ! is_running "$daemon_pid"; then
      echo "The daemon did not start, so the CPU will do the work." >&2
      return
    fi
    sleep 0.1
  done
}

start_nginx() {
  # A reload runs old and new workers together, and nginx allows 1,024 processes.
  local workers=${WORKERS:-$(($(nproc) > 32 ? 256 : 8 * $(nproc)))}
  sed -e "s/@PORT@/$PORT/; s/@BACKEND_PORT@/$BACKEND_PORT/; s/@WORKERS@/$workers/" \
    "$root/examples/nginx/nginx.conf" >"$RUN_DIR/nginx.conf"
  # A binary upgrade needs nginx's full path. It passes on only the variables that `env` names.
  "$(command -v nginx)" -p "$RUN_DIR" -c nginx.conf -g "$(printf 'env %s; ' "${!GPUSSL_@}")" \
    2>>"$RUN_DIR/error.log" || fail "$(cat "$RUN_DIR/error.log")"
}

serve_until_interrupted() {
  local report
  # The server is still detaching itself and starting its workers.
  for _ in {1..300}; do
    report=$("$BUILD_DIR/gpussl" check --pid "$(cat "$RUN_DIR/server.pid" 2>/dev/null)" 2>&1) && break
    sleep 0.1
  done
  head -n 1 <<<"$report"
  cat <<TEXT
Try:   curl -k https://127.0.0.1:$PORT/
Watch: $BUILD_DIR/gpussl status --socket $GPUSSL_SOCKET --watch
Ready; Ctrl-C stops everything.
TEXT
  while true; do
    sleep 1 &
    wait $!
  done
}
