#!/bin/sh
# Prints the three Secrets that deploy/berth.yaml needs, newly made:  deploy/make-secrets.sh | kubectl create -f -
set -eu
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

secret() {
    printf -- '---\napiVersion: v1\nkind: Secret\nmetadata: {name: berth-%s, namespace: berth}\ndata:\n' "$1"
    shift
    for file in "$@"; do printf '  %s: %s\n' "$file" "$(openssl base64 -A <"$file")"; done
}

certificate() {
    openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -subj /CN=berth -addext "subjectAltName=IP:127.0.0.1,$2" \
        -keyout tls.key -out tls.crt 2>/dev/null
    cp tls.crt ca.crt
    secret "$1" tls.crt tls.key ca.crt
}

certificate tls DNS:berth-watcher,DNS:berth-queue,DNS:berth-worker,DNS:berth-binder,DNS:berth-estimator,DNS:berth-rebalancer
certificate gateway-tls DNS:localhost,DNS:berth-gateway,DNS:berth-gateway.berth.svc
for scope in read plan admin; do echo "$scope $(openssl rand -hex 20)"; done >tokens
printf %s "$(openssl rand -hex 20)" >redis-password
secret access tokens redis-password
