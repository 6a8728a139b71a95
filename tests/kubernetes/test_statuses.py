"""The status of PodGroups and Queues on a real API server."""

import asyncio
import re

from prometheus_client import REGISTRY

from berth.store.replica import Replica
from tests.support.api_proxy import HANG
from tests.support.control_plane import PODS, path_of
from tests.support.objects import GPU, OURS, node_json, pod_json, resource
from tests.support.programs import eventually
from tests.support.queues import queue_json
from tests.support.statuses import (
    KUBERNETES,
    SCHEDULER_PLUGINS,
    VOLCANO,
    conditions_in,
    member_of,
    volcano_job,
)
from tests.support.watcher_bench import soon

TIMING = {"status": 0.03, "status_counts": 0.1, "status_patience": 0.3}


async def status_of(cluster, obj, **wanted):
    """Once it has these fields."""

    def look():
        status = cluster.call("GET", path_of(obj)).get("status", {})
        assert status
        assert {name: status.get(name) for name in wanted} == wanted, status
        return status

    return await asyncio.to_thread(eventually, look, 20, AssertionError)


def status_writes(bench):
    return [asked for asked in bench.proxy.requests if re.match("PATCH .*/(queues|podgroups)/", asked)]


def degraded():
    return REGISTRY.get_sample_value("berth_degraded", {"cause": "statuses"})


def bind(cluster, name, node):
    cluster.call("POST", f"{PODS}/{name}/binding", resource("v1", "Binding", name, target={"name": node}))


def set_phase(cluster, name, phase):
    cluster.call("PATCH", f"{PODS}/{name}/status", {"status": {"phase": phase}})


def test_volcanos_groups_are_let_in_if_they_are_ours_and_followed_to_the_end(cluster, crds, run):
    crds.add("scheduling.volcano.sh", "PodGroup", "v1beta1")
    crds.add("scheduling.volcano.sh", "Queue", "v1beta1", scope="Cluster")
    crds.add("batch.volcano.sh", "Job", "v1alpha1")
    small = crds.create(resource(VOLCANO, "Queue", "small", spec={"capability": {GPU: 8}}))

    def group(name, scheduler=None, gpus=8):
        owners = []
        if scheduler:
            job = crds.create(volcano_job(name, scheduler))
            owners = [{"apiVersion": job["apiVersion"], "kind": "Job", "name": name, "uid": job["metadata"]["uid"]}]
        spec = {"minMember": 2, "queue": "small", "minResources": {GPU: gpus}}
        return crds.create(resource(VOLCANO, "PodGroup", name, metadata={"ownerReferences": owners}, spec=spec))

    theirs, held = group("theirs", "volcano"), group("held")
    cluster.call("PATCH", f"{path_of(held)}?fieldManager=vc-scheduler", {"status": {"phase": "Pending"}})
    ours, bare, large = group("ours", "berth"), group("bare"), group("large", "berth", gpus=9)

    async def scenario(bench):
        async with bench.watching(**TIMING):
            await status_of(cluster, ours, phase="Inqueue")
            await status_of(cluster, bare, phase="Inqueue")
            (why,) = (await status_of(cluster, large, phase="Pending"))["conditions"]
            assert why["message"] == f'Queue "small" has a quota of 8 {GPU}, and the PodGroup\'s minResources are 9'
            cluster.call("PATCH", path_of(small), {"spec": {"capability": {GPU: 16}}})
            await status_of(cluster, large, phase="Inqueue", conditions=[])

            cluster.create(node_json("a"), *(pod_json(name, on="a", **member_of("ours", VOLCANO)) for name in "xy"))
            assert conditions_in(await status_of(cluster, ours, phase="Running")) == {"Scheduled": "True"}
            for name in "xy":
                set_phase(cluster, name, "Succeeded")
            await status_of(cluster, ours, phase="Completed", succeeded=2)
        assert [asked for asked in status_writes(bench) if "/theirs" in asked or "/held" in asked] == []
        assert "status" not in cluster.call("GET", path_of(theirs))

    run(scenario)


def test_an_owner_that_the_server_failed_to_show_is_asked_for_again(cluster, crds, run):
    crds.add("scheduling.volcano.sh", "PodGroup", "v1beta1")
    crds.add("batch.volcano.sh", "Job", "v1alpha1")
    job = crds.create(volcano_job("theirs", "volcano"))
    owner = {"apiVersion": job["apiVersion"], "kind": "Job", "name": "theirs", "uid": job["metadata"]["uid"]}
    spec = {"minMember": 2}
    theirs = crds.create(resource(VOLCANO, "PodGroup", "theirs", metadata={"ownerReferences": [owner]}, spec=spec))
    bare = crds.create(resource(VOLCANO, "PodGroup", "bare", spec=spec))
    look_up = "GET .*/jobs.*theirs"

    async def scenario(bench):
        bench.proxy.faults[look_up] = 503
        async with bench.watching(**TIMING):
            await status_of(cluster, bare, phase="Inqueue")
            await soon(lambda: sum(bool(re.match(look_up, asked)) for asked in bench.proxy.requests) >= 3)
        assert "status" not in cluster.call("GET", path_of(theirs))

    run(scenario)


