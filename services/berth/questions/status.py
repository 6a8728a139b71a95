"""The state of a cluster at a glance."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from berth.engine.framework.plugin import PluginFailed
from berth.model.groups import NodeGroup
from berth.model.machines import of_this_cluster
from berth.model.node import Node
from berth.model.outage import Outage
from berth.model.well_known import zone_of
from berth.questions.answers import Cause, ComingNodes, StatusAnswer
from berth.questions.causes import Causes, paused_actions
from berth.questions.free_capacity import FreeCapacity
from berth.questions.pending import group_pending
from berth.questions.requests import StatusRequest
from berth.questions.workloads import Workloads
from berth.questions.world import World


def status(world: World, request: StatusRequest) -> StatusAnswer:
    scope, nodes, capacity = request.scope, list(world.cluster.nodes), FreeCapacity(world)
    pending = list(filter(scope.includes, world.pending))
    causes = Causes(world, served=request.served, asked_about=pending)
    pools = sorted(causes.forecast.pools, key=lambda pool: pool.name)
    try:
        largest = list(capacity.largest_pods())
    except PluginFailed as failure:
        largest = []
        world.warnings.append(f"the largest pod is not known: {failure}")
    return StatusAnswer(
        total=capacity.usage(nodes),
        zones=[capacity.usage(members, zone=zone) for zone, members in _by_zone(nodes)],
        pools=[capacity.usage(members, pool.name, zone) for pool in pools for zone, members in _by_zone(pool.members)],
        largest=largest,
        bound=_count_bound(world),
        pending=group_pending(pending, causes, Workloads(world)),
        coming=[
            ComingNodes(pool.name, pool.ordered, [node.name for node in pool.starting])
            for pool in pools
            if pool.ordered or pool.starting
        ],
        paused=list(paused_actions(world)),
        degraded=list(_degraded(world)),
        warnings=world.all_warnings(),
    )


def _count_bound(world: World) -> int:
    scope = world.scope
    counted = (
        ((pod, 1) for pod in world.pods_in_scope()) if scope.selector.requirements else world.pods.counted_samples()
    )
    return sum(count for pod, count in counted if pod.node_name and not pod.finished and scope.includes(pod))


def _by_zone(nodes: Iterable[Node]) -> list[tuple[str, list[Node]]]:
    zones: defaultdict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        zones[zone_of(node)].append(node)
    return sorted(zones.items())


def _degraded(world: World) -> Iterator[Cause]:
    if unfenced := [pod for pod in world.pending if pod.unfenced]:
        yield Cause("Unfenced", f"{len(unfenced)} pod(s), such as {unfenced[0].key}, are not fenced")
    for _, outage in sorted(world.cluster.objects(Outage).items()):
        yield Cause("Outage", outage.warning)
    for group in of_this_cluster(world.cluster.objects(NodeGroup), list(world.cluster.nodes)):
        if group.failure:
            yield Cause("ScaleUpFailed", f"the node group {group.name} cannot grow: {group.failure}")
