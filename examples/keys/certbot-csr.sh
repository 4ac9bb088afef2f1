#!/usr/bin/env bash
# Gets or renews the certificate of a key that never leaves the gpussl daemon, and reloads the
# server. The key's reference is $REFERENCES/NAME.pem, and gains the certificates. certbot does not
# renew such a certificate by itself, so run this daily: it does nothing until renewal is due.
#
#   certbot-csr.sh www example.com,www.example.com --webroot -w /var/www/html
set -euo pipefail

: "${REFERENCES:=/etc/gpussl/references}"
: "${KEYS:=/var/lib/gpussl/keys}"
: "${DAYS_BEFORE_EXPIRY:=30}"
: "${RELOAD:=systemctl reload nginx}"

if [ $# -lt 2 ]; then
  echo "usage: $0 NAME DOMAIN[,DOMAIN]... [CERTBOT_OPTION]..." >&2
  exit 2
fi
name=$1 domains=$2 reference=$REFERENCES/$1.pem
shift 2

# The mark outlasts a reload that fails, so that the next run tries again.
mark=$reference.reload
reload() {
  sh -c "$RELOAD"
  rm "$mark"
}

is_good() {
  local domain
  openssl x509 -in "$reference" -noout -checkend $((DAYS_BEFORE_EXPIRY * 86400)) || return
  IFS=, read -ra list <<<"$domains"
  for domain in "${list[@]}"; do
    openssl x509 -in "$reference" -noout -checkhost "$domain" | grep -F ' does match ' || return
  done
}

if is_good >/dev/null 2>&1; then
  [ ! -e "$mark" ] || reload
  exit 0
fi

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
openssl req -new -key "$reference" -subj / -addext "subjectAltName=DNS:${domains//,/,DNS:}" \
  -out "$scratch/request.pem"
certbot certonly --non-interactive --csr "$scratch/request.pem" --cert-path "$scratch/cert.pem" \
  --chain-path "$scratch/chain.pem" --fullchain-path "$scratch/fullchain.pem" "$@"
touch "$mark"
gpussl key certify --keys "$KEYS" --cert "$scratch/fullchain.pem" --out "$reference" -- "$name"
reload
