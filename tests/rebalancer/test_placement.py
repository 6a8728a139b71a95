"""A replacement is placed as the scheduler would place it: in a plan, and again when its node is reserved."""

import asyncio
from collections import deque

import pytest

from berth.cluster.events import EventQueue
from berth.cluster.replies import Reply
from berth.disruption.reserving import Outdated, confirm
from berth.engine.framework.plugin import NodeFilter, Permit, Reserve
from berth.model.config import parse_config
from berth.model.outage import Outage
from berth.model.pod import Allocation
from berth.model.reservation import Reservation
from berth.plugins.catalogue import plugin_class
from berth.plugins.registry import build_engine
from berth.questions.requests import RebalanceRequest
from berth.questions.world import World
from berth.rebalancer.answer import plan_for
from berth.rebalancer.evictor import Evictor
from berth.rebalancer.history import History
from berth.rebalancer.in_flight import InFlight
from berth.rebalancer.plan import Move
from berth.store.engine_view import EngineView
from berth.store.replica import Replica
from berth.store.store import Actor
from tests.support.asking import NOW, config_json, enabling, engine_with, lookup_with, read
from tests.support.objects import (
    budget_json,
    claim_volumes,
    gang,
    node,
    node_json,
    parse,
    pod,
    pod_json,
    policy_json,
    replicas,
    replicas_json,
    resource,
    taint,
)
from tests.support.rebalancing import with_local_scratch
from tests.support.stores import open_mirror, write

TAINTS = {"RemovePodsViolatingNodeTaints": {}}
OLD = [taint("old")]
BUDGETS_OUT = Outage(name="poddisruptionbudgets.policy", kind="DisruptionBudget", why="403")
CLAIMS_OUT = Outage(name="persistentvolumeclaims", kind="VolumeClaim", why="403")
# Each way in which a pod can be evicted: to a target, for its own sake, and with no target.
POLICIES = [
    policy_json(TAINTS),
    policy_json({"RemovePodsHavingTooManyRestarts": {"podRestartThreshold": 1}}),
    policy_json(TAINTS, {"nodeFit": False}),
]
RESTARTED = {"containerStatuses": [{"restartCount": 9}]}


class Devices(Reserve):
    """Every pod takes its node's one device."""

    def reserve(self, cycle, node):
        return [Allocation("OneDevice", node)]


class ByReserve(Devices):
    def reserve(self, cycle, node):
        if ("OneDevice", node) in cycle.cluster.allocations:
            raise RuntimeError("the device is taken")
        return super().reserve(cycle, node)


class ByPermit(Permit):
    def permit(self, cycle, node):
        return "the device is taken" if cycle.cluster.residents_on(node) else None


class ByFilter(Devices, NodeFilter):
    def filter(self, pod, node, cycle):
        return "the device is taken" if ("OneDevice", node.name) in cycle.cluster.allocations else None


def with_plugin(plugin):
    """A configuration, and the lookup that it needs."""
    config = parse_config(enabling("OneDevice"))
    return config, lookup_with("OneDevice", plugin)


def planned(objects, *models, plugin=None):
    """The targets, and the reasons for keeping pods."""
    reader = read(objects)
    reader.add_model(iter(models), "the cluster")
    config, lookup = with_plugin(plugin) if plugin else (parse_config(config_json()), plugin_class)
    plan = plan_for(World(reader, config, at=NOW, lookup=lookup), RebalanceRequest())
    return sorted(move.target for group in plan.moves for move in group), [kept.why for kept in plan.kept]


def quota(**most):
    return resource("berth.dev/v1", "Queue", "team", spec={"namespaces": ["default"], "quota": most})


@pytest.mark.parametrize("plugin", [ByReserve, ByPermit, ByFilter])
def test_a_plan_gives_no_device_twice(plugin):
    """The largest node scores best, and its device is in use."""
    objects = [node_json(name, taints=OLD) for name in "abc"] + replicas_json(3, on="abc")
    objects += [node_json("taken", 64, "256Gi"), pod_json("holder", on="taken"), node_json("x"), node_json("y")]
    targets, kept = planned([*objects, policy_json(TAINTS)], plugin=plugin)
    assert targets == ["x", "y"]
    assert ["the device is taken" in why for why in kept] == [True]


@pytest.mark.parametrize("plugin", [ByReserve, ByPermit, ByFilter])
def test_a_gang_stays_if_there_are_too_few_devices_for_all_of_it(plugin):
    objects = [node_json(name, taints=OLD) for name in "ab"] + replicas_json(2, on="ab", **gang("g", 2))
    objects += [policy_json(TAINTS), node_json("x")]
    assert planned(objects, plugin=plugin)[0] == []
    assert planned([*objects, node_json("y")], plugin=plugin)[0] == ["x", "y"]


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("fields", [{}, gang("g", 2)])
@pytest.mark.parametrize("other_nodes", ["b", ""])
def test_a_pod_stays_if_its_replacement_would_be_over_quota(policy, fields, other_nodes):
    objects = [node_json("a", taints=OLD), *map(node_json, other_nodes), policy]
    objects += replicas_json(2, cpu=1, on="aa", status=RESTARTED, **fields)
    targets, kept = planned([*objects, quota(cpu="1")])
    assert targets == []
    if other_nodes or policy is not POLICIES[0]:  # or else it stays for want of a node
        assert ['would wait (OverQuota): Queue "team" has a quota of 1 cpu' in why for why in kept] == [True, True]
        assert len(planned([*objects, quota(cpu="2")])[0]) == 2  # a pod is not counted beside its replacement


