"""Questions that would cost too much are refused at once, and say why."""

import json

import grpc
import pytest

from berth.estimator import vetting
from berth.manifests.reader import Reader
from berth.model.config import Config
from berth.model.errors import BadInput
from berth.model.selectors import HOSTNAME, ZONE
from berth.questions import capacity, size
from berth.v1.questions_pb2 import WhatIf
from tests.support.asking import NOW, answer, ask
from tests.support.objects import (
    group_json,
    machine_deployment_json,
    node_json,
    parse,
    pod_json,
    replicas_json,
    workload_json,
)
from tests.support.platform import Platform

HUGE = 2_000_000_000
HUGE_DEPLOYMENT = machine_deployment_json("odd", HUGE, namespace="team", cpu="4", memory="16Gi")


def ordered(name, nodes, **fields):
    return group_json(name, most=HUGE, status={"targetSize": nodes}, **fields)


def estimate_for_a_cluster(objects):
    reader = Reader()
    reader.add_model(map(parse, objects), "the cluster")
    return answer("estimate", reader, Config(), at=NOW)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ([ordered("a", HUGE)], "NodeGroup a: status.targetSize: with 2000000000, .* is 20,000"),
        ([HUGE_DEPLOYMENT], "MachineDeployment team/odd: spec.replicas: .* is 20,000"),
        ([ordered(name, 9000) for name in "abc"], "27,000 nodes are on their way"),
    ],
)
def test_too_many_nodes_on_their_way_are_bad_input_in_a_file(groups, message):
    with pytest.raises(BadInput, match=message):
        ask("estimate", [*groups, pod_json("p")])


@pytest.mark.parametrize(
    ("odd", "warning"),
    [
        (ordered("odd", HUGE, price=0.1), "NodeGroup odd is left out: status.targetSize"),
        (HUGE_DEPLOYMENT, "MachineDeployment team/odd is left out: spec.replicas"),
        (group_json("odd", template=None), "NodeGroup odd is left out: it has no template"),
        (group_json("odd", price=0.1, nodeSelector={ZONE: "a"}), "NodeGroup odd is left out: a new node"),
    ],
)
def test_an_odd_group_of_a_cluster_does_not_stop_the_planning_for_the_others(odd, warning):
    found = estimate_for_a_cluster([odd, ordered("a", 1), group_json("b", 1), *replicas_json(3, cpu=4)])
    assert found["scaleUp"] == [{"group": "a", "add": 2}]
    assert any(text.startswith(warning) for text in found["warnings"])


def test_a_huge_maximum_size_costs_nothing():
    assert ask("estimate", [ordered("a", 0), *replicas_json(3, cpu=4)])["scaleUp"] == [{"group": "a", "add": 3}]


def test_too_many_groups(monkeypatch):
    monkeypatch.setattr(vetting, "MAX_NODE_GROUPS", 2)
    objects = [*map(group_json, "abc"), pod_json("p")]
    with pytest.raises(BadInput, match="there are 3 node groups, and the limit is 2"):
        ask("estimate", objects)
    found = estimate_for_a_cluster(objects)
    assert len(found["placements"]) == 1
    assert "such as NodeGroup c" in found["warnings"][0]


def test_explain_has_a_limit_in_the_cli_too(monkeypatch):
    monkeypatch.setattr(size, "MAX_EXPLAINED_PAIRS", 6)
    nodes = [*map(node_json, "ab")]
    assert len(ask("explain", [*nodes, *replicas_json(3)])["pods"]) == 3
    with pytest.raises(BadInput, match="4 pending pods on 2 nodes are too many to explain"):
        ask("explain", [*nodes, *replicas_json(4)])


def test_capacity_says_when_it_stops_counting(monkeypatch):
    monkeypatch.setattr(capacity, "MAX_COUNTED_REPLICAS", 5)
    found = ask("capacity", [node_json("a"), pod_json("p")], pod="default/p")
    assert (found["replicas"], found["warnings"]) == (5, ["berth counts at most 5 replicas, so more may fit"])


def test_calls_whose_answers_would_be_too_large(tmp_path):
    def cluster(nodes, replicas, template=None):
        workload = workload_json("Deployment", "web", template, replicas=replicas)
        return json.dumps([*(node_json(f"n{number}") for number in range(nodes)), workload])

    def refusal(method, objects, **options):
        with pytest.raises(grpc.RpcError) as raised:
            method(objects, isolated=True, **options)
        assert raised.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        return raised.value.details()

    with Platform(tmp_path) as platform:
        client, large = platform.client, cluster(500, 3000)
        assert "3,000 pending pods on 500 nodes are too many to explain" in refusal(client.explain, large)
        assert f'500 values of "{HOSTNAME}"' in refusal(client.simulate, large, what_if=WhatIf(lose_each=HOSTNAME))
        # Each pod's message names the resource that it lacks.
        wordy = cluster(1, 700, pod_json("web", extra={"example.com/" + "x" * 100_000: 1}))
        assert "above the limit of 64 MiB" in refusal(client.simulate, wordy)
