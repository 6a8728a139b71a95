"""Troubled tenants. One arrives during the storm, and stays for good."""

import asyncio

from msgspec.structs import replace

from berth.model.pod import Gang, Owner
from berth.model.selectors import HOSTNAME, ZONE
from tests.simulation.workloads import TINY, costly, template
from tests.support.objects import apart

_NAMESPACE = "troubled"
_HOPELESS = template("hopeless", 64)


async def none(world):
    pass


async def costly_pods(world):
    """They fit nowhere, no two are alike, and together they take far longer to plan than a worker's turn lasts."""
    priority = world.network.random.choice([0, 1000])
    for index in range(40):
        size = replace(_HOPELESS.demand, scored_cpu=_HOPELESS.demand.scored_cpu + index)
        owner = Owner("ReplicaSet", "hopeless")
        world.workloads.create(
            costly(_HOPELESS, 0.5), namespace=_NAMESPACE, demand=size, owner=owner, priority=priority
        )


async def costly_gang(world):
    """It wants one node, and is too large for any."""
    gang, like = Gang("hopeless", 6, HOSTNAME), costly(template("member", "500m"), 0.1)
    for _ in range(gang.min_members):
        world.workloads.create(like, namespace=_NAMESPACE, gang=gang, owner=Owner("Job", gang.name))


async def gang_at_odds_with_itself(world):
    """Each member wants a zone to itself, and there is one too few. The last to come has the lowest priority."""
    gang, like = Gang("rivals", 3), template("rival", None, namespace=_NAMESPACE, affinity=apart("rival", ZONE))
    for priority in (1000, 1000, 0):
        world.workloads.create(like, gang=gang, owner=Owner("Job", gang.name), priority=priority)
        await asyncio.sleep(1)


async def slow_writes(world):
    world.api.slow_namespaces.add(_NAMESPACE)
    _create_some_that_fit_and_some_that_do_not(world, 40)


async def refused_writes(world):
    world.api.refusing_namespaces.add(_NAMESPACE)
    _create_some_that_fit_and_some_that_do_not(world, 10)


async def pod_that_cannot_be_fenced(world):
    """Its bind is on its way when Redis is lost, and may land at any time."""
    world.api.refusing_namespaces.add(_NAMESPACE)
    world.workloads.create(template("unfenced", "500m"), namespace=_NAMESPACE, priority=1000)
    await asyncio.sleep(3)
    world.redis.lose()


def _create_some_that_fit_and_some_that_do_not(world, count):
    for index in range(count):
        world.workloads.create(TINY if index % 5 else _HOPELESS, namespace=_NAMESPACE)


TENANTS = (
    none,
    costly_pods,
    costly_gang,
    gang_at_odds_with_itself,
    none,
    slow_writes,
    refused_writes,
    pod_that_cannot_be_fenced,
)
