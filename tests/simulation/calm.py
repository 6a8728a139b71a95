"""What must come true once the faults have stopped. A troubled tenant, if there is one, stays."""

import asyncio

from berth.model.node import Node
from berth.model.reservation import Reservation
from tests.simulation.checks import BrokenPromise, require_none
from tests.simulation.rules import claim_keys, objections, overbooking, reaches, same_gang
from tests.simulation.workloads import NETWORK, TINY

RECOVERY_SECONDS = 4.0  # for leases to run out, and a new epoch to open
BYSTANDER_SECONDS = 8.0  # the "seconds" of promise 6
_BYSTANDERS, _BYSTANDER_GAP_SECONDS = 10, 0.8
_QUIET_SECONDS = 15.0  # without a preemption: longer than a victim's grace and its preemptor's backoff together
_LONGEST_SECONDS = 180.0


async def check_bystanders(world):
    """Promise 6: ordinary pods, which always fit, are bound within seconds. They keep the cluster changing."""
    api = world.api

    async def bystander(delay):
        await asyncio.sleep(delay)
        pod, deadline = world.workloads.create(TINY), world.loop.time() + BYSTANDER_SECONDS
        while not api.current(pod).node_name:
            if world.loop.time() > deadline:
                raise BrokenPromise(f"{pod.name} fits, and is not bound within {BYSTANDER_SECONDS:.0f} s")
            await asyncio.sleep(0.25)
        api.delete(pod)

    await asyncio.gather(*(bystander(index * _BYSTANDER_GAP_SECONDS) for index in range(_BYSTANDERS)))


def check_reservations(world):
    """No node has gone for many seconds, so none of those that went may still have a reservation."""
    log = world.log_checks.log
    require_none([] if log else ["the store is still closed"])
    require_none(
        f"the reservation {name} outlives its node {held.node}"
        for name, held in log.of(Reservation).items()
        if held.node not in log.of(Node)
    )


async def check_rest(world):
    """Promises 4 and 7: preemption stops, and then each pod is bound, or says why not and truly fits nowhere."""
    deadline = world.loop.time() + _LONGEST_SECONDS
    while unrest := next(_unrest(world), None):
        if world.loop.time() > deadline:
            raise BrokenPromise(unrest)
        await asyncio.sleep(1)


def _unrest(world):
    api, preemptions = world.api, world.cluster_checks.preemptions
    if preemptions and preemptions[-1][0] > world.loop.time() - _QUIET_SECONDS:
        yield f"preemption does not stop: {'; '.join(what for _, what in preemptions[-4:])}"
    for pod in api.pods.values():
        if pod.pending and pod.namespace not in api.slow_namespaces | api.refusing_namespaces:
            if not pod.condition:
                yield f"{pod.name} is neither bound nor told why"
            if _fits(world, pod):
                yield f"{pod.name} is left out, though it fits"
    yield from _idle_reservations(world)
    yield from world.device_checks.idle_devices()


def _idle_reservations(world):
    """Once preemption has stopped, room that was made for a pod has been used or given up."""
    api = world.api
    troubled = api.slow_namespaces | api.refusing_namespaces  # where victims and nominations cannot be written
    for held in world.log_checks.log.of(Reservation).values():
        if held.purpose == "preemption" and not any(pod.namespace in troubled for pod in (held.pod, *held.victims)):
            yield f"{held.node} is kept for {held.pod.name}, which does not come"


def _fits(world, pod):
    """Whether there is room for the pod, and for as many of its gang as it needs. A gang's members are alike."""
    api, log = world.api, world.log_checks.log
    party = [other for other in api.pods.values() if other.pending and (other is pod or same_gang(pod, other))]
    uids = {member.uid for member in party}
    residents = [(other, other.node_name) for other in api.bound_pods()]
    residents += [
        (other, name)
        for other in log.pods.values()
        for name, node in api.nodes.items()
        if other.unfenced and not any(overbooking(other, node, residents))
    ]
    residents += [(held.pod, held.node) for name, held in log.of(Reservation).items() if name not in uids]
    residents += [(log.pods[uid], held.node) for uid, held in log.assumptions.items() if uid not in uids]
    homes = [other.node_name for other in api.bound_pods() if same_gang(pod, other) and not other.terminating]
    needed = max(1, pod.gang.min_members - len(homes)) if pod.gang else 1
    return any(
        _how_many_fit(world, party, nodes, list(residents)) >= needed for nodes in _domains(pod, homes, api.nodes)
    )


def _domains(pod, homes, nodes):
    if not (pod.gang and (key := pod.gang.topology_key)):
        return [list(nodes.values())]
    settled = {nodes[name].labels[key] for name in homes if name in nodes}
    values = settled or {node.labels[key] for node in nodes.values()}
    return [[node for node in nodes.values() if node.labels[key] == value] for value in values]


def _how_many_fit(world, pods, nodes, residents):
    api, before = world.api, len(residents)
    for pod in pods:
        for node in nodes:
            has_volumes = all(_has_volume(api, api.claims[key], node) for key in claim_keys(pod))
            if (
                has_volumes
                and world.device_checks.has_device(pod, node)
                and not any(objections(pod, node, residents, api.nodes))
            ):
                residents.append((pod, node.name))
                break
    return len(residents) - before


def _has_volume(api, claim, node):
    if claim.bound:
        return reaches(node, api.volumes[claim.volume])
    free = [volume for volume in api.volumes.values() if not volume.claim]
    return claim.storage_class == NETWORK or any(
        volume.storage_class == claim.storage_class and reaches(node, volume) for volume in free
    )
