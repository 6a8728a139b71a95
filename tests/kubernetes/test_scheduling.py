"""berth on a real API server."""

import asyncio
import json

from msgspec.structs import replace

from berth.cluster.client import connect
from berth.cluster.kubernetes import Kubernetes
from berth.model.selectors import ZONE
from tests.support.audit import broken_rules
from tests.support.commands import answered, run_here
from tests.support.control_plane import PODS, collection
from tests.support.objects import (
    OURS,
    apart,
    claim_json,
    claim_volumes,
    local_volume_json,
    node_json,
    parse,
    pod_json,
    replicas_json,
    resource,
    spread,
    storage_class_json,
)
from tests.support.platform import Platform
from tests.support.programs import Redis, eventually


def up(cluster, tmp_path, *flags):
    return Platform(tmp_path, "--kubeconfig", cluster.kubeconfig, *flags)


def contended(**fields):
    rules = [{}, {"topologySpreadConstraints": [spread("app1")]}, {"affinity": apart("app2")}]
    return [
        written
        for i, rule in enumerate(rules)
        for written in replicas_json(24, f"app{i}", cpu="500m", **rule, **fields)
    ]


def assert_no_rule_is_broken(cluster):
    nodes = [parse(node | {"apiVersion": "v1", "kind": "Node"}) for node in cluster.items("/api/v1/nodes")]
    pods = [parse(pod | {"apiVersion": "v1", "kind": "Pod"}) for pod in cluster.items(PODS)]
    assert list(broken_rules(nodes, [(pod, pod.node_name) for pod in pods])) == []


def test_pods_are_bound_or_told_why_not(cluster, tmp_path):
    dra = pod_json("dra", resourceClaims=[{"name": "x", "resourceClaimName": "x"}], **OURS)
    cluster.create(
        node_json("a"),
        pod_json("theirs", 2, on="a"),
        pod_json("not-ours"),
        pod_json("small", 1, **OURS),
        pod_json("large", 3, **OURS),
        dra,
    )
    with up(cluster, tmp_path):
        assert cluster.condition("large")[1].startswith("0/1 nodes are available: 1 Insufficient cpu.")
        assert cluster.condition("dra") == ("WaitingForClaim", 'could not find ResourceClaim "default/x"')
        why = answered("why", "large", "--kubeconfig", cluster.kubeconfig)
        assert why["remedies"] == [{"change": "2 less CPU", "fits": 1}]
        cluster.create(node_json("b"))
        assert cluster.bound(3) == {"theirs": "a", "small": "a", "large": "b"}
        eventually(lambda: "dra" in cluster.events("FailedScheduling"))  # a wait for a claim is told after a moment
    assert (sorted(cluster.events("Scheduled")), sorted(cluster.events("FailedScheduling"))) == (
        ["large", "small"],
        ["dra", "large"],
    )
    assert (
        "1 of 2 nodes feasible" in cluster.call("GET", f"{PODS}/large")["metadata"]["annotations"]["berth.dev/decision"]
    )


def test_odd_objects_stop_nothing(cluster, crds, tmp_path):
    crds.add("scheduling.x-k8s.io", "PodGroup", "v1alpha1")
    deep = resource("scheduling.x-k8s.io/v1alpha1", "PodGroup", "deep", spec={"minMember": "many", "x": "DEEP"})
    cluster.call(
        "POST", collection(deep), json.dumps(deep).replace('"DEEP"', "[" * 3000 + "]" * 3000).encode(), parse=False
    )
    cluster.create(
        node_json("a"), pod_json("p", **OURS), pod_json("odd", annotations={"berth.dev/count-finished": "soon"}, **OURS)
    )
    with up(cluster, tmp_path) as platform:
        assert cluster.bound(1) == {"p": "a"}
        assert '"soon" is not a duration' in cluster.condition("odd")[1]
        assert platform.metric("berth_unreadable_objects_total") == 1


def test_the_api_server_honours_the_fence(cluster):
    async def main():
        async with connect(cluster.kubeconfig) as api:
            port, pod = Kubernetes(api, "test"), parse(cluster.create(pod_json("p"))[0])
            assert (await port.fence(replace(pod, uid="of-an-earlier-pod"))).gone
            fenced = await port.fence(pod)
            assert fenced.needs_digest == pod.requirements_digest
            assert [(await port.bind(pod, "a", version, "")).status for version in (pod.version, fenced.version)] == [
                409,
                201,
            ]

    asyncio.run(main())


def test_preemption_holds_the_room_until_the_victim_has_gone(cluster, tmp_path):
    high = resource("scheduling.k8s.io/v1", "PriorityClass", "high", value=9)
    cluster.create(
        high, node_json("a"), pod_json("low", 3, on="a"), pod_json("high", 4, priorityClassName="high", **OURS)
    )
    with up(cluster, tmp_path):
        victim = eventually(
            lambda: "deletionTimestamp" in (low := cluster.call("GET", f"{PODS}/low"))["metadata"] and low
        )
        assert victim["status"]["conditions"][0]["reason"] == "PreemptionByScheduler"
        assert cluster.call("GET", f"{PODS}/high")["status"]["nominatedNodeName"] == "a"
        cluster.create(pod_json("sneak", 1, **OURS))
        cluster.condition("sneak")
        cluster.call("DELETE", f"{PODS}/low", {"gracePeriodSeconds": 0})
        assert cluster.bound(1) == {"high": "a"}


