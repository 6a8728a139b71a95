"""berth beside kube-scheduler: 4,000 pods with a claim each, for 1,000 nodes of 8 devices, on a real control plane."""

import contextlib
import re
import time

from benchmarks.race import binds, cost_of, loaded, start
from tests.support.control_plane import PODS
from tests.support.live_devices import (
    CLAIMS,
    DRIVER,
    gpu_claim,
    gpu_class,
    gpu_slice,
    overbooked,
    pod_using,
    results_of,
)
from tests.support.objects import node_json

_MODELS = "A100", "H100"
_WRITES = re.compile(
    rb'^apiserver_request_total\{.*resource="(?:pods|resourceclaims)".*verb="P[A-Z]+".*\} (\S+)$', re.M
)


def _objects(nodes, pods, scheduler_name):
    """Every claim asks for one device, and one in four for a certain model."""
    yield gpu_class(selectors=[{"cel": {"expression": f'device.driver == "{DRIVER}"'}}])
    for index in range(nodes):
        device = {"attributes": {"model": {"string": _MODELS[index % 2]}}, "capacity": {"memory": {"value": "80Gi"}}}
        yield node_json(f"node-{index}", 64, "512Gi")
        yield gpu_slice(f"node-{index}", 8, **device)
    of_a_model = [{"cel": {"expression": f'device.attributes["{DRIVER}"].model == "{_MODELS[1]}"'}}]
    for index in range(pods):
        yield gpu_claim(f"pod-{index}", selectors=[] if index % 4 else of_a_model)
        yield pod_using(f"pod-{index}", schedulerName=scheduler_name)


def _writes(cluster):
    """To pods and claims so far, with those that failed, and without events."""
    return sum(map(float, _WRITES.findall(cluster.request("GET", "/metrics").data)))


def _check(cluster, pods):
    claims = cluster.items(CLAIMS)
    pools = {claim["metadata"]["name"]: result["pool"] for claim in claims for result in results_of(claim)}
    assert len(pools) == pods
    assert pools == {pod["metadata"]["name"]: pod["spec"].get("nodeName") for pod in cluster.items(PODS)}
    assert not overbooked(claims)


def _run(folder, contender, nodes, pods):
    objects = _objects(nodes, pods, "berth" if contender == "berth" else "default-scheduler")
    with loaded(folder, objects) as cluster, contextlib.ExitStack() as stack:
        writes_before, (server_cpu_before, _) = _writes(cluster), cost_of(cluster.server)
        next_time, started = binds(cluster), time.monotonic()
        process = stack.enter_context(start(contender, cluster, folder))
        times = [next_time() for _ in range(pods)]
        (cpu, memory), (server_cpu, _) = cost_of(process), cost_of(cluster.server)
        figures = {
            "pods_per_s": round(pods / (times[-1] - times[0]), 1),
            "last_bind_s": round(times[-1] - started, 1),
            "cpu_s": round(cpu, 1),
            "api_server_cpu_s": round(server_cpu - server_cpu_before, 1),
            "memory_mib": round(memory),
            "writes_per_pod": round((_writes(cluster) - writes_before) / pods, 2),
        }
        _check(cluster, pods)
        return figures


def devices(folder, nodes=1000, pods=4000):
    """All figures end at the last bind. The speed-up counts from each scheduler's start."""
    theirs = _run(folder, "kube-scheduler", nodes, pods)
    yield {"contender": "kube-scheduler", **theirs}
    ours = _run(folder, "berth", nodes, pods)
    yield {"contender": "berth", **ours, "times_as_fast": round(theirs["last_bind_s"] / ours["last_bind_s"], 1)}
