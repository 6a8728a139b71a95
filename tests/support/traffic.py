"""Pods that keep coming and going on a full cluster, and an audit of each bind in the API server's own order."""

import contextlib
import itertools
import json
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from tests.support.control_plane import PODS
from tests.support.objects import apart, container, gang, node_json, pod_json, resource
from tests.support.programs import eventually

NODES, CPUS = 6, 8
BACKLOG = 12  # pods that wait, so that each freed CPU is contended for


class Traffic:
    """When the `with` ends, every pod that was made must be bound or preempted, and no bind may break a rule."""

    def __init__(self, cluster):
        self._cluster, self._random = cluster, random.Random(1)
        self._made, self._bound, self._running = set(), set(), {}
        self._preempted_unbound = set()
        self._violations, self._last_events = [], {}
        self._draining, self._ended = threading.Event(), threading.Event()

    def __enter__(self):
        nodes = (node_json(f"node-{number}", CPUS) for number in range(NODES))
        self._cluster.create(*nodes, resource("scheduling.k8s.io/v1", "PriorityClass", "traffic", value=9))
        self._watch = self._cluster.request("GET", f"{PODS}?watch=true&resourceVersion=0", preload_content=False)
        self._pool = ThreadPoolExecutor(2)
        self._threads = [self._pool.submit(self._audit), self._pool.submit(self._churn)]
        return self

    def __exit__(self, failure, *_):
        try:
            if not failure:
                self._draining.set()
                self._until(lambda: not self._waiting())
                print(f"{len(self._made)} pods were made; {len(self._preempted_unbound)} were preempted before a bind")
        finally:
            self._ended.set()
            with contextlib.suppress(RuntimeError):  # if it has ended by itself
                self._watch.shutdown()
            self._pool.shutdown()
            self._cluster.call("DELETE", "/apis/scheduling.k8s.io/v1/priorityclasses/traffic")

    def flows(self, binds=30):
        """Waits for so many more."""
        goal = len(self._bound) + binds
        self._until(lambda: len(self._bound) >= goal)

    def _until(self, holds):
        try:
            eventually(lambda: holds() or self._violations or any(thread.done() for thread in self._threads), 120)
        except AssertionError:
            last_seen = {name: self._last_events.get(name) for name in self._waiting()}
            raise AssertionError(f"these pods are not being bound: {last_seen}") from None
        assert not self._violations, self._violations
        for thread in self._threads:
            assert not thread.done(), thread.result() or "the watch has ended"

    def _waiting(self):
        return self._made - self._bound - self._preempted_unbound

    def _churn(self):
        names = (f"pod-{number}" for number in itertools.count())
        while not self._ended.wait(0.05):
            if len(self._waiting()) < BACKLOG and not self._draining.is_set():
                pods = self._workload(next(names))
                self._made |= {pod["metadata"]["name"] for pod in pods}
                self._cluster.create(*pods)
            elif oldest := self._oldest_workload():
                for name in oldest:
                    self._cluster.request("DELETE", f"{PODS}/{name}")

    def _oldest_workload(self):
        """A gang ends only once all of it has been bound, or the rest would wait for ever."""
        incomplete = {workload_of(name) for name in self._waiting()}
        running = [name for name in list(self._running) if workload_of(name) not in incomplete]
        return [name for name in running if workload_of(name) == workload_of(running[0])]

    def _workload(self, name):
        ours = {"schedulerName": "berth", "terminationGracePeriodSeconds": 0}
        cpus = self._random.randint(1, 4)
        kind = self._random.choice(["plain", "plain", "apart", "port", "urgent", "gang"])
        if kind == "gang":
            # At the highest priority, so that it loses no member while the others are still being bound.
            return [
                pod_json(f"{name}.{n}", cpus, priorityClassName="traffic", **gang(name, 3), **ours) for n in range(3)
            ]
        with_port = container("main", {"cpu": str(cpus)}, ports=[{"containerPort": 80, "hostPort": 80}])
        fields = {
            "apart": {"affinity": apart("apart")},
            "port": {"containers": [with_port]},
            "urgent": {"priorityClassName": "traffic"},
        }
        return [pod_json(name, cpus, labels={"app": kind}, **fields.get(kind, {}), **ours)]

    def _audit(self):
        for line in self._watch:
            event = json.loads(line)
            assert event["type"] != "ERROR", event
            pod, name = event["object"], event["object"]["metadata"]["name"]
            self._last_events[name] = event["type"], pod["status"].get("conditions")
            if event["type"] == "DELETED":
                self._running.pop(name, None)
                if name not in self._bound and not pod["spec"].get("priority"):
                    self._preempted_unbound.add(name)  # a victim may be only assumed; nothing else deletes such a pod
            elif node := pod["spec"].get("nodeName"):
                self._running[name] = pod
                self._violations += broken_on(node, self._running.values())
                self._bound.add(name)


def workload_of(pod_name):
    return pod_name.partition(".")[0]


def broken_on(node, pods):
    pods = [pod for pod in pods if pod["spec"]["nodeName"] == node]
    names = [pod["metadata"]["name"] for pod in pods]
    if sum(int(pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]) for pod in pods) > CPUS:
        yield f"{node} is overbooked by {names}"
    apps = Counter(pod["metadata"]["labels"].get("app") for pod in pods)
    yield from (f"{node} has two {app} pods among {names}" for app in ("apart", "port") if apps[app] > 1)
