#!/usr/bin/env bash
# Runs a whole fleet on loopback until Ctrl-C: a daemon that has the key, two gateways, a relay, and
# nginx with only a reference. It needs no GPU. ../proxy.sh lists the variables, and there is one more:
#
#   GATEWAY_PORTS  on 127.0.0.1 (default "9837 9838")
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=examples/proxy.sh
source "$here/../proxy.sh"

prepare nginx
gpussl=$BUILD_DIR/gpussl
centre=$RUN_DIR/gpu-host
others=()
trap 'stop_everything "${others[@]}"' EXIT

# start COMMAND... runs one of gpussl's in the background.
start() {
  "$gpussl" "$@" &
  others+=($!)
}

# nginx's workers are nobody if root starts it.
user=$(id -un) group=()
[ "$(id -u)" != 0 ] || { user=nobody && group=(--group nogroup); }

echo "== The GPU host takes the key, and leaves a reference in its place"
site=$RUN_DIR/certs/localhost.pem
mkdir -m 700 "$centre"
"$gpussl" key add www --keys "$centre/keys" --in "$site" --out "$site.ref" --allow "$user@web*"
mv "$site.ref" "$site"
"$gpussl" fleet init "$centre/fleet" --name 127.0.0.1
start serve --socket "$centre/gpussl.sock" --device "${GPUSSL_DEVICE:-auto}" --keys "$centre/keys" \
  --gateway-socket "$centre/gateway.sock" --audit "$centre/audit.jsonl"
gateways=()
for port in ${GATEWAY_PORTS:-9837 9838}; do
  start gateway --listen "127.0.0.1:$port" --identity "$centre/fleet/gateway.pem" \
    --socket "$centre/gateway.sock"
  gateways+=("127.0.0.1:$port")
done

echo "== The front end web1 has an identity, a relay and nginx"
"$gpussl" fleet invite "$centre/fleet" web1 --out "$RUN_DIR/web1.pem"
start serve --socket "$GPUSSL_SOCKET" "${group[@]}" --remote "${gateways[@]}" \
  --identity "$RUN_DIR/web1.pem"
until [ "$("$gpussl" status --prometheus 2>/dev/null | grep -c '^gpussl_remote_gateway_up.* 1$')" = ${#gateways[@]} ]; do
  for pid in "${others[@]}"; do is_running "$pid" || fail "A part of the fleet did not start."; done
  sleep 0.1
done
start_nginx

echo "Audit: tail -f $centre/audit.jsonl"
echo "Hosts: $gpussl status --socket $centre/gpussl.sock"
echo "Fail:  kill ${others[1]} # One of the gateways."
serve_until_interrupted
