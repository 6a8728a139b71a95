#!/bin/sh
# Makes sure that the named programs are there: on PATH, or from conda-forge into .tools, or from the system's packages.
set -eu
tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
PATH=$PATH:$tools/bin:$tools/valkey/bin

have() {
    command -v "$1" >/dev/null || case $1 in
        redis-server) command -v valkey-server >/dev/null ;;
        chromium) command -v chromium-browser >/dev/null || command -v google-chrome >/dev/null ;;
        *) false ;;
    esac
}

missing() { for program in "$@"; do have "$program" || echo "$program"; done; }

conda_package() {
    case $1 in
        kube-*) echo kubernetes-server=1.34.3 ;;
        kubectl) echo kubernetes-client=1.34.3 ;;
        helm) echo kubernetes-helm ;;
        chromium | valkey-server | promtool) ;;
        *) echo "$1" ;;
    esac
}

conda=$(command -v micromamba || command -v mamba || command -v conda || true)
packages=$(for program in $(missing "$@"); do conda_package "$program"; done | sort -u)
if [ -n "$packages" ] && [ -n "$conda" ]; then
    echo "Installing into .tools:" $packages >&2
    [ -d "$tools/conda-meta" ] && verb=install || verb=create
    "$conda" "$verb" --yes --quiet --prefix "$tools" --override-channels --channel conda-forge $packages >&2
fi

# Valkey's package also has a redis-server, so it gets a prefix of its own.
if [ -n "$conda" ] && missing "$@" | grep -qx valkey-server; then
    echo "Installing into .tools/valkey: valkey-server" >&2
    "$conda" create --yes --quiet --prefix "$tools/valkey" --override-channels --channel conda-forge valkey-server >&2
fi

# conda-forge's Prometheus lacks promtool. Debian's is unpacked, since installing it would start a server.
if missing "$@" | grep -qx promtool && command -v apt-get >/dev/null; then
    echo "Unpacking promtool into .tools" >&2
    [ "$(id -u)" != 0 ] || apt-get update -qq >&2
    scratch=$(mktemp -d)
    (cd "$scratch" && apt-get download -qq prometheus >&2 && dpkg-deb --extract prometheus_*.deb .)
    mkdir -p "$tools/bin"
    mv "$scratch/usr/bin/promtool" "$tools/bin"
    rm -rf "$scratch"
fi

for program in $(missing "$@"); do
    case $program in redis-server | chromium | openssl) ;; *) continue ;; esac
    if command -v apt-get >/dev/null && [ "$(id -u)" = 0 ]; then
        echo "Installing $program with apt" >&2
        apt-get update -qq >&2
        DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$program" >/dev/null
    elif [ "$program" = redis-server ] && command -v brew >/dev/null; then
        brew install redis >&2
    fi
done

left=$(missing "$@")
if [ -n "$left" ]; then
    echo "Missing:" $left >&2
    echo "Put them on PATH (on Debian: sudo apt install redis-server chromium), or install micromamba," >&2
    echo "with which this script gets all but chromium and promtool from conda-forge." >&2
    exit 1
fi
