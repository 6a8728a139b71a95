"""Stand-ins for the estimator and the rebalancer. They choose at random, and reserve as the real ones do."""

import asyncio
import contextlib

from berth.model.node import Node
from berth.model.reservation import Reservation
from berth.store import slots
from berth.store.link import StoreDown
from berth.store.store import Actor, Proposal
from tests.simulation.port import Port
from tests.simulation.rules import objections, residents_of
from tests.simulation.workloads import SPARE_NODES
from tests.support.objects import group_json, parse

_SPARE_GROUP = parse(group_json("spare", 2))
_REBALANCE_SECONDS = 15.0


async def scale_up(world):
    """Plan a node for a refused pod. The node joins, and may soon go again."""
    random, log, store = world.network.random, world.log_checks.log, world.services.new_store()
    absent = [node for node in SPARE_NODES if node.name not in world.api.nodes]
    if not (log and log.refusals and absent):
        return
    node, uid = random.choice(absent), random.choice(sorted(log.refusals))
    with contextlib.suppress(StoreDown):
        plan = slots.encode_slots([slots.Slots(_SPARE_GROUP, [[uid]])])
        await store.swap_note(Actor("estimator"), slots.NOTE, await store.note(slots.NOTE), plan)
    world.api.put(node)
    if world.network.chance(0.5):
        await asyncio.sleep(random.uniform(0, 0.5))
        if node.name in world.api.nodes:
            world.api.delete(node)


async def rebalance(world):
    """Reserve another node for a pod's replacement, and then evict the pod."""
    log = world.log_checks.log
    if not (log and (moves := list(_possible_moves(log)))):
        return
    pod, node = world.network.random.choice(moves)
    reservation = Reservation(
        name=f"for the replacement of {pod.uid}",
        pod=pod.replacement(),
        node=node.name,
        purpose="rebalance",
        expires=world.loop.time() + _REBALANCE_SECONDS,
    )
    with contextlib.suppress(StoreDown):
        proposal, store = Proposal(reservations=[reservation]), world.services.new_store()
        if (await store.commit(Actor("rebalancer"), log.epoch, log.position, proposal)).committed:
            await Port(world).evict(pod)


def _possible_moves(log):
    nodes = log.of(Node)
    residents = residents_of(log) + [(held.pod, held.node) for held in log.of(Reservation).values()]
    for _, pod in sorted(log.pods.items()):
        if pod.node_name and pod.owner and not (pod.terminating or pod.gang or pod.claims or pod.resource_claims):
            for name, node in sorted(nodes.items()):
                if name != pod.node_name and not any(objections(pod, node, residents, nodes)):
                    yield pod, node
