import pytest
from msgspec.structs import replace

from berth.engine.placement.unfenced import hold_capacity, release_capacity
from berth.model.reservation import Reservation
from tests.support.asking import NOW, engine_with, feasible, placed, plan
from tests.support.objects import apart, claim_volumes, node, node_affinity, pod

INDEX = "batch.kubernetes.io/job-completion-index"


def for_replacement(evicted, node_name):
    return Reservation(name=f"for {evicted.name}", pod=evicted, node=node_name, purpose="rebalance", expires=NOW + 99)


@pytest.mark.parametrize(
    "sibling",
    [
        lambda i: pod(f"db-{i}", owner="StatefulSet/db"),
        lambda i: pod(f"job-{i}-x", owner="Job/job", labels={INDEX: str(i)}),
        lambda i: pod(f"own-{i}", owner="Cluster/own", volumes=claim_volumes(f"data-{i}")),
        lambda i: pod(f"agent-{i}", owner="DaemonSet/agent", affinity=node_affinity("name", str(i))),
    ],
    ids=["an ordinal", "an index", "a claim", "a node"],
)
def test_a_pod_does_not_take_the_reservation_of_a_sibling_that_differs(sibling):
    reservation = for_replacement(sibling(0), "a")
    assert [reservation.is_for(replace(sibling(i), uid="new")) for i in (0, 1)] == [True, False]


def test_replacements_get_their_own_nodes_in_whatever_order_they_come():
    db = [pod(f"db-{i}", owner="StatefulSet/db") for i in range(2)]
    engine = engine_with(*map(node, "abc"), for_replacement(db[0], "b"), for_replacement(db[1], "c"))
    assert [placed(plan(engine, [replace(db[i], uid=f"new{i}")])) for i in (1, 0)] == [{"db-1": "c"}, {"db-0": "b"}]
    assert not engine.cluster.reservations


def test_any_replica_of_a_replica_set_is_a_replacement():
    engine = engine_with(node("a", 8), node("b"), for_replacement(pod("web-x", owner="web"), "b"))
    assert placed(plan(engine, [pod("web-y", owner="web"), pod("other", owner="other")]))["web-y"] == "b"


def unfenced(name, cpu, **fields):
    return replace(pod(name, cpu, **fields), unfenced=True)


def test_an_unfenced_pod_counts_on_each_node_that_has_room_for_it_whatever_the_labels():
    engine = engine_with(node("a", 4), node("b", 4), node("small", 2), pod("there", 2, on="b"))
    doubtful = unfenced("doubtful", 3, nodeSelector={"label": "that a had"}, affinity=apart("loud"))
    assert hold_capacity(engine.cluster, engine.profiles, [doubtful])
    assert feasible(engine, pod("p", 2)) == ["b", "small"]
    assert feasible(engine, pod("p", labels={"app": "loud"})) == ["b", "small"]
    release_capacity(engine.cluster, doubtful.uid)
    assert feasible(engine, pod("p", 2)) == ["a", "b", "small"]


def test_an_unfenced_pod_is_not_in_its_own_way_and_nobody_is_preempted_for_held_room():
    engine, doubtful = engine_with(node("a", 4), pod("low", 1, on="a")), unfenced("doubtful", 3)
    hold_capacity(engine.cluster, engine.profiles, [doubtful])
    refusal = plan(engine, [pod("high", 1, priority=9)])["high"]
    assert (refusal.reservation, "cannot be fenced" in refusal.message) == (None, True)
    assert placed(plan(engine, [doubtful])) == {"doubtful": "a"}


def test_too_much_to_hold_is_refused(monkeypatch):
    monkeypatch.setattr("berth.engine.placement.unfenced.MOST_HELD", 3)
    engine = engine_with(node("a"), node("b"))
    assert hold_capacity(engine.cluster, engine.profiles, [unfenced("x", 1), unfenced("hopeless", 99)])
    assert not hold_capacity(engine.cluster, engine.profiles, [unfenced("x", 1), unfenced("y", 1)])


def test_among_many_reservations_a_pod_takes_only_the_least_important():
    names = [f"n{index}" for index in range(40)]
    priorities = dict.fromkeys(names, 3) | {"n7": 1}
    held = [Reservation.of("scale-up", pod(name, 4, priority=priorities[name]), name, NOW) for name in names]
    decision = plan(engine_with(*map(node, names), *held), [pod("urgent", 3, priority=5)])["urgent"]
    assert (decision.node, decision.ends) == ("n7", (held[7].name,))
