"""berth beside kube-scheduler: 5,000 pods for 5,000 nodes, each contender on a fresh, real control plane."""

import asyncio
import contextlib
import itertools
import json
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.chart import draw
from benchmarks.distance import far_away
from benchmarks.workloads import WORKLOADS, nodes, pods
from berth.cluster.client import connect
from tests.support.control_plane import PODS, ControlPlane, collection
from tests.support.objects import node_json, pod_json, taint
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

    def changes():
        reply = cluster.request("GET", path, headers={"Accept": accept}, preload_content=False, timeout=120)
        unread = b""
        for chunk in reply.stream(None):
            unread += chunk
            while len(unread) >= (end := 4 + int.from_bytes(unread[:4])):
                frame, unread = unread[:16], unread[end:]
                assert b"ERROR" not in frame, "the API server no longer has the changes since the start"
                if b"MODIFIED" in frame:
                    yield time.monotonic()

    def times():
        seen = 0
        while True:  # if the API server closes even this watch, it begins again
            for moment in itertools.islice(changes(), seen, None):
                seen += 1
                yield moment

    return times().__next__


def _closed_watches(cluster):
    """How many the API server has closed as too slow."""
    lines = cluster.request("GET", "/metrics").data.decode().splitlines()
    return sum(int(line.split()[-1]) for line in lines if line.startswith("apiserver_terminated_watchers_total"))


def start(contender, cluster, folder):
    """berth or kube-scheduler, without waiting until it is up."""
    if contender != "berth":
        return cluster.kube_scheduler()
    command = [*BERTH, "up", "--kubeconfig", cluster.kubeconfig, "--listen", f"127.0.0.1:{free_port()}"]
    return Process(command, cluster.folder / "berth.log", {"TMPDIR": str(folder)})


def cost_of(process):
    tree = [root := psutil.Process(process.child.pid), *root.children(recursive=True)]
    return sum(sum(each.cpu_times()[:2]) for each in tree), sum(each.memory_full_info().pss for each in tree) / 2**20


def _when_quiet(cluster, process):
    """Events follow the binds, and are part of the cost."""
    cpu_before = events_before = -1
    while True:
        cpu, memory = cost_of(process)
        if cpu < cpu_before + 0.1:
            if (events := len(cluster.events("Scheduled"))) == events_before:
                return {"cpu_s": round(cpu, 1), "memory_mib": round(memory), "events": events}
            events_before = events
        cpu_before = cpu
        time.sleep(1)


def _binding(pod, node):
    return f"{PODS}/{pod}/binding", {"metadata": {"name": pod}, "target": {"name": node}}


def _come_and_go(cluster, per_second, done):
    """Nodes join and leave, as under an autoscaler. Their taint keeps the race's pods off them."""
    began = time.monotonic()
    for i in itertools.count():
        if done.wait(began + i / per_second - time.monotonic()):
            return
        cluster.call("POST", "/api/v1/nodes", node_json(f"passing-{i}", taints=[taint("booting")]))
        if i >= 10:
            cluster.call("DELETE", f"/api/v1/nodes/passing-{i - 10}")


def _run(folder, workload, contender, node_count=_COUNT, pod_count=_COUNT, round_trip=0, node_churn=0):
    scheduler = {"schedulerName": "berth" if contender == "berth" else "default-scheduler"}
    with (
        loaded(folder, [*nodes(node_count), *pods(workload, pod_count, **scheduler)]) as cluster,
        far_away(cluster, round_trip) if round_trip else contextlib.nullcontext(),
        ThreadPoolExecutor(2) as threads,
        contextlib.ExitStack() as stack,
    ):
        next_time, started, done = binds(cluster), time.monotonic(), threading.Event()
        stack.callback(done.set)
        watching = threads.submit(lambda: [next_time() for _ in range(pod_count)])
        churning = threads.submit(_come_and_go, cluster, node_churn, done) if node_churn else None
        if contender == "ceiling":
            _post_all(cluster, (_binding(f"pod-{i}", f"node-{i % node_count}") for i in range(pod_count)))
        else:
            process = stack.enter_context(start(contender, cluster, folder))
        times = watching.result()
        done.set()
        if churning:
            churning.result()
        figures = {
            "pods_per_s": round(pod_count / (times[-1] - times[0])),
            "last_bind_s": round(times[-1] - started, 1),
            "closed_watches": _closed_watches(cluster),
        }
        if contender == "ceiling":
            return figures
        figures |= _when_quiet(cluster, process)
        lone = []
        for i in range(60):
            time.sleep(0.03)
            started = time.monotonic()
            cluster.call("POST", PODS, pod_json(f"lone-{i}", **scheduler))
            lone.append(next_time() - started)
        return figures | {"lone_pod_ms": round(1000 * statistics.median(lone), 1)}


def _in_turns(folder, workload, contenders, turn_count, **conditions):
    """Medians for each contender, with berth's rate as a multiple of its own."""
    turns = [{name: _run(folder, workload, name, **conditions) for name in contenders} for _ in range(turn_count)]
    for contender in contenders:
        runs = [turn[contender] for turn in turns]
        figures = {name: statistics.median(run[name] for run in runs) for name in runs[0]}
        if contender != "berth":
            ratios = (turn["berth"]["pods_per_s"] / turn[contender]["pods_per_s"] for turn in turns)
            figures["berth_ratio"] = round(statistics.median(ratios), 2)
        yield {"workload": workload, "contender": contender, **figures, "runs": [run["pods_per_s"] for run in runs]}


def race(folder):
    """The ceiling decides nothing: it only posts bindings, and so shows what the API server allows."""
    rates = {}
    for workload in WORKLOADS:
        for figures in _in_turns(folder, workload, _CONTENDERS, _TURNS.get(workload, 1)):
            rates.setdefault(workload, {})[figures["contender"]] = figures["pods_per_s"]
            yield figures
    (Path(__file__).parents[1] / "docs/race.svg").write_text(draw(rates))


def distant(folder):
    """Every request takes 100 ms longer."""
    return _in_turns(folder, "basic", ("kube-scheduler", "berth"), 3, node_count=500, pod_count=3000, round_trip=0.1)


def node_churn(folder):
    """Twenty nodes join each second, and twenty leave."""
    return _in_turns(folder, "mixed", _CONTENDERS, 1, node_churn=20)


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
