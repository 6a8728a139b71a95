"""berth beside kube-scheduler: 5,000 pods for 5,000 nodes, each contender on a fresh, real control plane."""

import asyncio
import contextlib
import json
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.chart import draw
from benchmarks.workloads import WORKLOADS, nodes, pods
from berth.cluster.client import connect
from tests.support.control_plane import PODS, ControlPlane, collection
from tests.support.objects import pod_json
from tests.support.platform import BERTH, Platform
from tests.support.programs import Process, eventually, free_port

_COUNT = 5000
_CONTENDERS = "kube-scheduler", "berth", "ceiling"
_TURNS = {"basic": 3, "unique": 3}  # where the two are closest, and the machine's drift matters most


def _post_all(cluster, requests):
    async def main():
        async def lane():
            for path, body in requests:
                assert (await api.send("POST", path, json.dumps(body).encode())).ok

        async with connect(cluster.kubeconfig) as api:
            await asyncio.gather(*(lane() for _ in range(32)))

    asyncio.run(main())


@contextlib.contextmanager
def loaded(folder, objects):
    with tempfile.TemporaryDirectory(dir=folder) as own, ControlPlane(Path(own)) as cluster:
        _post_all(cluster, ((collection(obj), obj) for obj in objects))
        yield cluster


def binds(cluster):
    """Gives the time of each bind, the only change that these pods see. Protobuf keeps the cost of looking low.

    A watch of just the unbound pods gets a buffer of ten events, and a busy API server would close it now and then.
    """
    since = cluster.call("GET", f"{PODS}?limit=1")["metadata"]["resourceVersion"]
    path, accept = f"{PODS}?watch=1&resourceVersion={since}", "application/vnd.kubernetes.protobuf"
    reply = cluster.request("GET", path, headers={"Accept": accept}, preload_content=False, timeout=120)
    unread = b""
    chunks = reply.stream(None)

    def next_time():
        nonlocal unread
        while True:
            while len(unread) < (end := 4 + int.from_bytes(unread[:4])) or len(unread) < 4:
                unread += next(chunks)
            frame, unread = unread[:16], unread[end:]
            if b"MODIFIED" in frame:
                return time.monotonic()

    return next_time


def cost_of(process):
    tree = [root := psutil.Process(process.child.pid), *root.children(recursive=True)]
    return sum(sum(each.cpu_times()[:2]) for each in tree), sum(each.memory_full_info().pss for each in tree) / 2**20


def _run(folder, workload, contender):
    scheduler = {"schedulerName": "berth" if contender == "berth" else "default-scheduler"}
    with (
        loaded(folder, [*nodes(_COUNT), *pods(workload, _COUNT, **scheduler)]) as cluster,
        contextlib.ExitStack() as stack,
    ):
        next_time, started = binds(cluster), time.monotonic()
        watching = stack.enter_context(ThreadPoolExecutor(1)).submit(lambda: [next_time() for _ in range(_COUNT)])
        if contender == "ceiling":
            bindings = ({"metadata": {"name": f"pod-{i}"}, "target": {"name": f"node-{i}"}} for i in range(_COUNT))
            _post_all(cluster, ((f"{PODS}/{binding['metadata']['name']}/binding", binding) for binding in bindings))
        elif contender == "berth":
            command = [*BERTH, "up", "--kubeconfig", cluster.kubeconfig, "--listen", f"127.0.0.1:{free_port()}"]
            process = stack.enter_context(Process(command, cluster.folder / "berth.log", {"TMPDIR": str(folder)}))
        else:
            process = stack.enter_context(cluster.kube_scheduler())
        times = watching.result()
        figures = {"pods_per_s": round(_COUNT / (times[-1] - times[0])), "last_bind_s": round(times[-1] - started, 1)}
        if contender == "ceiling":
            return figures
        cpu = -1
        while (cost := cost_of(process))[0] > cpu + 0.1:
            cpu = cost[0]
            time.sleep(1)
        figures |= {
            "cpu_s": round(cost[0], 1),
            "memory_mib": round(cost[1]),
            "events": len(cluster.events("Scheduled")),
        }
        lone = []
        for i in range(60):
            time.sleep(0.03)
            started = time.monotonic()
            cluster.call("POST", PODS, pod_json(f"lone-{i}", **scheduler))
            lone.append(next_time() - started)
        return figures | {"lone_pod_ms": round(1000 * statistics.median(lone), 1)}


def race(folder):
    """The ceiling decides nothing: it only posts bindings, and so shows what the API server allows."""
    rates = {}
    for workload in WORKLOADS:
        turns = [[_run(folder, workload, each) for each in _CONTENDERS] for _ in range(_TURNS.get(workload, 1))]
        for contender, runs in zip(_CONTENDERS, zip(*turns, strict=True), strict=True):
            figures = {name: statistics.median(run[name] for run in runs) for name in runs[0]}
            rates.setdefault(workload, {})[contender] = figures["pods_per_s"]
            yield {"workload": workload, "contender": contender, **figures, "runs": [run["pods_per_s"] for run in runs]}
    (Path(__file__).parents[1] / "docs/race.svg").write_text(draw(rates))


def shadow(folder):
    """berth judges kube-scheduler's binds of the mixed workload."""
    with loaded(folder, [*nodes(_COUNT), *pods("mixed", _COUNT)]) as cluster:
        with Platform(folder, "--kubeconfig", cluster.kubeconfig, "--shadow") as platform:
            eventually(lambda: platform.metric("berth_replica_ready") >= 3)
            with cluster.kube_scheduler():
                report = eventually(
                    lambda: time.sleep(1) or ((x := platform.client.shadow_report()).judged == _COUNT and x), 300
                )
        yield {name: getattr(report, name) for name in ("judged", "infeasible", "reordered", "agreed", "mean_gap")}
