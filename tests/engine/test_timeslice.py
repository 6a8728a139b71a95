"""Planning in slices of time, on a clock that moves a second whenever it is read."""

import itertools
import random

import pytest

from berth.engine.framework.timeslice import Timeslice
from berth.model.decision import ClusterEvent, Placed, Unschedulable
from berth.model.selectors import HOSTNAME, ZONE
from tests.support.asking import engine_with, placed, plan
from tests.support.objects import apart, gang, node, pod, replicas


class Slices:
    def __init__(self, engine):
        self.engine, self.notes, self.count, self.revision = engine, {}, 0, 0
        self._clock = itertools.count().__next__

    def plan(self, pods, seconds=2):
        self.count += 1
        return plan(self.engine, pods, timeslice=Timeslice(self._clock, seconds, self.notes, self.revision))

    def until_decided(self, pods):
        while not (decisions := self.plan(pods)):
            assert self.count < 1000
        return decisions


def repelling_cluster(nodes):
    """Each node has one pod that `urgent` cannot stand, so that it takes a dry run of its own."""
    loud = [pod(f"loud{i}", labels={"app": "loud"}, on=f"n{i}", priority=i) for i in range(nodes)]
    return engine_with(*(node(f"n{i}") for i in range(nodes)), *loud)


URGENT = pod("urgent", affinity=apart("loud"), priority=1000)


def outcome(decision):
    reservation = isinstance(decision, Unschedulable) and decision.reservation
    if reservation:
        return reservation.node, sorted(victim.name for victim in reservation.victims)
    return decision.node if isinstance(decision, Placed) else decision.message


def test_a_slice_ends_between_pods_but_always_decides_one():
    pods = [pod(f"web-{index}", owner=f"web-{index}") for index in range(10)]  # each needs a recipe of its own
    assert list(placed(Slices(engine_with(node("a"))).plan(pods, seconds=0))) == ["web-0"]
    assert list(placed(Slices(engine_with(node("a"))).plan(pods, seconds=4))) == ["web-0", "web-1", "web-2"]


def test_a_slice_ends_among_hopeless_pods_too():
    hopeless = [pod(f"p{cpu}", cpu) for cpu in range(5, 50)]
    assert len(Slices(engine_with(node("a"))).plan(hopeless, seconds=6)) <= 3


def test_a_search_that_is_cut_short_changes_nothing_and_later_goes_on():
    slices = Slices(repelling_cluster(20))
    residents = dict(slices.engine.cluster.residents)
    assert slices.plan([URGENT]) == {}
    assert slices.engine.cluster.residents == residents
    assert outcome(slices.until_decided([URGENT])["urgent"]) == ("n0", ["loud0"])
    assert 3 < slices.count <= 21


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda cluster: cluster.apply(pod("vip", 3.95, on="n0", priority=9999)), ("n1", ["loud1"])),
        (lambda cluster: cluster.apply(pod("more", labels={"app": "loud"}, on="n0")), ("n0", ["loud0", "more"])),
        (lambda cluster: cluster.remove_pod("default/loud0"), "n0"),
    ],
    ids=["the room is taken", "another victim is needed", "the victim has left"],
)
def test_what_an_earlier_slice_found_is_checked_again(change, expected):
    slices = Slices(repelling_cluster(20))
    assert slices.plan([URGENT]) == {}
    change(slices.engine.cluster)
    assert outcome(slices.until_decided([URGENT])["urgent"]) == expected


@pytest.mark.parametrize("changed", [False, True])
def test_a_refusal_from_notes_that_may_be_out_of_date_is_tried_again_by_itself(changed):
    vip = pod("vip", labels={"app": "loud"}, on="n0", priority=9999)
    nodes = [node(f"n{i}", zone="a") for i in range(10)]
    slices = Slices(engine_with(*nodes, vip, *(pod(f"low{i}", labels={"app": "loud"}, on=f"n{i}") for i in range(10))))
    surge = pod("surge", affinity=apart("loud", ZONE), priority=1000)
    slices.plan([surge], seconds=0)
    slices.revision += changed
    assert bool(slices.until_decided([surge])["surge"].wake & ClusterEvent.TIME) is changed


@pytest.mark.parametrize("seed", range(40))
def test_slices_decide_as_one_long_search_does(seed):
    rng = random.Random(seed)
    nodes = [node(f"n{i}", labels={"rack": f"r{i // 3}"}) for i in range(rng.randint(3, 12))]
    residents = [
        pod(f"{home.name}-{i}", 1, labels={"app": rng.choice("xyz")}, on=home.name, priority=rng.choice([0, 5, 99]))
        for home in nodes
        for i in range(rng.randint(1, 4))
    ]
    size = rng.randint(1, 4)
    membership = gang("g", size, rng.choice(["rack", None])) if size > 1 else {}
    pods = replicas(size, cpu=rng.randint(1, 3), priority=10, affinity=apart("x", HOSTNAME), **membership)
    if size > 2:
        pods[0] = pod("leader", rng.randint(1, 3), priority=10, **membership)
    whole = plan(engine_with(*nodes, *residents), pods)
    sliced = Slices(engine_with(*nodes, *residents)).until_decided(pods)
    assert {name: outcome(x) for name, x in sliced.items()} == {name: outcome(x) for name, x in whole.items()}