@pytest.mark.parametrize("policy", POLICIES)
def test_a_pod_stays_if_its_replacement_would_wait_for_a_kind(policy):
    objects = [node_json("a", taints=OLD), node_json("b"), policy, *replicas_json(1, on="a", status=RESTARTED)]
    objects += replicas_json(1, "db", on="a", status=RESTARTED, volumes=claim_volumes("data"))
    why = "its replacement would wait (WaitingForKind): its volumes need persistentvolumeclaims, which cannot be read"
    assert planned(objects, CLAIMS_OUT) == (["b"], [f"{why}: 403"])


@pytest.mark.parametrize("policy", POLICIES)
def test_no_pod_is_evicted_while_budgets_cannot_be_read(policy):
    objects = [node_json("a", taints=OLD), node_json("b"), policy, *replicas_json(1, on="a", status=RESTARTED)]
    assert planned(objects, BUDGETS_OUT) == ([], [BUDGETS_OUT.problem])


def test_an_ephemeral_volume_does_not_tie_a_pod_to_its_node():
    objects = [node_json("a", taints=OLD), node_json("b"), policy_json(TAINTS), *with_local_scratch("web", "a")]
    assert planned(objects) == (["b"], [])


def test_a_plan_does_not_use_the_place_that_is_reserved_for_a_sibling():
    objects = [node_json("a", taints=OLD), node_json("b"), policy_json(TAINTS), *replicas_json(1, cpu=3, on="a")]
    sibling = pod("web-9", 3, owner="web", labels={"app": "web"})
    assert planned(objects)[0] == ["b"]
    assert planned(objects, Reservation.of("rebalance", sibling, "b", NOW))[0] == []


@pytest.mark.parametrize("target", ["b", ""])
@pytest.mark.parametrize(("change", "why"), [(BUDGETS_OUT, "cannot be read"), (parse(quota(cpu="1")), "has a quota")])
def test_a_move_is_dropped_if_something_has_come_in_its_way_since_the_plan(change, why, target):
    pods = replicas(2, cpu=1, on="aa")
    engine = engine_with(node("a"), node("b"), *pods)
    arguments = [[Move(pods[0], "a", target, "any")]], engine, {member.uid: member for member in pods}, NOW
    assert not isinstance(confirm(*arguments), Outdated)
    engine.cluster.apply(change)
    assert why in confirm(*arguments).why


@pytest.mark.parametrize(
    ("change", "why"),
    [(parse(budget_json("web", 1)), "allows no further"), (pod("late", on="a", **gang("g", 2)), "gained a member")],
)
def test_a_gangs_move_is_dropped_if_it_could_no_longer_be_whole(change, why):
    pods = replicas(2, on="aa", **gang("g", 2))
    engine = engine_with(node("a"), node("b"), *pods)
    arguments = (
        [[Move(member, "a", "b", "any") for member in pods]],
        engine,
        {member.uid: member for member in pods},
        NOW,
    )
    assert not isinstance(confirm(*arguments), Outdated)
    engine.cluster.apply(change)
    assert why in confirm(*arguments).why


@pytest.mark.parametrize("plugin", [ByReserve, ByPermit, ByFilter])
def test_a_committed_reservation_keeps_its_device_from_the_next_move(plugin, redis):
    pods, evicted = replicas(3, on="abc", schedulerName="berth"), []
    moves = [[Move(member, member.node_name, target, "any")] for member, target in zip(pods, "xxy", strict=True)]

    class Cluster:
        async def evict(self, pod, *, dry_run=False):
            evicted.append(pod.name)
            return Reply.of(201, b"")

    async def carry_out():
        async with open_mirror(redis) as mirror:
            store, cluster = mirror.store, Cluster()
            await write(mirror, *map(node, "abcxy"), *pods)
            view = EngineView(store, lambda: build_engine(*with_plugin(plugin)))
            await view.follower.step()
            evictor = Evictor(view, Actor("me"), cluster, EventQueue(cluster), History(store, 60), InFlight(1))
            await evictor.work_off(deque(moves))
            return (await Replica.load(store)).of(Reservation).values()

    stored = {found.node: (found.pod.name, found.allocations) for found in asyncio.run(carry_out())}
    assert evicted == ["web-0", "web-2"]
    assert stored == {
        target: (name, () if plugin is ByPermit else (Allocation("OneDevice", target),))
        for name, target in (("web-0", "x"), ("web-2", "y"))
    }
