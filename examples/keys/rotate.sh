#!/usr/bin/env bash
# Replaces the held keys of any number of sites, with no failed handshake. FOLDER has a file
# NAME.pem for each, with its new key and certificates. The server takes both its key and its
# certificates from $REFERENCES/NAME.pem. If one file is wrong, no key is replaced.
#
#   rotate.sh FOLDER
set -euo pipefail

: "${REFERENCES:=/etc/gpussl/references}"
: "${KEYS:=/var/lib/gpussl/keys}"
: "${CHECK:=nginx -q -t}"
: "${RELOAD:=systemctl reload nginx}"

folder=${1:?give the folder of the new keys}
files=("$folder"/*.pem)
names=("${files[@]##*/}")
names=("${names[@]%.pem}")

# A mistyped name would be added as a new key, and a key alone would leave its site no certificate.
gpussl key list --keys "$KEYS" -- "${names[@]}" >/dev/null
for file in "${files[@]}"; do
  if ! grep -q 'BEGIN CERTIFICATE' "$file"; then
    echo "$file has no certificate" >&2
    exit 1
  fi
done

# A server that cannot reload would outlive the old keys' grace.
sh -c "$CHECK"
gpussl key add --keys "$KEYS" --replace --in "$folder/{}.pem" --out "$REFERENCES/{}.pem" \
  -- "${names[@]}"
# The old workers sign with the old keys until they exit. Those keys work for a day.
sh -c "$RELOAD"
