"""A step's course, in a world whose every request may fail, and whose process may die at any time."""

import itertools
import random
from functools import partial

import pytest
from msgspec.structs import replace

from berth.cluster.replies import RequestOutcome
from berth.disruption.commands import ChangeMark, Evict, GroupState, Observed, Order, Release, Remove, Reserve, Result
from berth.disruption.course import State
from berth.disruption.execution import Execution
from berth.disruption.step import Move, Step, Timeouts
from berth.model.draining import Mark, mark_of
from tests.support.objects import node, pod, replicas

DONE, REFUSED, DEFERRED, UNKNOWN = RequestOutcome
TIMEOUTS = Timeouts(provision=20, drain=20, settle=2, removal=20, handover=20, retry=1)
OLD, KEPT, PODS = node("old"), node("kept"), replicas(3, on=["old"] * 3)
PINNED = replace(PODS[2], annotations={"karpenter.sh/do-not-disrupt": "8h"})


class World:
    """A budget allows one eviction at a time. Nodes and replacements are ready, and nodes go, some seconds later."""

    def __init__(self, *, has_provider=True, outcome=lambda command: DONE):
        self.has_provider, self.outcome = has_provider, outcome
        self.nodes, self.pods = {"old": OLD, "kept": KEPT}, {pod.uid: pod for pod in PODS}
        self.now, self.epoch, self.paused, self.readiness_seconds = 0.0, "first", [], 2
        self.done, self.reserved, self.is_doomed = [], set(), False
        self._later, self._numbers = [], itertools.count()

    @property
    def seen(self):
        groups = {"g": GroupState(started=[name for name in self.nodes if name.startswith("g-")])}
        return Observed(epoch=self.epoch, nodes=self.nodes, pods=self.pods, paused=self.paused, groups=groups)

    def begin(self, target="kept", **more):
        step = Step(strategy="", groups=[[Move(pod, "old", target)] for pod in PODS], remove=["old"], **more)
        return Execution(step, TIMEOUTS, self.seen, self.now, has_provider=self.has_provider)

    def run(self, execution, until=lambda: False):
        while not (execution.has_ended or until()):
            assert self.now < 2000, f"it stays {execution.state}"
            if command := execution.next(self.seen, self.now):
                execution.report(command, self._perform(command), self.seen, self.now)
            else:
                self.pass_time(1)
        return execution

    def recover(self):
        while "old" in self.nodes and (mark := mark_of(self.nodes["old"])):
            self.run(Execution.resuming("old", mark, TIMEOUTS, self.seen, self.now, has_provider=self.has_provider))

    def pass_time(self, seconds):
        self.now += seconds
        due, self._later = (
            [later for later in self._later if (later[0] <= self.now) is past] for past in (True, False)
        )
        for _, happen in due:
            happen()

    def _perform(self, command):
        outcome = self.outcome(command)
        if outcome in (REFUSED, DEFERRED) or (outcome is UNKNOWN and isinstance(command, Reserve)):
            return Result(outcome, "no")
        result = self._apply(command)
        self.done.append(command)
        return result if outcome is DONE else Result(UNKNOWN, "no answer")

    def _apply(self, command):
        match command:
            case Order():
                self._later.append((self.now + 3, lambda: self.nodes.update({"g-0": node("g-0")})))
            case ChangeMark():
                return self._mark(command)
            case Reserve() if all(pod.ready for pod in self.pods.values()):
                self.reserved.add(command.groups[0][0].pod.uid)
                return Result(wave=command.groups[:1])
            case Reserve():
                return Result(DEFERRED, "the budget is spent")
            case Evict():
                self._evict(command.move)
            case Release():
                self.reserved -= {pod.uid for pod in command.pods}
            case Remove():
                self.is_doomed = True
                self._later.append((self.now + 5, self._delete))
            case _:
                return Result(REFUSED if self.is_doomed else DONE)
        return Result()

    def _mark(self, change):
        if "old" not in self.nodes:
            return Result(REFUSED if change.new else DONE)
        if mark_of(self.nodes["old"]) not in (change.old, change.new):
            return Result(REFUSED)
        assert change.new or not self.is_doomed, "a node that is to be deleted was opened to pods"
        self.nodes["old"] = replace(OLD, taints=(change.new.taint,) if change.new else ())
        return Result()

    def _evict(self, move):
        assert mark_of(self.nodes["old"])
        assert move.target in self.nodes
        assert all(pod.ready for pod in self.pods.values()), "the budget is broken"
        self.reserved.remove(move.pod.uid)
        new = replace(self.pods.pop(move.pod.uid), uid=f"new-{next(self._numbers)}", node_name=move.target)
        self.pods[new.uid] = replace(new, ready=False)
        self._later.append((self.now + self.readiness_seconds, lambda: self.pods.update({new.uid: new})))

    def _delete(self):
        assert all(pod.node_name != "old" for pod in self.pods.values()), "a pod was lost with its node"
        self.nodes.pop("old", None)

    def kinds(self):
        return [type(command).__name__ for command in self.done]