def test_late_binding_with_the_real_volume_controller(cluster, tmp_path):
    claims = "/api/v1/namespaces/default/persistentvolumeclaims"
    volumes = [local_volume_json(f"v-{host}", "local", host) for host in "bc"]
    cluster.create(
        *map(node_json, "abc"), storage_class_json("local"), storage_class_json("csi", "disk.example.com"), *volumes
    )
    cluster.create(*(claim_json(name, "local") for name in "xyz"), claim_json("made", "csi"))
    cluster.create(*(pod_json(name, volumes=claim_volumes(name), **OURS) for name in ("x", "y", "z", "made")))
    with cluster.controllers("persistentvolume-binder-controller"), up(cluster, tmp_path, "--workers", 2):
        homes = cluster.bound(2)
        assert sorted(homes.values()) == ["b", "c"]
        assert all(
            cluster.call("GET", f"{claims}/{name}")["spec"]["volumeName"] == f"v-{home}" for name, home in homes.items()
        )
        # The test plays the provisioner.
        claim = cluster.call("GET", f"{claims}/made")["metadata"]
        chosen = claim["annotations"]["volume.kubernetes.io/selected-node"]
        made = local_volume_json("made", "csi", chosen)
        made["spec"]["claimRef"] = {"namespace": "default", "name": "made", "uid": claim["uid"]}
        cluster.create(made)
        assert cluster.bound(3) == homes | {"made": chosen}


def test_it_rides_out_a_sentinel_failover_and_a_restart_of_the_api_server(cluster, tmp_path):
    cluster.create(*(node_json(f"n{i}", zone="abc"[i % 3]) for i in range(24)))
    pods = contended(**OURS)
    with (
        Redis(tmp_path, "--repl-diskless-sync-delay", 0) as primary,
        Redis(tmp_path, "--replicaof", "127.0.0.1", primary.port) as replica,
    ):
        eventually(lambda: replica.client.info()["master_link_status"] == "up")
        config = f"sentinel monitor main 127.0.0.1 {primary.port} 2\n"
        config += "sentinel down-after-milliseconds main 500\nsentinel failover-timeout main 2000\n"
        with Redis(tmp_path, "--sentinel", config=config) as one, Redis(tmp_path, "--sentinel", config=config) as two:
            eventually(
                lambda: all(sentinel.client.sentinel_master("main")["num-other-sentinels"] for sentinel in (one, two))
            )
            url = f"redis+sentinel://127.0.0.1:{one.port},127.0.0.1:{two.port}/main"
            with up(cluster, tmp_path, "--redis", url, "--workers", 2) as platform:
                cluster.create(*pods[0::3])
                primary.kill()
                cluster.create(*pods[1::3])
                cluster.bound(48)
                assert (replica.client.info()["role"], platform.metric("berth_epochs_total")) == ("master", 2)
                cluster.server.kill()
                cluster.server.start()
                cluster.wait_until_ready()
                cluster.create(*pods[2::3])
                assert len(cluster.bound(72)) == 72
    assert_no_rule_is_broken(cluster)


def test_drift_is_mended_and_a_pause_outlasts_redis(cluster, tmp_path, redis):
    cluster.create(node_json("a"))
    with up(cluster, tmp_path, "--redis", redis.url, "--reconcile-seconds", 0.3) as platform:
        redis.client.hdel("berth:{default}:objects:Node", "a")
        eventually(lambda: redis.client.hexists("berth:{default}:objects:Node", "a"))
        assert platform.metric('berth_drift_total{kind="Node"') == 1
        platform.client.pause("evictions")
        redis.client.flushall()
        eventually(lambda: platform.metric("berth_epochs_total") == 2)
        assert platform.client.pause() == ["evictions"]


def test_a_clean_stop_spares_the_next_start_the_fencing(cluster, tmp_path):
    def fenced():
        return "berth.dev/fence" in cluster.call("GET", f"{PODS}/p")["metadata"].get("annotations", {})

    cluster.create(pod_json("p", **OURS))
    with up(cluster, tmp_path):
        cluster.condition("p")
    with up(cluster, tmp_path) as platform:
        assert not fenced()
        platform.kill()
    with up(cluster, tmp_path):
        assert fenced()


def test_shadowing_kube_scheduler_finds_only_the_bind_that_broke_a_rule(cluster, tmp_path):
    cluster.create(*(node_json(f"n{i}", zone="abc"[i % 3]) for i in range(24)))
    with up(cluster, tmp_path, "--shadow") as platform, cluster.kube_scheduler():
        eventually(lambda: platform.metric("berth_replica_ready") >= 3)
        cluster.create(*contended(), pod_json("forced", nodeSelector={ZONE: "b"}, schedulerName="by-hand"))
        cluster.call("POST", f"{PODS}/forced/binding", {"metadata": {"name": "forced"}, "target": {"name": "n0"}})
        cluster.bound(73)
        eventually(lambda: platform.client.shadow_report().judged == 73)
        report = answered("shadow", "report", "--server", platform.address)
        assert "1 that berth would refuse" in run_here("shadow", "report", "--server", platform.address).stdout
    assert report["disagreements"] == [
        {"pod": "default/forced", "node": "n0", "reason": "node(s) didn't match Pod's node affinity/selector"}
    ]
    assert (
        cluster.items(
            "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases?fieldSelector=metadata.name=berth-default"
        )
        == []
    )
