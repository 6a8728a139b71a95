"""`--evict`, with the real controllers making the replacements."""

import base64
import contextlib
import threading
from collections import Counter

import grpc

from berth.model.selectors import HOSTNAME, ZONE
from tests.support.asking import ask
from tests.support.control_plane import PODS, collection
from tests.support.live_devices import API, audited, gpu_claim, gpu_class, gpu_slice, pod_using
from tests.support.objects import (
    GPU,
    gang,
    node_affinity,
    node_json,
    pod_json,
    policy_json,
    resource,
    spread,
    taint,
    workload_json,
)
from tests.support.platform import Platform, written
from tests.support.programs import Redis, certificate, eventually
from tests.support.rebalancing import BOTH_KINDS, SPREAD
from tests.support.web import serving

# With no kubelet, only a pod without a grace period ever goes.
OURS = {"schedulerName": "berth", "terminationGracePeriodSeconds": 0}
WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"


def evicting(cluster, tmp_path, strategies, *flags, evictor=None):
    policy = written(tmp_path / "policy.json", policy_json(strategies, evictor))
    flags = "--kubeconfig", cluster.kubeconfig, "--policy", policy, "--evict", "--plan-seconds", "0.2", *flags
    return Platform(tmp_path, *flags)


def test_conflicting_rules_come_to_rest_and_the_limit_outlasts_a_restart_and_the_loss_of_redis(cluster, tmp_path):
    rules = [spread(key=ZONE, hard=False), spread(key=HOSTNAME, hard=False)]
    policy = {SPREAD: BOTH_KINDS}
    template = pod_json("", topologySpreadConstraints=rules, **OURS)
    cluster.create(node_json("a0", zone="a"), workload_json("Deployment", "web", template, replicas=6))
    with contextlib.ExitStack() as stack:
        stack.enter_context(cluster.controllers("deployment-controller", "replicaset-controller"))
        redis = stack.enter_context(Redis(tmp_path))
        berth = stack.enter_context(evicting(cluster, tmp_path, policy, "--redis", redis.url))

        def pods_by_node():
            return Counter(cluster.homes().values())

        def kept():
            plan = berth.client.rebalance()
            return [] if plan.evictions else [pod.why for pod in plan.kept]

        # No placement on these three nodes meets both rules.
        cluster.bound(6)
        cluster.create(node_json("b0", zone="b"))
        eventually(lambda: pods_by_node() == {"a0": 3, "b0": 3})
        cluster.create(node_json("a1", zone="a"))
        eventually(lambda: pods_by_node() == {"a0": 2, "a1": 1, "b0": 3})
        plan = ask("rebalance", [cluster.call("GET", path) for path in ("/api/v1/nodes", PODS)] + [policy_json(policy)])
        assert plan["evictions"] == []
        assert "would be no better" in plan["kept"][0]["why"]
        assert berth.metric("berth_evictions_total") == 4

        # Three more zones call for three more moves, and two are left of the six that the limit allows.
        berth.children()["rebalancer"].kill()
        cluster.create(*(node_json(f"{zone}0", zone=zone) for zone in "cde"))
        limit = "Deployment default/web has reached its limit of 6 evictions for balance in 3600 s"
        eventually(lambda: limit in berth.log.read_text())
        at_limit = eventually(lambda: len(pods_by_node()) == 5 and pods_by_node().total() == 6 and cluster.homes())
        eventually(lambda: berth.metric("berth_eviction_limited_workloads") == 1)

        redis.client.flushall()
        eventually(lambda: redis.client.hget("berth:{default}:notes", "evictions for balance"))
        assert limit in eventually(kept, ignoring=grpc.RpcError)
        assert cluster.homes() == at_limit


def test_slow_and_refused_evictions_and_a_missing_replacement_hold_up_no_other_workload(cluster, tmp_path):
    asked, finished, tls = Counter(), threading.Event(), certificate(tmp_path / "webhook")

    def admit(_, review):
        request = review["request"]
        asked[request["namespace"]] += 1
        if request["namespace"] == "slow":
            finished.wait(30)
        return review | {"response": {"uid": request["uid"], "allowed": request["namespace"] == "default"}}

    def on(node, name, namespace="default"):
        return pod_json(name, on=node, owner=name, namespace=namespace, **OURS)  # nothing will replace it

    def names():
        return {pod["metadata"]["name"] for pod in cluster.items(PODS)}

    cluster.create(node_json("a", taints=[taint("old")]), node_json("b"))
    for namespace in ("slow", "refusing"):
        cluster.ensure(resource("v1", "Namespace", namespace))
        cluster.create(on("a", "stuck", namespace))
    with contextlib.ExitStack() as stack:
        url = stack.enter_context(serving(admit, tls))
        stack.callback(finished.set)
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/eviction"]}
        webhook = {"name": "evictions.example.com", "rules": [rule], "sideEffects": "None", "timeoutSeconds": 30}
        webhook["admissionReviewVersions"] = ["v1"]
        webhook["clientConfig"] = {"url": url, "caBundle": base64.b64encode((tls / "ca.crt").read_bytes()).decode()}
        kind = "admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration"
        cluster.call("POST", WEBHOOKS, resource(*kind, "evictions", webhooks=[webhook]))
        stack.callback(cluster.call, "DELETE", f"{WEBHOOKS}/evictions")
        berth = stack.enter_context(evicting(cluster, tmp_path, {"RemovePodsViolatingNodeTaints": {}}))

        eventually(lambda: asked["slow"] and asked["refusing"])
        for name in ("first", "second"):
            cluster.create(on("a", name))
            eventually(lambda: not names(), 20)
        eventually(lambda: asked["refusing"] > 1)  # so its reservation was released, and it is tried again
        assert (asked["slow"], asked["default"]) == (1, 2)
        assert "eviction failed" in berth.log.read_text()