def test_a_step_orders_taints_moves_in_waves_and_removes():
    world = World()
    assert world.run(world.begin("planned", add={"planned": "g"})).state is State.DONE
    assert world.kinds() == ["Order", "ChangeMark", *["Reserve", "Evict"] * 3, "ChangeMark", "Remove"]
    assert (sorted(world.nodes), {pod.node_name for pod in world.pods.values()}) == (["g-0", "kept"], {"g-0"})


def test_without_a_provider_the_empty_node_is_left_tainted_for_a_while_and_then_given_back():
    world = World(has_provider=False)
    execution = world.begin()
    world.run(execution, until=lambda: not execution.is_under_way)
    assert mark_of(world.nodes["old"])
    assert world.run(execution).failure == "after 20 s, no autoscaler has removed old"
    assert world.nodes["old"] == OLD
    assert "Remove" not in world.kinds()


@pytest.mark.parametrize(
    ("change", "failure", "was_interrupted"),
    [
        (lambda world: world.paused.append("scaling"), "`berth pause` has stopped scaling", True),
        (lambda world: world.paused.append("evictions"), "`berth pause` has stopped evictions", True),
        (lambda world: setattr(world, "epoch", "second"), "the store was built anew", True),
        (lambda world: world.pods.update(late=pod("late", on="old")), "default/late has come to old", False),
        (lambda world: world.pods.update({PINNED.uid: PINNED}), "web-2 has the annotation karpenter.sh/", False),
        (lambda world: world.nodes.update(old=OLD), "the taint of old has been taken off", False),
        (lambda world: setattr(world, "readiness_seconds", 99), "ReplicaSet default/web is not ready", False),
        (lambda world: setattr(world, "outcome", refusing(Evict)), "was not evicted", False),
        (lambda world: setattr(world, "outcome", refusing(Remove)), "the provider did not remove old", False),
    ],
)
def test_trouble_half_way_stops_the_step_and_leaves_nothing_behind(change, failure, was_interrupted):
    world = World()
    execution = world.run(world.begin(), until=lambda: "Evict" in world.kinds())
    change(world)
    assert failure in world.run(execution).failure
    assert (execution.was_interrupted, execution.has_disrupted) == (was_interrupted, True)
    assert (world.nodes["old"], world.reserved) == (OLD, set())


def test_a_successor_without_the_provider_does_not_open_a_node_that_may_be_going():
    world = World()
    world.run(world.begin(), until=lambda: world.is_doomed)
    world.has_provider = False
    world.recover()
    assert "old" not in world.nodes

    world = World(has_provider=False)
    world.nodes["old"] = replace(OLD, taints=(Mark.REMOVING.taint,))
    world.recover()
    assert (world.nodes["old"], world.kinds()) == (OLD, ["ChangeMark"])
    assert world.now >= TIMEOUTS.removal


def test_an_order_that_brings_no_node_has_disrupted_nothing():
    world = World(outcome=refusing(Order))
    execution = world.run(world.begin("planned", add={"planned": "g"}))
    assert (execution.failure, execution.has_disrupted, world.done) == ("group g was not resized: no", False, [])


def refusing(kind):
    return lambda command: REFUSED if isinstance(command, kind) else DONE


def unreliably(chance, command):
    return chance.choices(list(RequestOutcome), [3 if isinstance(command, Remove) else 40, 1, 2, 2])[0]


def test_whatever_fails_and_whenever_it_dies_the_node_ends_up_gone_or_untainted():
    ends = set()
    for seed in range(400):
        chance = random.Random(seed)
        world, dies_after = World(outcome=partial(unreliably, chance)), chance.randrange(14)
        world.run(world.begin("planned", add={"planned": "g"}), lambda w=world, n=dies_after: len(w.done) >= n)
        world.pass_time(chance.randrange(4))
        world.recover()
        world.pass_time(100)
        assert world.nodes.get("old") == (None if world.is_doomed else OLD), seed
        ends.add((world.is_doomed, "Withdraw" in world.kinds()))
    assert ends >= {(True, False), (False, False), (False, True)}
