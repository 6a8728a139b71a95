"""From a pod's creation to its bind, in a busy cluster that is shaped like production, beside kube-scheduler.

The benchmark plays the controllers and the provisioner on a real API server, so that both schedulers get the same
changes at the same times, however fast they answer.
"""

import asyncio
import contextlib
import itertools
import json
import random
import statistics
import time
from collections import defaultdict

from benchmarks import production_cluster as objects
from benchmarks.race import cost_of, loaded, start
from berth.cluster.client import MERGE_PATCH, connect
from berth.model.selectors import ZONE
from tests.support.audit import broken_rules
from tests.support.control_plane import collection
from tests.support.objects import parse, resource

_PATIENCE_SECONDS = 120
_SECONDS_BETWEEN_CHANGES = 0.125  # on average: a rollout, a scale-up or a scale-down
_SECONDS_BETWEEN_NODES = 2  # one joins, and one is drained and leaves
_SECONDS_BETWEEN_JOBS, _JOB_PODS = 20, 100


def _key(obj):
    return obj["metadata"]["namespace"], obj["metadata"]["name"]


def _path(obj):
    return f"{collection(obj)}/{obj['metadata']['name']}"


class Workload:
    """A release and its pods."""

    def __init__(self, release):
        self.release, self.lock = release, asyncio.Lock()
        self.pods = {ordinal: release.pod(ordinal) for ordinal in range(release.replicas)}
        self.ordinals = itertools.count(release.replicas)


def _running(workloads, node_count):
    """The workloads' pods, dealt to the nodes of their pools in turn, with their claims and volumes."""
    turns = objects.turns_by_pool(node_count)
    zones = map(objects.zone_of, itertools.count())
    for workload in workloads:
        for ordinal, pod in workload.pods.items():
            zone = next(zones)
            index = next(index for index in turns[workload.release.pool] if objects.zone_of(index) == zone)
            pod["spec"]["nodeName"] = f"node-{index}"
            if workload.release.kind == "StatefulSet":
                yield from objects.provisioned(workload.release.claim(ordinal), zone)
            yield pod