def test_the_other_apis_get_their_own_terms_through_the_subresource(cluster, crds, run):
    """The API server is too old for Kubernetes' own PodGroup, so a CRD stands in for it."""
    crds.add("scheduling.x-k8s.io", "PodGroup", "v1alpha1", status=True)
    plugins = crds.create(resource(SCHEDULER_PLUGINS, "PodGroup", "plugins", spec={"minMember": 1}))
    controlled = crds.create(resource(SCHEDULER_PLUGINS, "PodGroup", "controlled", spec={"minMember": 1}))
    cluster.call("PATCH", f"{path_of(controlled)}/status?fieldManager=controller", {"status": {"phase": "Pending"}})
    crds.add("stand-in.example.com", "PodGroup", "v1beta1", status=True)
    gang = {"schedulingPolicy": {"gang": {"minCount": 1}}}
    native = crds.create(resource("stand-in.example.com/v1beta1", "PodGroup", "native", spec=gang))
    names = "plugins", "controlled", "native"
    cluster.create(node_json("a"), *(pod_json(name, **member_of(name, SCHEDULER_PLUGINS)) for name in names))

    async def scenario(bench):
        bench.proxy.aliases[KUBERNETES] = "stand-in.example.com/v1beta1"
        bench.proxy.rewrites[b"stand-in.example.com"] = b"scheduling.k8s.io"
        async with bench.watching(**TIMING):
            await status_of(cluster, plugins, phase="Scheduling")
            for name in names:
                bind(cluster, name, "a")
                set_phase(cluster, name, "Running")
            await status_of(cluster, plugins, phase="Running", running=1)
            assert conditions_in(await status_of(cluster, native)) == {"PodGroupInitiallyScheduled": "True"}
        assert [asked for asked in status_writes(bench) if "/controlled" in asked] == []

    run(scenario)


def test_a_queue_shows_its_use_and_its_faults_and_the_writes_wake_nothing(cluster, crds, run):
    crds.add_from_chart("queues")
    research = crds.create(queue_json("research", guaranteed={GPU: 8}))
    vision = crds.create(queue_json("vision", parent="research", guaranteed={GPU: 2}, minRuntime="5m"))
    orphan = crds.create(queue_json("orphan", parent="nobody"))
    garbled = crds.create(queue_json("garbled", quota={"cpu": "lots"}))
    labels = {"berth.dev/queue": "vision"}
    cluster.create(
        node_json("a", extra={GPU: 8}),
        pod_json("runs", extra={GPU: 6}, labels=labels, on="a", **OURS),
        pod_json("waits", extra={GPU: 4}, labels=labels, **OURS),
    )

    async def scenario(bench):
        bench.faults["PATCH .*/queues/"] = HANG
        async with bench.watching(**TIMING):
            await bench.until("Outage")
            await soon(lambda: status_writes(bench))
            position = (await Replica.load(bench.store)).position
            bench.faults.clear()
            status = await status_of(cluster, vision, guaranteed={GPU: "2"}, borrowed={GPU: "4"}, waitingPods=1)
            assert (status["used"][GPU], status["waiting"][GPU]) == ("6", "4")
            await status_of(cluster, research, runningPods=1)
            for queue, reason, cause in (orphan, "MissingParent", "nobody"), (garbled, "InvalidSpec", "spec.quota"):
                (valid,) = (await status_of(cluster, queue))["conditions"]
                assert valid["status"] == "False"
                assert valid["reason"] == reason
                assert cause in valid["message"]
            await asyncio.sleep(0.4)
            assert len(status_writes(bench)) == 4
            assert (await Replica.load(bench.store)).position == position

            as_table = {"Accept": "application/json;as=Table;v=v1;g=meta.k8s.io"}
            (row,) = cluster.request("GET", path_of(vision), headers=as_table).json()["rows"]
            assert row["cells"][:8] == ["vision", "research", f"{GPU}=2", f"{GPU}=6", f"{GPU}=4", 1, 1, "True"]

            set_phase(cluster, "runs", "Succeeded")
            await status_of(cluster, vision, used={}, borrowed={}, runningPods=0)

    run(scenario)


def test_an_old_crd_and_a_missing_permission_are_told_of_and_outlived(cluster, crds, run, caplog):
    queue_crd = crds.add_from_chart("queues")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    old = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    cluster.call("PATCH", path_of(queue_crd), {"spec": {"versions": old}})
    queue = crds.create(queue_json("team"))
    eventually(lambda: b"queues/status" not in cluster.request("GET", "/apis/berth.dev/v1").data)

    async def scenario(bench):
        bench.faults["PATCH .*/queues/"] = 403
        async with bench.watching(**TIMING):
            await soon(degraded)
            assert "team: its CustomResourceDefinition has no status subresource" in caplog.text
            assert status_writes(bench) == []
            cluster.call("PATCH", path_of(queue_crd), {"spec": queue_crd["spec"]})
            await soon(lambda: len(status_writes(bench)) > 1)
            assert degraded()
            cluster.create(node_json("a"))
            await bench.until("Node", "a")
            bench.faults.clear()
            await status_of(cluster, queue, runningPods=0)
            await soon(lambda: not degraded())

    run(scenario)


def test_shadow_mode_writes_no_status(cluster, crds, run):
    crds.add_from_chart("queues")
    crds.create(queue_json("team"))

    async def scenario(bench):
        async with bench.watching(**TIMING):
            await bench.until("FairQueue", "team")
            await asyncio.sleep(0.5)
            assert not degraded()
            assert [asked for asked in bench.proxy.requests if not asked.startswith("GET")] == []

    run(scenario, shadow=True)
