"""How much memory each process takes: at Kubernetes' largest size, under churn, and well beyond that size."""

import contextlib
import re
import threading
import time
from collections import Counter
from itertools import islice
from pathlib import Path

import grpc
import psutil
import urllib3

from benchmarks import large_cluster, production_cluster
from benchmarks.large_api_server import LargeApiServer
from benchmarks.workloads import nodes
from tests.support.kubeconfigs import write_kubeconfig
from tests.support.objects import apart, group_json, pod_json, policy_json, replicas_json
from tests.support.platform import Platform, written
from tests.support.programs import Redis, eventually, free_port

_CALL = 1000  # objects in one Apply
_PATIENCE_SECONDS = 600


class Peaks:
    """The most that each process has had, over all its lives. Like its container's limit, it counts its children."""

    def __init__(self, processes):
        self._processes, self._bytes, self._done = processes, Counter(), threading.Event()

    def __enter__(self):
        threading.Thread(target=self._sample, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._done.set()

    def _sample(self):
        while not self._done.wait(0.5):
            self.mib()

    def mib(self):
        with contextlib.suppress(psutil.Error, OSError):  # one has just ended
            for name, process in self._processes().items():
                self._bytes[name] = max(self._bytes[name], _own_peak(process), _with_children(process))
        return {name: round(size / 2**20) for name, size in self._bytes.items()}


def _own_peak(process):
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return int(found[1]) * 1024 if found else 0


def _with_children(process):
    """Pages that they share count once."""
    children = process.children(recursive=True)
    return sum(member.memory_full_info().pss for member in (process, *children)) if children else 0


def memory(folder, node_count=5000, pod_count=150_000):
    """Each way in which the watcher reads a whole cluster, until a pod that only this reading shows is bound."""
    with LargeApiServer(node_count, pod_count) as api, Redis(folder) as redis:
        flags = "--redis", redis.url, "--kubeconfig", write_kubeconfig(folder / "kubeconfig", {"server": api.url})
        flags += "--policy", written(folder / "policy.json", policy_json({"RemoveDuplicates": {}}))
        flags += "--node-groups", written(folder / "groups.json", group_json("spare"))
        flags += "--console", (console := f"127.0.0.1:{free_port()}")

        def after(step, cause=lambda: None):
            api.add_pod_unseen(step.replace(" ", "-").lower())
            started = time.monotonic()
            cause()
            assert api.bound.wait(_PATIENCE_SECONDS)
            seconds = round(time.monotonic() - started, 1)
            time.sleep(1)  # for the pod's end to be seen
            return {"after": step, "seconds": seconds, "peak_mib": peaks.mib()}

        platform = Platform(folder, *flags)
        with contextlib.ExitStack() as stack:
            stack.push(platform)  # without waiting for it, since that is the first step
            peaks = stack.enter_context(Peaks(lambda: platform.children() | {"redis": psutil.Process(redis.child.pid)}))
            yield after("the first list")
            urllib3.request("GET", f"http://{console}/api/console/summary")  # from now on, the gateway has a replica
            yield after("a list after a 410", api.expire_watch)
            yield after("a new epoch", redis.client.flushall)
            platform.stop()
            platform.command += "--reconcile-seconds", "5"
            yield after("a restart over a full Redis", platform.start)
            yield after("a drift check and its mending")
            platform.client.status()
            yield {"after": "a question", "peak_mib": peaks.mib()}


def churn(folder, waves=450):
    """Pods come and go, 2,000 at a time, in workloads and namespaces that are never seen again."""
    with Platform(folder) as platform:
        client = platform.client
        client.apply(nodes(1000))
        bindings = client.bindings()
        for wave in range(1, waves + 1):
            apps = (f"wave{wave}-{number}" for number in range(40))
            client.apply(pod for app in apps for pod in replicas_json(50, app, namespace=app, affinity=apart(app)))
            client.delete("Pod", *[binding.pod for binding in islice(bindings, 2000)])
            if wave % 25 == 0:
                sizes = {name: process.memory_info().rss for name, process in platform.children().items()}
                yield {"pods": wave * 2000, "rss_mib": {name: round(size / 2**20, 1) for name, size in sizes.items()}}


def large_platform(folder, node_count=25_000, pod_count=500_000):
    """Standalone, with a durable Redis: bind every pod, then kill each process in turn."""
    with Platform(folder, "--data-dir", folder / "data") as platform, Peaks(platform.children) as peaks:
        client = platform.client
        client.apply(production_cluster.classes())
        _apply(client, map(large_cluster.node, range(node_count)))
        bindings, started = client.bindings(timeout=5 * _PATIENCE_SECONDS), time.monotonic()
        threading.Thread(target=_apply, args=(client, map(large_cluster.pod, range(pod_count))), daemon=True).start()
        assert sum(1 for _ in islice(bindings, pod_count)) == pod_count
        yield {
            "binds_per_s": round(pod_count / (time.monotonic() - started)),
            "cpu_s": {name: round(sum(process.cpu_times()[:2])) for name, process in platform.children().items()},
            "peak_mib": peaks.mib(),
        }
        for name in ("gateway", "queue", "worker", "binder", "watcher", "redis"):
            platform.children()[name].kill()
            yield {"killed": name, "seconds_until_a_bind": _seconds_until_bound(client, f"after-{name}")}
        yield {"peak_mib": peaks.mib()}


def _apply(client, objects):
    while call := ",".join(islice(objects, _CALL)):
        client.apply(f"[{call}]")


def _seconds_until_bound(client, name):
    """The queue counts a pod until it is bound. It has seen this one once it shows a later one, which is gated."""
    started = time.monotonic()
    pods = [pod_json(name), pod_json(f"{name}-gated", namespace=name, schedulingGates=[{"name": "never"}])]

    def is_bound():
        waiting = client.waiting(namespace=name)
        return waiting.pods and sum(waiting.counts.values()) == waiting.counts["gated"]

    eventually(lambda: client.apply(pods), _PATIENCE_SECONDS, grpc.RpcError)
    eventually(is_bound, _PATIENCE_SECONDS, grpc.RpcError)
    return round(time.monotonic() - started, 1)
