#!/bin/sh
# Runs a command with a container engine behind `docker` and `docker-compose`.
#
# That is Docker, with the real base images, if it answers. Otherwise, or with STAND_INS=1, it is podman in a network
# namespace of its own, with stand-ins for the base images that are made from Debian's packages. That needs root.
# The stand-ins are kept in CONTAINERS_DIR for the next run.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)

if [ -z "${STAND_INS:-}" ] && docker info >/dev/null 2>&1; then
    exec "$@"
fi

for program in docker podman runc debootstrap ip nsenter iptables; do
    command -v $program >/dev/null && [ "$(id -u)" = 0 ] && continue
    echo "Start Docker. Without it, run this as root, with the docker client and these Debian packages:" >&2
    echo "  podman buildah runc netavark aardvark-dns iptables iproute2 catatonit debootstrap" >&2
    exit 1
done

dir=${CONTAINERS_DIR:-$root/.tools/containers}
run=$(mktemp -d)  # a socket's path must be short
namespace=berth-$$
mkdir -p "$dir"
export CONTAINERS_CONF=$run/containers.conf CONTAINERS_STORAGE_CONF=$run/storage.conf
export DOCKER_HOST=unix://$run/podman.sock DOCKER_CONFIG=$run/docker DOCKER_BUILDKIT=0
cat >"$CONTAINERS_CONF" <<END
[containers]
default_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]
[network]
network_backend = "netavark"
network_config_dir = "$run/networks"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
tmp_dir = "$dir/libpod"
END
cat >"$CONTAINERS_STORAGE_CONF" <<END
[storage]
driver = "overlay"
graphroot = "$dir/storage"
runroot = "$dir/run"
END

inside() { nsenter --net="/run/netns/$namespace" "$@"; }

clean_up() {
    touch "$run/stop"
    inside podman rm --all --force --time 0 >/dev/null || true
    [ -z "${service:-}" ] || kill "$service"
    wait
    ip netns delete "$namespace"
    umount "$dir/storage/overlay" 2>/dev/null || true
    rm -rf "$run"
}

make_stand_ins() {
    if ! podman image exists localhost/debian-stand-in; then
        debootstrap --variant=minbase --include=python3,python-is-python3 bookworm "$dir/debian"
        rm -rf "$dir"/debian/var/cache/apt/archives/*.deb
        tar -C "$dir/debian" -c . | podman import - localhost/debian-stand-in
        rm -rf --one-file-system "$dir/debian"
    fi
    # The image is built without a network, so its dependencies wait in the stand-in.
    python -c 'import sys, tomllib; p = tomllib.load(sys.stdin.buffer)
print(*p["project"]["dependencies"], *p["build-system"]["requires"], sep="\n")' <"$root/pyproject.toml" >"$run/wanted"
    echo async-timeout >>"$run/wanted"  # redis needs it on Debian's Python, which is older than 3.11.3
    if ! cmp -s "$run/wanted" "$dir/context/wanted"; then
        python -m venv "$run/venv"  # the project's own has no pip
        "$run/venv/bin/pip" wheel --quiet --wheel-dir "$dir/context/wheels" --requirement "$run/wanted"
        cp "$run/wanted" "$dir/context"
    fi
    cp "$root"/tests/containers/stand_ins/*.py "$root/tests/support/collector.py" "$dir/context"
    stand_in python library/python:3.11
    stand_in python-slim library/python:3.11-slim
    stand_in redis "library/$(image_of redis)"
    stand_in jaeger "$(image_of jaeger)"
    stand_in prometheus "$(image_of prometheus)"
}

image_of() { sed -n "s/^ *image: \(.*$1:.*\)/\1/p" "$root/docker-compose.yml"; }

stand_in() {
    podman build --quiet --layers --pull=never --network host --target "$1" --tag "docker.io/$2" \
        --file "$root/tests/containers/stand_ins/Dockerfile" "$dir/context" >/dev/null
}

# podman leaves health checks to systemd's timers.
keep_checking_health() {
    until [ -e "$run/stop" ]; do
        for container in $(podman ps --quiet --filter health=starting --filter health=unhealthy); do
            inside podman healthcheck run "$container" >/dev/null 2>&1 || true
        done
        sleep 2
    done
}

ip netns add "$namespace"
trap clean_up EXIT
trap 'exit 130' INT TERM
inside ip link set lo up
echo "Using podman, with stand-ins for the base images." >&2
make_stand_ins
nsenter --net="/run/netns/$namespace" podman system service --time 0 "$DOCKER_HOST" 2>"$dir/podman.log" &
service=$!
keep_checking_health &
until [ -S "$run/podman.sock" ]; do kill -0 "$service"; sleep 0.1; done
inside "$@"
