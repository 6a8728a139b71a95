from collections import Counter

from tests.support.asking import engine_with, placed, plan
from tests.support.objects import node, parse, replicas, resource


def queue(name, **spec):
    return parse(resource("berth.dev/v1", "Queue", name, spec=spec))


def pods_of(name, count=20, **fields):
    return replicas(count, name, labels={"berth.dev/queue": name}, **{"cpu": 1, **fields})


def shares(engine, pods):
    return Counter(name.partition("-")[0] for name in placed(plan(engine, pods)))


def test_queues_share_by_weight():
    engine = engine_with(node("n", 12), queue("a", weight=2), queue("b"))
    assert shares(engine, pods_of("a") + pods_of("b")) == {"a": 8, "b": 4}


def test_each_is_measured_by_its_dominant_resource():
    engine = engine_with(node("n", 9, "18Gi"), queue("a"), queue("b"))
    assert shares(engine, pods_of("a", cpu=1, memory="4Gi") + pods_of("b", cpu=3, memory="1Gi")) == {"a": 3, "b": 2}


def test_an_idle_share_is_lent():
    engine = engine_with(node("n", 12), queue("a"), queue("b", weight=5))
    assert shares(engine, pods_of("a") + pods_of("b", 2)) == {"a": 10, "b": 2}


def test_a_pod_over_quota_says_so_and_is_not_unschedulable():
    decisions = plan(engine_with(node("n", 12), queue("a", quota={"cpu": 2})), pods_of("a", 3))
    assert len(placed(decisions)) == 2
    assert decisions["a-2"].reason == "OverQuota"
    assert decisions["a-2"].message == 'Queue "a" has a quota of 2 cpu: 2 is in use, and the pod asks for 1'


def test_a_label_does_not_get_a_pod_out_of_its_namespaces_queue():
    engine = engine_with(node("n", 12), queue("team", quota={"pods": 1}, namespaces=["default"]), queue("free"))
    assert shares(engine, pods_of("free")) == {"free": 1}


def test_a_misspelt_queue_is_pointed_out():
    assert 'did you mean "batch"' in plan(engine_with(node("n"), queue("batch")), pods_of("btch", 1))["btch-0"].message
