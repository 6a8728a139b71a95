"""The engine's caches are only ever short cuts: a fresh engine must answer alike."""

import random

import pytest
from msgspec.structs import replace

from berth.engine.state import finished
from berth.engine.state.nodes import Nodes
from berth.model.node import Node
from tests.support.asking import NOW, engine_with, feasible, placed, plan
from tests.support.audit import broken_rules
from tests.support.device_objects import running_with
from tests.support.objects import apart, node, parse, pod, replicas, resource, spread, zones
from tests.support.worlds import random_nodes, random_pods


def answers(engine, pods):
    found = []
    for probe in pods:
        evaluation, names = engine.evaluate(probe, NOW), engine.cluster.nodes.names
        totals = dict(zip(names, evaluation.totals().tolist(), strict=True))
        found.append({name: totals[name] for name in names if evaluation.allows(name)})
    return found


def stir(rng, cluster, nodes, pods):
    for _ in range(15):
        one, home = rng.choice(pods), rng.choice(nodes)
        rng.choice(
            [
                lambda x, at: cluster.assume(x, at.name),
                lambda x, at: cluster.assume(x, at.name),
                lambda x, at: cluster.apply(replace(x, node_name=at.name, terminating=True)),
                lambda x, at: cluster.apply(replace(x, labels={"app": "app0"})),
                lambda x, at: cluster.remove_pod(x.uid),
                lambda x, at: cluster.delete(Node, at.name),
                lambda x, at: cluster.apply(at),
                lambda x, at: cluster.apply(replace(at, labels=rng.choice(nodes).labels)),
            ]
        )(one, home)


@pytest.mark.parametrize("seed", range(15))
def test_any_history_gives_the_answers_of_a_fresh_engine_and_a_trial_leaves_no_trace(seed):
    rng = random.Random(seed)
    nodes, pods = [*map(parse, random_nodes(rng, 7))], [*map(parse, random_pods(rng, 6, 4))]
    engine = engine_with(*nodes)
    for _ in range(4):
        stir(rng, engine.cluster, nodes, pods)
        before = answers(engine, pods)
        residents = (replace(each.pod, node_name=each.node) for each in engine.cluster.residents.values())
        assert before == answers(engine_with(*engine.cluster.nodes, *residents), pods)
        with engine.cluster.what_if():
            with engine.cluster.what_if() as inner:
                stir(rng, engine.cluster, nodes, pods)
                inner.keep()
            answers(engine, pods)
        assert answers(engine, pods) == before


@pytest.mark.parametrize("seed", range(25))
def test_a_plan_breaks_no_rule_and_leaves_out_no_pod_that_fits(seed):
    rng = random.Random(seed)
    nodes, pods = [*map(parse, random_nodes(rng, 9))], [*map(parse, random_pods(rng, 10, 9))]
    engine = engine_with(*nodes)
    homes = placed(plan(engine, pods))
    assert homes
    assert list(broken_rules(nodes, [(pod, homes[pod.name]) for pod in pods if pod.name in homes])) == []
    assert [pod.name for pod in pods if pod.name not in homes and feasible(engine, pod)] == []


def test_room_belongs_to_the_name_of_a_node():
    engine = engine_with(node("a"), pod("there", 3, on="a"))
    engine.cluster.delete(Node, "a")
    engine.cluster.apply(node("a"))
    assert feasible(engine, pod("p", 2)) == []


def test_an_absurd_request_leaves_nothing_behind():
    engine = engine_with(
        node("a", memory=1001), pod("small", memory=1, on="a"), huge := pod("huge", memory="50E", on="a")
    )
    assert feasible(engine, pod("p", memory=1)) == []
    engine.cluster.remove_pod(huge.uid)
    assert (feasible(engine, pod("p", memory=1000)), feasible(engine, pod("p", memory=1001))) == (["a"], [])


def test_a_namespace_that_is_relabelled_is_selected_anew():
    engine = engine_with(node("a"), pod("x", namespace="team", labels={"app": "x"}, on="a"))
    shy = pod("p", affinity=apart("x", namespaceSelector={"matchLabels": {"tier": "gold"}}))
    assert feasible(engine, shy) == ["a"]
    engine.cluster.apply(parse(resource("v1", "Namespace", "team", labels={"tier": "gold"})))
    assert feasible(engine, shy) == []


def test_counts_for_workloads_that_have_gone_are_dropped():
    engine = engine_with(node("a"))
    for index in range(5000):
        engine.evaluate(pod("p", affinity=apart(f"app{index}")), NOW)
    assert len(engine.cluster.pod_counts._queries) <= 2048


def test_a_refused_pod_is_tried_again_when_a_later_one_helps_it():
    rule = {"topologySpreadConstraints": [spread("web", nodeAffinityPolicy="Ignore")]}
    pods = [
        replace(replica, shape=pod("", nodeSelector={"kubernetes.io/hostname": home}, **rule).shape)
        for replica, home in zip(replicas(4), ["a0", "a0", "b0", "b0"], strict=True)
    ]
    assert len(placed(plan(engine_with(*zones("a", "b")), pods))) == 4


def test_a_pod_too_large_for_floats_leaves_no_residue():
    engine = engine_with(node("a", memory=1001), pod("small", memory=1, nodeName="a"))
    exact, more = pod("exact", memory=1000), pod("more", memory=1001)
    assert feasible(engine, exact) == ["a"]
    with engine.cluster.what_if():
        engine.cluster.assume(pod("huge", memory="4Ei"), "a")
        engine.cluster.assume(pod("next", cpu=1), "a")
        assert engine.cluster.usage.of("cpu")[1].tolist() == [1200]
        assert feasible(engine, exact) == []
    assert (feasible(engine, exact), feasible(engine, more)) == (["a"], [])


def test_rare_and_common_images_are_found_on_their_nodes_as_those_come_change_and_go():
    rng, nodes = random.Random(0), Nodes()
    shares = {"rare": 0.03, "either": 0.06, "common": 0.6, "nowhere": 0}
    blank = [node(f"n{index}") for index in range(80)]
    for _ in range(400):
        changed = rng.choice(blank)
        if changed.name in nodes.rows and rng.random() < 0.3:
            nodes.remove(changed.name)
        else:
            images = {image: rng.randrange(100) for image, share in shares.items() if rng.random() < share}
            nodes.put(replace(changed, images=images))
        for image in shares:
            holders, size = nodes.remember(Nodes.holding, image)
            assert holders.tolist() == [image in held.images for held in nodes]
            assert size == next((held.images[image] for held in nodes if image in held.images), 0)


def test_a_bound_pod_that_came_only_on_trial_does_not_release_its_claim():
    user, claim = map(parse, running_with("p", "a", "gpu-0"))
    cluster = engine_with(node("a"), claim).cluster
    with cluster.what_if():
        cluster.apply(user)
    assert cluster.claims.is_held(claim.key)


def test_a_pod_that_finishes_on_trial_pushes_out_none_that_really_did(monkeypatch):
    monkeypatch.setattr(finished, "REMEMBERED", 1)
    first, second = replicas(2, on="aa")
    cluster = engine_with(node("a"), first, second).cluster
    cluster.remove_pod(first.uid, NOW)
    with cluster.what_if():
        cluster.remove_pod(second.uid, NOW)
    assert (first.uid in cluster.finished, second.uid in cluster.finished) == (True, False)
    cluster.remove_pod(second.uid, NOW)
    assert (first.uid in cluster.finished, second.uid in cluster.finished) == (False, True)
