"""A pending pod's nominatedNodeName holds capacity only if the pod could be placed there."""

import pytest

from berth.model.config import parse_config
from berth.model.pod import Allocation
from berth.plugin import Permit, Reserve
from berth.questions.world import World
from tests.support.asking import enabling, lookup_with, read
from tests.support.objects import node_json, pod_json


class Doorman(Reserve, Permit):
    def reserve(self, cycle, node):
        return [Allocation(self.name, "badge", node)]

    def permit(self, cycle, node):
        return "not on the list" if "unwelcome" in cycle.pod.labels else None


def with_nominations(**fields):
    nominee = pod_json("p", 3, status={"nominatedNodeName": "a"}, **fields)
    objects = [node_json("a"), node_json("b"), pod_json("resident", 3, on="a", priority=5), nominee]
    config = parse_config(enabling("Doorman"))
    world = World(read(objects), config, lookup=lookup_with("Doorman", Doorman))
    world.hold_nominations()
    assert [pod.name for pod in world.cluster.pods_on("a")] == ["resident"]
    return list(world.cluster.reservations.values())


@pytest.mark.parametrize("fields", [{}, {"annotations": {"berth.dev/count-finished": "soon"}}])
def test_a_nomination_holds_its_node_and_its_allocations(fields):
    [held] = with_nominations(priority=9, **fields)
    assert (held.node, held.allocations) == ("a", (Allocation("Doorman", "badge", "a"),))


@pytest.mark.parametrize("fields", [{"priority": 5}, {"priority": 9, "labels": {"unwelcome": ""}}])
def test_a_nomination_that_could_not_be_placed_holds_nothing(fields):
    assert with_nominations(**fields) == []