class Controllers:
    def __init__(self, api):
        self._api = api
        self._binds = {}  # by a pod's key: the future of the node and the time
        self.waits = defaultdict(list)  # seconds, by what made the pod

    async def call(self, method, path, body, **options):
        reply = await self._api.send(method, path, json.dumps(body).encode(), **options)
        assert reply.ok, reply
        return reply.body

    async def create(self, obj):
        await self.call("POST", collection(obj), obj)

    async def delete(self, obj):
        await self.call("DELETE", _path(obj), {"gracePeriodSeconds": 0})

    async def watch(self, path, since):
        while True:  # a busy server closes watches
            async with self._api.stream(path, {"watch": "1", "resourceVersion": since}, seconds=3600) as lines:
                async for line in lines:
                    event = json.loads(line)
                    since = event["object"]["metadata"]["resourceVersion"]
                    if event["type"] == "MODIFIED":
                        yield event["object"]

    async def see_binds(self, since):
        async for pod in self.watch("/api/v1/pods", since):
            is_bound = "nodeName" in pod["spec"] and "deletionTimestamp" not in pod["metadata"]
            if is_bound and (bind := self._binds.pop(_key(pod), None)):
                bind.set_result((pod["spec"]["nodeName"], time.monotonic()))

    async def provision(self, since):
        async for claim in self.watch("/api/v1/persistentvolumeclaims", since):
            node = claim["metadata"].get("annotations", {}).get("volume.kubernetes.io/selected-node")
            if node and "volumeName" not in claim["spec"]:
                labels = json.loads(await self._api.get(f"/api/v1/nodes/{node}"))["metadata"]["labels"]
                await self.create(volume := objects.volume_for(claim, labels[ZONE]))
                await self.call("PATCH", _path(claim), objects.bound_to(volume), content_type=MERGE_PATCH)

    async def start_pod(self, workload, ordinal, cause):
        pod, started = workload.release.pod(ordinal), time.monotonic()
        self._binds[_key(pod)] = bind = asyncio.Future()
        await self.create(pod)
        pod["spec"]["nodeName"], bound = await asyncio.wait_for(bind, _PATIENCE_SECONDS)
        workload.pods[ordinal] = pod
        self.waits[cause].append(bound - started)

    async def replace_pod(self, workload, ordinal, cause):
        """A StatefulSet's pod is deleted first, and keeps its name. A Deployment's surges."""
        old = workload.pods.pop(ordinal)
        if workload.release.kind == "StatefulSet":
            await self.delete(old)
            await self.start_pod(workload, ordinal, cause)
        else:
            await self.start_pod(workload, next(workload.ordinals), cause)
            await self.delete(old)

    async def roll_out(self, workload):
        workload.release.revision += 1
        at_once = 1
        if workload.release.kind == "Deployment":
            await self.create(workload.release.replica_set())
            at_once = -(-len(workload.pods) // 4)  # maxSurge: 25%
        old = list(workload.pods)
        for first in range(0, len(old), at_once):
            wave = old[first : first + at_once]
            await asyncio.gather(*(self.replace_pod(workload, ordinal, "rollout") for ordinal in wave))

    async def scale_up(self, workload):
        if workload.release.kind == "StatefulSet":
            await self.create(workload.release.claim(ordinal := next(workload.ordinals)))
            await self.start_pod(workload, ordinal, "new volume")
        else:
            more = itertools.islice(workload.ordinals, workload.release.replicas)
            await asyncio.gather(*(self.start_pod(workload, ordinal, "scale-up") for ordinal in more))

    async def scale_down(self, workload):
        for ordinal in list(workload.pods)[-(-len(workload.pods) // 2) :]:
            await self.delete(workload.pods.pop(ordinal))

    async def run_job(self, release):
        workload = Workload(release)
        await asyncio.gather(*(self.start_pod(workload, ordinal, "job") for ordinal in range(release.replicas)))
        await asyncio.sleep(5)
        for pod in workload.pods.values():
            await self.delete(pod)

    async def replace_node(self, old_index, new_index, workloads):
        async def evict_from(workload):
            async with workload.lock:
                for ordinal in on_old_node(workload):
                    await self.replace_pod(workload, ordinal, "drain")

        def on_old_node(workload):
            return [ordinal for ordinal, pod in workload.pods.items() if pod["spec"]["nodeName"] == name]

        for obj in objects.node_objects(new_index):
            await self.create(obj)
        csi_node, node = objects.node_objects(old_index)
        name = node["metadata"]["name"]
        await self.call("PATCH", _path(node), {"spec": {"unschedulable": True}}, content_type=MERGE_PATCH)
        await asyncio.sleep(2)  # for the binds that were under way
        await asyncio.gather(*map(evict_from, filter(on_old_node, workloads)))
        await self.delete(node)
        await self.delete(csi_node)


def _script(controllers, workloads, node_count, seconds):
    """Each change, and when it begins."""

    async def in_turn(change, workload):
        async with workload.lock:
            await change(workload)

    rng, moment = random.Random(0), 0
    changes = controllers.roll_out, controllers.roll_out, controllers.scale_up, controllers.scale_down
    while (moment := moment + rng.expovariate(1 / _SECONDS_BETWEEN_CHANGES)) < seconds:
        yield moment, in_turn(rng.choice(changes), rng.choice(workloads))
    for index, moment in enumerate(range(1, seconds, _SECONDS_BETWEEN_NODES)):
        yield moment, controllers.replace_node(index, node_count + index, workloads)
    for moment in range(_SECONDS_BETWEEN_JOBS // 2, seconds, _SECONDS_BETWEEN_JOBS):
        yield moment, controllers.run_job(objects.job(moment, _JOB_PODS, workloads[0].release.scheduler_name))


async def _play(cluster, process, workloads, node_count, seconds):
    """The pods' waits by cause, and the scheduler's CPU time meanwhile."""

    async def at(moment, change):
        await asyncio.sleep(moment)
        await change

    since = cluster.call("GET", "/api/v1/pods?limit=1")["metadata"]["resourceVersion"]
    async with connect(cluster.kubeconfig) as api, asyncio.TaskGroup() as group:
        controllers = Controllers(api)
        watches = group.create_task(controllers.see_binds(since)), group.create_task(controllers.provision(since))
        await controllers.scale_up(workloads[0])  # returns once the scheduler has started
        await asyncio.sleep(3)
        controllers.waits.clear()
        cpu_before, _ = cost_of(process)
        await asyncio.gather(*itertools.starmap(at, _script(controllers, workloads, node_count, seconds)))
        for watch in watches:
            watch.cancel()
    return controllers.waits, cost_of(process)[0] - cpu_before


def _percentiles(waits):
    median, p99 = statistics.median(waits), statistics.quantiles(waits, n=100, method="inclusive")[98]
    return {"pods": len(waits), "median_ms": round(1000 * median, 1), "p99_ms": round(1000 * p99, 1)}


def _check(cluster):
    nodes = [parse({"apiVersion": "v1", "kind": "Node", **node}) for node in cluster.items("/api/v1/nodes")]
    pods = [parse({"apiVersion": "v1", "kind": "Pod", **pod}) for pod in cluster.items("/api/v1/pods")]
    assert all(pod.node_name for pod in pods)
    assert not list(broken_rules(nodes, [(pod, pod.node_name) for pod in pods], spread=False))


def _run(folder, contender, node_count, release_count, namespaces, seconds):
    scheduler_name = "berth" if contender == "berth" else "default-scheduler"
    workloads = [Workload(release) for release in objects.releases(release_count, namespaces, scheduler_name)]
    first = [*objects.classes(), *(resource("v1", "Namespace", f"team-{number}") for number in range(namespaces))]
    first += [obj for index in range(node_count) for obj in objects.node_objects(index)]
    charts = [obj for workload in workloads for obj in workload.release.objects()]
    with (
        loaded(folder, [*first, *charts, *_running(workloads, node_count)]) as cluster,
        contextlib.ExitStack() as stack,
    ):
        process = stack.enter_context(start(contender, cluster, folder))
        waits, cpu = asyncio.run(_play(cluster, process, workloads, node_count, seconds))
        _check(cluster)
        return {
            **_percentiles([wait for of_cause in waits.values() for wait in of_cause]),
            "cpu_s": round(cpu, 1),
            "memory_mib": round(cost_of(process)[1]),
            "by_cause": {cause: _percentiles(of_cause) for cause, of_cause in sorted(waits.items())},
        }


def production(folder, nodes=1000, releases=2400, namespaces=300, seconds=60):
    for contender in ("kube-scheduler", "berth"):
        yield {"contender": contender, **_run(folder, contender, nodes, releases, namespaces, seconds)}