def test_the_room_that_moves_free_is_kept_for_the_gang_through_a_kill(cluster, tmp_path):
    notebook = pod_json("", 1, extra={GPU: 1}, schedulerName="berth")  # which ends only when this test says so
    cluster.create(*(node_json(name, extra={GPU: 8}) for name in "abc"))
    cluster.create(workload_json("Deployment", "notebook", notebook, replicas=3))
    workers = [pod_json(f"worker-{index}", extra={GPU: 8}, **gang("job", 2), **OURS) for index in range(2)]
    precious = resource("scheduling.k8s.io/v1", "PriorityClass", "precious", value=100)  # no pod has it

    def terminating():
        return [pod["metadata"]["name"] for pod in cluster.items(PODS) if "deletionTimestamp" in pod["metadata"]]

    with contextlib.ExitStack() as stack:
        stack.enter_context(cluster.controllers("deployment-controller", "replicaset-controller"))
        evictor = {"priorityThreshold": {"name": "precious"}}
        berth = stack.enter_context(evicting(cluster, tmp_path, {"MakeRoomForPending": {}}, evictor=evictor))
        before = cluster.bound(3)
        assert sorted(before.values()) == ["a", "b", "c"]
        cluster.create(*workers)
        eventually(lambda: berth.metric('berth_degraded{cause="rebalancer_policy"'))
        cluster.create(precious)
        stack.callback(cluster.call, "DELETE", f"{collection(precious)}/precious")

        replaced = cluster.bound(5)
        first, second = terminating()
        (staying,) = before.keys() - {first, second}
        assert {replaced[name] for name in replaced.keys() - before} == {before[staying]}
        berth.children()["rebalancer"].kill()

        # It would fit on either of the nodes that are being cleared, the more so once one is empty.
        cluster.create(pod_json("latecomer", extra={GPU: 7}, **OURS))
        assert cluster.condition("latecomer")[0] == "Unschedulable"
        cluster.call("DELETE", f"{PODS}/{first}", {"gracePeriodSeconds": 0})
        cluster.create(pod_json("tiny", **OURS))
        eventually(lambda: "tiny" in cluster.homes())
        cluster.call("DELETE", f"{PODS}/{second}", {"gracePeriodSeconds": 0})
        after = cluster.bound(6)
        assert {after.get("worker-0"), after.get("worker-1")} == {before[first], before[second]}
        assert "latecomer" not in after
        assert terminating() == []


def test_a_pod_goes_when_only_its_conditions_have_changed(cluster, tmp_path):
    stuck = {"type": "example.com/Gate", "status": "False"}
    cluster.create(node_json("a"), *(pod_json(name, owner="web", **OURS) for name in ("sound", "stuck")))
    with evicting(cluster, tmp_path, {"PodLifeTime": {"conditions": [stuck]}}):
        cluster.bound(2)
        pod = cluster.call("GET", f"{PODS}/stuck")
        pod["status"]["conditions"].append(stuck)
        cluster.call("PUT", f"{PODS}/stuck/status", pod)
        eventually(lambda: cluster.homes().keys() == {"sound"})


def test_devices_that_moves_free_by_a_swap_go_to_the_pending_pod(cluster, tmp_path):
    def asking_for(count, name="", **fields):
        return pod_using(f"of-{count}", name, "resourceClaimTemplateName", **fields)

    cluster.create(gpu_class(), *(made for name in "ab" for made in (node_json(name), gpu_slice(name, 8))))
    for count in (2, 4, 6):
        claim = {"spec": gpu_claim("", count=count)["spec"]}
        cluster.create(resource(API, "ResourceClaimTemplate", f"of-{count}", "default", spec=claim))
    controllers = "replicaset-controller", "resourceclaim-controller"
    with (
        cluster.controllers(*controllers),
        audited(cluster),
        evicting(cluster, tmp_path, {"MakeRoomForPending": {}}) as berth,
    ):
        for count, (name, size, node) in enumerate([("fixed", 4, "b"), ("small", 2, "b"), ("large", 4, "a")], 1):
            template = asking_for(size, name, affinity=node_affinity(HOSTNAME, node, weight=100))
            cluster.create(template if name == "fixed" else workload_json("ReplicaSet", name, template))
            before = cluster.bound(count)
        assert {name[:5]: node for name, node in before.items()} == {"fixed": "b", "small": "b", "large": "a"}

        cluster.create(asking_for(6, "train"))
        eventually(lambda: berth.metric("berth_evictions_total") == 2)
        for name in sorted(before.keys() - {"fixed"}):
            cluster.call("DELETE", f"{PODS}/{name}", {"gracePeriodSeconds": 0})
        after = {name[:5]: node for name, node in cluster.bound(4).items()}
        assert after == {"fixed": "b", "large": "b", "small": "a", "train": "a"}
        assert berth.metric("berth_evictions_total") == 2
