#!/bin/sh
# Prints a release's three Secrets, newly made:  deploy/make-secrets.sh [RELEASE [NAMESPACE]] | kubectl create -f -
# The defaults are those of deploy/berth.yaml.
set -eu
release=${1:-berth} namespace=${2:-berth}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

secret() {
    printf -- '---\napiVersion: v1\nkind: Secret\nmetadata: {name: %s, namespace: "%s"}\ndata:\n' "$release-$1" "$namespace"
    shift
    for file in "$@"; do printf '  %s: %s\n' "$file" "$(openssl base64 -A <"$file")"; done
}

certificate() {
    openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -subj /CN=berth -addext "subjectAltName=IP:127.0.0.1,IP:::1,$2" \
        -keyout tls.key -out tls.crt 2>/dev/null
    cp tls.crt ca.crt
    secret "$1" tls.crt tls.key ca.crt
}

certificate tls "$(printf "DNS:$release-%s," watcher queue worker binder estimator)DNS:$release-rebalancer"
certificate gateway-tls "DNS:localhost,DNS:$release-gateway,DNS:$release-gateway.$namespace.svc"
for scope in read plan admin; do echo "$scope $(openssl rand -hex 20)"; done >tokens
printf %s "$(openssl rand -hex 20)" >redis-password
secret access tokens redis-password
