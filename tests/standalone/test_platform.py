"""The whole platform, without Kubernetes."""

import itertools
import json

import grpc
import psutil
import pytest

from berth.client import WhatIf
from berth.v1 import cluster_pb2, cluster_pb2_grpc
from tests.support.objects import (
    claim_json,
    claim_volumes,
    gang,
    group_json,
    local_volume_json,
    node_json,
    pod_json,
    policy_json,
    replicas_json,
    resource,
    storage_class_json,
    taint,
)
from tests.support.platform import Platform, bound, cli, pods_of, refusal, wait_until_up
from tests.support.programs import eventually


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Platform(tmp_path_factory.mktemp("platform"), "--workers", 2) as platform:
        yield platform


@pytest.fixture
def client(shared):
    shared.client.delete("Pod", *(pod.key for pod in pods_of(shared.client).values()))
    shared.client.delete("Node", "a", "b")
    shared.client.apply([node_json("a"), node_json("b")])
    return shared.client


def test_a_tool_applies_pods_and_watches_their_bindings(client, shared):
    bindings, before = client.bindings(timeout=30), shared.metric('scheduler_schedule_attempts_total{process="worker')
    client.apply(replicas_json(9, cpu=1))
    assert sorted(binding.node for binding in itertools.islice(bindings, 8)) == list("aaaabbbb")
    (waiting,) = eventually(lambda: [pod for pod in client.waiting().pods if pod.state == "unschedulable"])
    assert waiting.message.startswith("0/2 nodes are available: 2 Insufficient cpu.")
    assert shared.metric('scheduler_schedule_attempts_total{process="worker') >= before + 9
    client.delete("Pod", next(pod.key for pod in pods_of(client).values() if pod.node_name))
    assert next(bindings).pod == waiting.pod


def test_preemption_gangs_and_volumes(client):
    storage = [storage_class_json("local"), local_volume_json("v", "local", "b"), claim_json("x", "local")]
    client.apply(
        [
            *storage,
            resource("scheduling.k8s.io/v1", "PriorityClass", "high", value=9),
            pod_json("db", 4, volumes=claim_volumes("x")),
        ]
    )
    assert bound(client, 1) == {"db": "b"}
    members = replicas_json(2, cpu=4, priorityClassName="high", **gang("g", 2))
    client.apply(members[:1])
    assert refusal(client, "web-0")[0] == "WaitingForGang"
    client.apply(members[1:])
    assert sorted(bound(client, 2)) == ["web-0", "web-1"]
    client.apply([pod_json("urgent", 4, priority=99)])
    eventually(lambda: list(pods_of(client)) == ["urgent"])  # the gang goes whole


def test_the_emergency_stop(client, shared):
    assert cli("pause", "binds", "--server", shared.address).stdout == "paused: binds\n"
    client.apply([pod_json("p")])
    eventually(lambda: client.waiting().counts["active"] == 1)
    assert not pods_of(client)["p"].node_name
    client.resume("binds")
    assert list(bound(client, 1)) == ["p"]


def test_every_question_is_an_rpc_that_says_how_old_its_snapshot_is(client, shared):
    client.apply([pod_json("p", 3, owner="x"), pod_json("large", 9)])
    home = bound(client, 1)["p"]
    asked = client.why("default/p")
    assert (asked.recorded.leaders[0].node, len(asked.recorded.leaders)) == (home, 2)
    assert asked.recorded.leaders[0].scores["TaintToleration"] == 300
    assert asked.snapshot.position > 0
    assert 0 < asked.snapshot.age_seconds < 100
    assert client.explain([pod_json("extra", 2)]).pods[-1].rejected[home].reasons == ["Insufficient cpu"]
    assert client.simulate(what_if=WhatIf(drain=[home])).placements[0].node != home
    assert client.capacity("default/p").replicas == 1
    defaults = "{apiVersion: kubescheduler.config.k8s.io/v1, kind: KubeSchedulerConfiguration}"
    assert [layout.nodes_used for layout in client.compare(defaults, defaults).layouts] == [1, 1, 1]
    assert client.estimate([group_json("big", 16)]).scale_up[0].add == 1
    tainted = [node_json(home, taints=[taint("x")]), policy_json({"RemovePodsViolatingNodeTaints": {}})]
    assert client.rebalance(tainted).evictions[0].pod == "default/p"
    assert client.doctor([pod_json("odd", annotations={"berth.dev/count-finished": "soon"})], isolated=True).findings[
        0
    ].examples == ["default/odd"]
    assert json.loads(cli("why", "p", "--server", shared.address, "-o", "json").stdout)["recorded"]["feasible"] == 2


def test_errors_have_standard_codes_and_a_bad_call_changes_nothing(client):
    def failure(call):
        with pytest.raises(grpc.RpcError) as caught:
            call()
        return caught.value.code().name

    assert failure(lambda: client.apply([pod_json("good"), pod_json("bad", "x")])) == "INVALID_ARGUMENT"
    assert failure(lambda: client.apply([pod_json("good"), group_json("g", priority=10**30)])) == "INVALID_ARGUMENT"
    assert pods_of(client) == {}
    assert failure(lambda: client.simulate("a: &a [*a]")) == "INVALID_ARGUMENT"
    assert failure(lambda: client.why("nobody")) == "NOT_FOUND"
    assert failure(client.shadow_report) == "FAILED_PRECONDITION"
    assert failure(lambda: client.apply(" " * 2**26)) == "RESOURCE_EXHAUSTED"
    assert (
        failure(lambda: cluster_pb2_grpc.ClusterServiceStub(client.channel).Write(cluster_pb2.WriteRequest()))
        == "PERMISSION_DENIED"
    )


def test_what_was_acknowledged_survives_a_kill_of_everything(tmp_path):
    with Platform(tmp_path, "--data-dir", tmp_path / "data") as platform:
        platform.client.apply([node_json("a"), pod_json("placed", 3)])
        bound(platform.client, 1)
        platform.client.pause("binds")
        platform.client.apply([pod_json("waiting", 1), pod_json("too-late", 3)])
        platform.kill()
        platform.start()
        wait_until_up(platform.client)
        assert (sorted(pods_of(platform.client)), platform.client.pause()) == (
            ["placed", "too-late", "waiting"],
            ["binds"],
        )
        platform.client.resume("binds")
        assert bound(platform.client, 2) == {"placed": "a", "waiting": "a"}


def test_each_child_is_restarted_and_all_stop_on_sigterm(tmp_path):
    with Platform(tmp_path) as platform:
        platform.client.apply([node_json("a")])
        for count, name in enumerate(["queue", "worker", "binder", "watcher", "redis", "gateway"], 1):
            platform.children()[name].kill()
            eventually(lambda name=name: platform.client.apply([pod_json(name)]), ignoring=grpc.RpcError)
            assert len(bound(platform.client, count)) == count
        children = list(platform.children().values())
        assert platform.stop() == 0
        assert psutil.wait_procs(children, 5)[1] == []
