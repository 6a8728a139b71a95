"""Which pool each node is in, and which nodes are on their way: ordered, or joined and still starting."""

from __future__ import annotations

from dataclasses import dataclass, field

from msgspec.structs import replace

from berth.model.groups import NodeGroup, pool_by_labels
from berth.model.machines import of_this_cluster
from berth.model.node import Node
from berth.model.node_pools import NODE_POOL, NodePool
from berth.model.starting_nodes import BOOT_SECONDS, is_starting, once_started
from berth.questions.daemons import add_missing_daemons, start_daemon_sets, unlisted_daemons
from berth.questions.node_health import NOT_READY, is_startup_taint, why_dead
from berth.questions.node_templates import Template, template_of
from berth.questions.world import World


@dataclass
class Pool:
    name: str  # empty for the nodes of no known pool
    members: list[Node] = field(default_factory=list)
    template: Template | None = None  # a new node, if the pool is a NodeGroup and that can be known
    ordered: int = 0  # and not joined yet
    starting: list[Node] = field(default_factory=list)  # those members, as they will be


def find_pools(world: World) -> list[Pool]:
    """A node is in the first NodeGroup that owns it, or else in the pool that its labels name."""
    nodes = world.cluster.nodes
    unclaimed = {node.name: node for node in nodes}
    pools: list[Pool] = []
    node_pools = world.cluster.objects(NodePool)
    for group in of_this_cluster(world.cluster.objects(NodeGroup), unclaimed.values()):
        if group.selector is None:
            owned = [node for node in nodes if node.annotations and group.owns(node)]
        else:
            owned = [nodes.in_rows[nodes.rows[name]] for name in nodes.names_of(nodes.selected(group.selector))]
        members = [node for node in owned if unclaimed.pop(node.name, None)]
        ordered = 0 if group.failure else max(0, group.target_size - len(owned))
        pools.append(Pool(group.name, members, template_of(group, members, world.now), ordered))
    by_label: dict[str, Pool] = {}
    for node in unclaimed.values():
        name = pool_by_labels(node)
        by_label.setdefault(name, Pool(name)).members.append(node)
    pools += by_label.values()
    for pool in pools:
        young = (node for node in pool.members if world.now - node.created < BOOT_SECONDS)
        started = (_once_started(node, pool.template, node_pools.get(node.labels.get(NODE_POOL, ""))) for node in young)
        pool.starting = list(filter(None, started))
    return pools


def _once_started(node: Node, template: Template | None, node_pool: NodePool | None) -> Node | None:
    """None if it is not starting. Without a template, only its condition and its taints can tell."""
    passing = {(taint.key, taint.effect) for taint in node_pool.startup_taints} if node_pool else set()
    lasting = (taint for taint in node.taints if not (is_startup_taint(taint) or (taint.key, taint.effect) in passing))
    promise = template.node if template else replace(node, taints=tuple(lasting))
    if why_dead(node) in ("", NOT_READY) and is_starting(node, promise):
        return once_started(node, promise)
    return None


def join_coming_nodes(world: World, pools: list[Pool], most: int) -> dict[str, Pool]:
    """Add them to the cluster with their daemons, up to `most` ordered ones a pool. Gives each one's pool."""
    cluster = world.cluster
    ordered = [_ordered_nodes(pool, f"{pool.name} (order {index})", most) for index, pool in enumerate(pools)]
    pool_of: dict[str, Pool] = {}
    for pool, new_nodes in zip(pools, ordered, strict=True):
        cluster.load([*pool.starting, *new_nodes])
        pool_of |= {node.name: pool for node in (*pool.starting, *new_nodes)}
    for name, pool in pool_of.items():
        add_missing_daemons(cluster, unlisted_daemons(cluster, pool.template.models if pool.template else ()), name)
    start_daemon_sets(world.engine, pool_of, world.now)
    return pool_of


def _ordered_nodes(pool: Pool, prefix: str, most: int) -> list[Node]:
    if pool.template is None:
        return []
    return [pool.template.named(f"{prefix} {number}") for number in range(min(pool.ordered, most))]
