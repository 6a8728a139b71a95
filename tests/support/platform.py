"""A running `berth up`."""

import contextlib
import json
import re
import subprocess
import sys
import urllib.request

import grpc
import psutil
import urllib3

from berth.client import Client
from berth.manifests.snapshot import read_snapshot
from berth.model.pod import Pod
from tests.support.programs import Process, eventually, free_port

BERTH = [sys.executable, "-m", "berth"]


def cli(*words, **options):
    return subprocess.run([*BERTH, *map(str, words)], capture_output=True, text=True, check=False, **options)


def written(path, document):
    path.write_text(json.dumps(document))
    return path


def wait_until_up(client):
    eventually(lambda: client.pause() is not None, 60, grpc.RpcError)


def pods_of(client):
    objects = (obj for part in client.snapshot() for obj in read_snapshot(part.document.encode()).contents())
    return {obj.name: obj for obj in objects if isinstance(obj, Pod)}


def refusal(client, name):
    """The reason and message of a pod's false PodScheduled condition, once it has one."""
    return eventually(lambda: pods_of(client)[name].condition, ignoring=grpc.RpcError)


def bound(client, count, seconds=40):
    """The pods' homes, once so many are bound."""

    def look():
        homes = {name: pod.node_name for name, pod in pods_of(client).items() if pod.node_name and not pod.version}
        return homes if len(homes) >= count else None

    return eventually(look, seconds, grpc.RpcError)


class Platform(Process):
    def __init__(self, folder, *flags, env=None, berth=BERTH, **client):
        self.address, self._metrics = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
        command = [*berth, "up", "--listen", self.address, "--metrics-listen", self._metrics, *flags]
        super().__init__(command, folder / f"berth-{self.address[-5:]}.log", {"TMPDIR": "/tmp", **(env or {})})
        self.client = Client(self.address, **client)

    def __enter__(self):
        try:
            wait_until_up(self.client)
        except AssertionError:
            self.__exit__(True)
            raise
        return self

    def __exit__(self, failure, *_):
        self.client.channel.close()
        if not failure:
            self.stop()
        super().__exit__(failure)

    def children(self):
        """Those that run now, by name: redis, watcher, binder, worker, worker-1 and so on."""
        started = (json.loads(line) for line in self.log.read_text().splitlines() if '"pid"' in line)
        running = {}
        for name, pid in {record["child"]: record["pid"] for record in started}.items():
            with contextlib.suppress(psutil.NoSuchProcess):  # it was killed, and has not been started again yet
                running[name] = psutil.Process(pid)
        return running

    def readiness(self):
        """The status of /readyz, and the lines after its first."""
        reply = urllib3.request("GET", f"http://{self._metrics}/readyz", retries=False)
        return reply.status, reply.data.decode().splitlines()[1:]

    def metrics_page(self):
        with urllib.request.urlopen(f"http://{self._metrics}/metrics") as page:
            return page.read().decode()

    def metric(self, name):
        """The sum of all samples that start so."""
        return sum(map(float, re.findall(rf"^{re.escape(name)}.* (\S+)$", self.metrics_page(), re.MULTILINE)))
