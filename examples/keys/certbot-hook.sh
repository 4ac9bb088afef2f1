#!/usr/bin/env bash
# A deploy hook for certbot. It gives each new key to the gpussl daemon, writes the reference and
# the certificates to one file, $REFERENCES/NAME.pem, and reloads the server. NAME is certbot's name
# for the certificate. The key that it replaces works for another day, for the server's old workers.
#
#   install certbot-hook.sh /etc/letsencrypt/renewal-hooks/deploy/gpussl
set -euo pipefail

: "${SERVER_USER:=www-data}"
: "${REFERENCES:=/etc/gpussl/references}"
: "${KEYS:=/var/lib/gpussl/keys}"
: "${CHECK:=nginx -q -t}"
: "${RELOAD:=systemctl reload nginx}"

lineage=${RENEWED_LINEAGE:?certbot sets this to a folder in /etc/letsencrypt/live}
name=$(basename "$lineage")

options=()
if gpussl key list --keys "$KEYS" -- "$name" >/dev/null 2>&1; then
  # A server that cannot reload would outlive the old key's grace.
  sh -c "$CHECK"
else
  options=(--allow "$SERVER_USER")
fi

(umask 022 && mkdir -p "$REFERENCES")
gpussl key add --keys "$KEYS" --replace "${options[@]}" --in "$lineage/privkey.pem" \
  --cert "$lineage/fullchain.pem" --out "$REFERENCES/$name.pem" -- "$name"
sh -c "$RELOAD"
