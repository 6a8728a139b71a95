"""Docker, or whatever answers for it: see tools/with-containers.sh."""

import ipaddress
import json
import secrets
import subprocess

from tests.support.programs import program


def run(name, *words, **options):
    done = subprocess.run([program(name), *map(str, words)], capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, f"{name} {words}: {done.stdout[-3000:]}{done.stderr[-3000:]}"
    return done.stdout.strip()


def docker(*words):
    return run("docker", *words)


def inspect(container):
    return json.loads(docker("container", "inspect", container))[0]


def logs(container):
    command = [program("docker"), "logs", "--tail=30", container]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False).stdout


class Network:
    """A bridge with no way out. `host` is this machine's address on it."""

    def __init__(self, image, *, ipv6):
        self.name, self._image, self._ipv6 = f"berth-test-{secrets.token_hex(3)}", image, ipv6

    def __enter__(self):
        subnet = ["--ipv6", f"--subnet=fd00:{secrets.token_hex(2)}::/64"] if self._ipv6 else []
        docker("network", "create", "--internal", *subnet, self.name)
        # podman's bridge exists only while a container is on it.
        idle = "--entrypoint=sleep", self._image, "infinity"
        docker("run", "--detach", "--stop-signal=KILL", f"--name={self.name}", f"--network={self.name}", *idle)
        settings = self._settings_of(self.name)
        length = settings["GlobalIPv6PrefixLen" if self._ipv6 else "IPPrefixLen"]
        self.host = str(ipaddress.ip_interface((self.address_of(self.name), length)).network[1])
        return self

    def __exit__(self, *_):
        docker("rm", "--force", self.name)
        docker("network", "rm", self.name)

    def address_of(self, container):
        return self._settings_of(container)["GlobalIPv6Address" if self._ipv6 else "IPAddress"]

    def _settings_of(self, container):
        return inspect(container)["NetworkSettings"]["Networks"][self.name]
