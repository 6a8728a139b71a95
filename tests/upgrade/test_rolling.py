"""From the last release to this checkout and back, a process at a time, on one Redis and with pods flowing."""

import contextlib
import subprocess
import sys

import pytest
import urllib3

from berth.client import Client
from tests.support.control_plane import ControlPlane
from tests.support.live_devices import CLAIMS, gpu_class, gpu_slice, results_of, with_own_claims
from tests.support.objects import node_json
from tests.support.platform import BERTH
from tests.support.programs import Process, Redis, eventually, free_port
from tests.support.release import check_out_release
from tests.support.traffic import Traffic

WRITERS_FIRST = ["watcher", "worker", "worker-2", "queue", "binder", "binder-2", "estimator", "rebalancer", "gateway"]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Its command, with the dependencies that it asks for."""
    folder = check_out_release(tmp_path_factory.mktemp("release"))
    for words in (
        ["venv", "--python", sys.executable, "venv"],
        ["pip", "install", "--compile-bytecode", "--python", "venv", "."],
    ):
        subprocess.run([sys.executable, "-m", "uv", "--quiet", *words], cwd=folder, check=True)
    return [folder / "venv/bin/berth"]


@pytest.fixture
def cluster(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


class Services(contextlib.ExitStack):
    def __init__(self, folder, *flags):
        super().__init__()
        self.addresses = {name: f"127.0.0.1:{free_port()}" for name in WRITERS_FIRST}
        peers = [
            f"--peer={name}={at}"
            for name, at in self.addresses.items()
            if name not in ("gateway", "worker-2", "binder-2")
        ]
        self._folder, self._flags = folder, [*flags, *peers]
        self._processes, self._probes = {}, {name: f"127.0.0.1:{free_port()}" for name in WRITERS_FIRST}

    def start(self, name, berth):
        command = [*berth, "serve", name.partition("-")[0], *self._flags]
        command += ["--listen", self.addresses[name], "--metrics-listen", self._probes[name]]
        self._processes[name] = self.enter_context(Process(command, self._folder / f"{name}.log"))

    def replace(self, name, berth, *, gracefully):
        if gracefully:
            assert self._processes[name].stop() == 0
        self._processes[name].kill()
        self.start(name, berth)
        self.wait_until_ready()

    def wait_until_ready(self):
        def are_ready():
            assert [name for name, process in self._processes.items() if process.child.poll() is not None] == []
            pages = (urllib3.request("GET", f"http://{at}/readyz", retries=False) for at in self._probes.values())
            return all(page.status == 200 for page in pages)

        eventually(are_ready, 90, urllib3.exceptions.HTTPError)


@pytest.mark.parametrize(
    ("order", "gracefully"),
    [(WRITERS_FIRST, True), (WRITERS_FIRST[::-1], False)],
    ids=["writers first, stopped", "readers first, killed"],
)
def test_no_pod_is_lost_and_nothing_is_overbooked(order, gracefully, released, cluster, tmp_path):
    with (
        Redis(tmp_path) as redis,
        Services(tmp_path, "--kubeconfig", cluster.kubeconfig, "--redis", redis.url) as services,
        Client(services.addresses["gateway"]) as client,
        Traffic(cluster) as traffic,
    ):
        for name in order:
            services.start(name, released)
        services.wait_until_ready()
        traffic.flows()
        client.pause("scaling")
        for berth in BERTH, released:
            for name in order:
                services.replace(name, berth, gracefully=gracefully)
                traffic.flows()
            assert list(client.pause()) == ["scaling"]
    assert [log.name for log in tmp_path.glob("*.log") if "Traceback" in log.read_text()] == []


def test_with_binds_paused_a_pod_with_a_claim_waits_for_the_new_binders(released, cluster, tmp_path):
    cluster.create(node_json("a"), gpu_class(), gpu_slice("a"), *with_own_claims("training"))
    with (
        Redis(tmp_path) as redis,
        Services(tmp_path, "--kubeconfig", cluster.kubeconfig, "--redis", redis.url) as services,
        Client(services.addresses["gateway"]) as client,
    ):
        for name in WRITERS_FIRST:
            services.start(name, released)
        services.wait_until_ready()
        assert "resourceClaims" in cluster.condition("training")[1]
        client.pause("binds")
        for name in WRITERS_FIRST:
            services.replace(name, BERTH, gracefully=True)
        assert cluster.homes() == {}
        client.resume("binds")
        assert cluster.bound(1) == {"training": "a"}
        assert [len(results_of(claim)) for claim in cluster.items(CLAIMS)] == [1]
