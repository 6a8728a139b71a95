"""What the scheduler makes of the reservations of MakeRoomForPending, in whatever order things then happen."""

import os
import random

import pytest
from msgspec.structs import replace

from berth.disruption.reserving import Confirmed, Outdated
from berth.engine.placement.options import Options
from berth.model.config import parse_config
from berth.model.decision import Placed
from berth.questions.requests import RebalanceRequest
from berth.questions.world import World
from berth.rebalancer.answer import plan_for
from berth.rebalancer.evictor import as_step
from berth.rebalancer.making_room import confirm_for
from tests.support.asking import NOW, answer, config_json, read
from tests.support.fragments import MAKE_ROOM, random_case
from tests.support.objects import GPU, group_json, node_json, pod, pod_json, replicas_json
from tests.support.rebalancing import with_local_scratch

SEEDS = range(int(os.environ.get("MAKE_ROOM_SEEDS", "40")))


class Moving:
    """The first moves of a plan, and a cluster in which they have not begun."""

    def __init__(self, objects):
        planned, self.world = (World(read(objects), parse_config(config_json()), at=NOW) for _ in range(2))
        self.moves = next(iter(plan_for(planned, RebalanceRequest()).moves), [])
        self.engine, self.cluster = self.world.engine, self.world.cluster
        self.pods = {known.uid: known for known in self.world.input.pods}

    def confirm(self):
        return confirm_for(self.moves[0].pending, as_step(self.moves).groups, self.engine, self.pods, NOW)

    def reserve(self):
        check = self.confirm()
        assert isinstance(check, Confirmed), check
        self.cluster.load(check.reservations)

    def evict(self, evicted):
        """Returns its replacement."""
        self.cluster.apply(replace(evicted, terminating=True))
        return replace(evicted.replacement(), name=f"{evicted.name}-again", uid=f"{evicted.uid}-again")

    def schedule(self, waiting):
        """Returns those that still wait."""
        decisions = self.engine.plan(waiting, NOW, Options())
        assert not any(getattr(decision, "reservation", None) for decision in decisions), "nobody may be preempted"
        return [decision.pod for decision in decisions if not isinstance(decision, Placed)]


@pytest.mark.parametrize("replacements_outrank", [False, True])
def test_the_pending_pods_and_the_replacements_all_get_their_places(replacements_outrank):
    helped = 0
    for seed in SEEDS:
        rng = random.Random(seed)
        objects = random_case(rng).objects(with_devices=False)
        for written in objects:
            if replacements_outrank and written.get("spec", {}).get("nodeName"):
                written["spec"]["priority"] = 10
        moving = Moving(objects)
        if not moving.moves:
            continue
        moving.reserve()
        pending = [target.pod for target in moving.moves[0].pending]
        replacements = [moving.evict(move.pod) for move in moving.moves]
        leaving = rng.sample(moving.moves, len(moving.moves))
        for index in range(len(leaving) + 1):
            moving.engine.plan([pod(f"rival-{index}", 1, extra={GPU: 1})], NOW, Options())
            replacements = moving.schedule(replacements) if rng.random() < 0.7 else replacements
            pending = moving.schedule(pending)
            if leaving:
                moving.cluster.remove_pod(leaving.pop().pod.uid)
        assert (pending, moving.schedule(replacements), moving.cluster.reservations) == ([], [], {}), seed
        helped += 1
    assert helped > len(SEEDS) / 4


def one_move():
    nodes = [node_json(name, extra={GPU: 8}) for name in "ab"]
    return Moving([*nodes, *replicas_json(2, on="ab", extra={GPU: 1}), pod_json("train", extra={GPU: 8}), MAKE_ROOM])


def test_moves_are_dropped_if_their_pod_has_gone_or_its_node_was_taken():
    moving = one_move()
    del moving.pods["default/train"]
    assert moving.confirm() == Outdated("default/train no longer needs the moves")
    moving = one_move()
    moving.cluster.apply(pod("newcomer", on=moving.moves[0].source, extra={GPU: 1}))
    assert moving.confirm().why.startswith("default/train is refused")


def test_a_reservation_whose_evictions_never_came_is_superseded_and_one_whose_did_is_not():
    moving = one_move()
    moving.reserve()
    assert "default/train" in moving.confirm().ends
    moving.evict(moving.moves[0].pod)
    assert moving.confirm() == Outdated("default/train no longer needs the moves")


def test_a_replacement_keeps_its_place_for_as_long_as_the_pending_pod_does():
    lifetimes = {held.pod.name: held.expires - NOW for held in one_move().confirm().reservations}
    assert lifetimes == {"train": 900, "web-0": 900}


def test_a_pod_with_an_ephemeral_volume_makes_room_and_no_volume_is_reserved_for_its_replacement():
    nodes = [node_json(name, extra={GPU: 8}) for name in "ab"]
    running = [*with_local_scratch("web", "a", extra={GPU: 1}), pod_json("bare", on="b", extra={GPU: 1})]
    check = Moving([*nodes, *running, pod_json("train", extra={GPU: 8}), MAKE_ROOM]).confirm()
    reserved = [(held.pod.name, held.node, held.allocations) for held in check.reservations]
    assert reserved == [("train", "a", ()), ("web", "b", ())]


def test_no_node_is_bought_for_pods_that_wait_for_a_swap():
    held = {"large": ("a", 4, "large"), "fixed": ("b", 4, None), "small": ("b", 2, "small")}
    running = [pod_json(name, on=node, extra={GPU: gpus}, owner=owner) for name, (node, gpus, owner) in held.items()]
    nodes = [node_json(name, extra={GPU: 8}) for name in "ab"]
    moving = Moving([*nodes, *running, pod_json("train", extra={GPU: 6}), MAKE_ROOM])
    moving.reserve()
    replacements = [moving.evict(move.pod) for move in moving.moves]
    pods = [*moving.cluster.pods_on("a"), *moving.cluster.pods_on("b"), *replacements, moving.pods["default/train"]]
    reader = read([*nodes, group_json("gpu", extra={GPU: 8})])
    reader.add_model(iter([*pods, *moving.cluster.reservations.values()]), "the cluster")
    estimate = answer("estimate", reader, parse_config(config_json()), at=NOW)
    assert (len(replacements), estimate["scaleUp"], estimate["unschedulable"]) == (2, [], [])
