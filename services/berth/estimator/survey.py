"""Finds the pools in a cluster: its node groups and its NodePools' offerings, each with its members and template."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from berth.engine.engine import Engine
from berth.engine.state.cluster import Cluster
from berth.estimator.catalog.inferred import INFERRED_MAX_SIZE, inferred_pools
from berth.estimator.catalog.offerings import Offerings
from berth.estimator.catalog.own_types import grouped, implied_node_pools, own_types
from berth.estimator.catalog.prices import Prices, Rates, types_by_label
from berth.estimator.equipment import equip
from berth.estimator.pools import Pool
from berth.estimator.vetting import Vetting
from berth.model.groups import NodeGroup
from berth.model.instance_types import InstanceType
from berth.model.machines import of_other_clusters
from berth.model.node_pools import NODE_POOL, NodeClass, NodePool
from berth.model.pod import CPU, MEMORY
from berth.model.quantity import spell
from berth.model.starting_nodes import BOOT_SECONDS
from berth.questions.node_templates import machine_of, template_of, usual_arch, with_kubelet_labels


def survey(engine: Engine, now: float, warnings: list[str], vetting: Vetting, rates: Rates | None = None) -> list[Pool]:
    """The pools. Members that are still starting become, in the cluster, what their template promises.

    With `rates`, every pool has a price. Without, a declared group may have none, unless there are NodePools.
    """
    cluster, prices = engine.cluster, Prices(engine.cluster, rates)
    has_node_pools, has_catalogue = bool(cluster.objects(NodePool)), bool(cluster.objects(InstanceType))
    groups = _groups_of_this_cluster(cluster, warnings)
    pools = vetting.apart(list(_declared(cluster, vetting.few_enough(groups), now, warnings, vetting)))
    vetting.bound_coming_nodes(pools)
    warnings += vetting.set_aside
    for pool in pools:
        if pool.group.price is None and (rates or has_node_pools):
            pool.group = replace(pool.group, price=prices.of_template(pool.template, pool.members, pool.group.slices))
        elif pool.group.price is None:
            pool.group = replace(pool.group, price=prices.listed(pool.template))
        warnings += _doubts(pool)
    if has_node_pools or (has_catalogue and not groups):
        pools += _offerings(cluster, pools, prices, now, warnings)
    elif not groups:
        pools = sorted(inferred_pools(list(cluster.nodes), prices, now), key=lambda pool: pool.name)
        inferred = f"node groups were inferred from labels, with at most {INFERRED_MAX_SIZE} nodes each"
        warnings.append(inferred if pools else "there is no node group: add NodeGroup objects")
    warnings += prices.warnings
    _name_apart(pools)
    arch = usual_arch(cluster.nodes)
    for pool in pools:
        pool.template = replace(pool.template, labels=with_kubelet_labels(pool.template.labels, arch))
    equip(engine, pools, now)
    for pool in pools:
        _finish_starting(cluster, pool, now)
    return pools


def no_groups_given(cluster: Cluster) -> bool:
    """Nothing describes the nodes that can be added, so `survey` can only infer them."""
    return not any((_groups_of_this_cluster(cluster, []), cluster.objects(NodePool), cluster.objects(InstanceType)))


def uncounted_node_claims(cluster: Cluster) -> Iterator[str]:
    """Warnings. berth does not list NodeClaims, but a NodePool's status counts them."""
    joined = Counter(node.labels.get(NODE_POOL) for node in cluster.nodes if not node.terminating)
    for name, node_pool in sorted(cluster.objects(NodePool).items()):
        if (coming := node_pool.launched - joined[name]) > 0:
            yield f"NodePool {name}: Karpenter has launched {coming:,} node(s) that count only once they have joined"


def _groups_of_this_cluster(cluster: Cluster, warnings: list[str]) -> list[NodeGroup]:
    groups = [group for _, group in sorted(cluster.objects(NodeGroup).items())]
    foreign = of_other_clusters(groups, list(cluster.nodes))
    if left_out := [group.key for group in groups if group.scalable and group.key in foreign]:
        more = f" (and {len(left_out) - 1} more like it)" if len(left_out) > 1 else ""
        warnings.append(f"MachineDeployment {left_out[0]} is left out{more}: {foreign[left_out[0]]}")
    return [group for group in groups if group.scalable and group.key not in foreign]


def _declared(
    cluster: Cluster, groups: list[NodeGroup], now: float, warnings: list[str], vetting: Vetting
) -> Iterator[Pool]:
    for group in groups:
        members = [node for node in cluster.nodes if group.owns(node)]
        if template := template_of(group, members, now):
            yield Pool.of(group, template, members)
        elif group.selector is None:
            warnings.append(f"MachineDeployment {group.key} is left out: it has no node and no capacity annotations")
        else:
            vetting.reject(group, "it has no template, and no member to take one from")


def _doubts(pool: Pool) -> Iterator[str]:
    """Where a declared group is not what it seems."""
    group = pool.group
    if pool.coming and group.target_size > group.max_size:
        sizes = f"{group.target_size:,}, above its largest size of {group.max_size:,}"
        yield f"group {pool.name} has a target size of {sizes}: those nodes count as on their way"
    if group.template is None:
        if len(set(map(machine_of, pool.started_members))) > 1:
            yield f"group {pool.name} has nodes of several sizes and no template: a new one counts as the smallest"
        return
    for resource in (CPU, MEMORY):
        promised = group.template.allocatable.get(resource, 0)
        real = max((member.allocatable.get(resource, 0) for member in pool.started_members), default=promised)
        if real < promised and (group.selector or not pool.models):
            counted = spell(resource, pool.template.allocatable[resource])
            sizes = f"{spell(resource, promised)} of {resource}, and its nodes at most {spell(resource, real)}"
            yield f"the template of group {pool.name} has {sizes}: a new one counts as {counted}"


def _offerings(cluster: Cluster, declared: list[Pool], prices: Prices, now: float, warnings: list[str]) -> list[Pool]:
    nodes = list(cluster.nodes)
    types = list(types_by_label(cluster).values())
    if not types and (types := own_types(nodes, prices, now)):
        warnings.append("there is no InstanceType, so only the types of the cluster's own nodes are planned with")
    offerings = Offerings(types, cluster.objects(NodeClass), nodes, prices, now, warnings)
    taken = {member.name for pool in declared for member in pool.members}
    members = grouped((node for node in nodes if node.name not in taken), lambda node: node.labels.get(NODE_POOL))
    node_pools = [(found, members.get(name, [])) for name, found in sorted(cluster.objects(NodePool).items())]
    if not node_pools:
        node_pools = implied_node_pools(nodes, offerings.zones)
        warnings.append(
            "there is no NodePool, so each pool of nodes may get any type of its architecture, in its zones"
        )
    return [pool for node_pool, its_members in node_pools for pool in offerings.of(node_pool, its_members)]


def _name_apart(pools: list[Pool]) -> None:
    """Names that are put together from parts may clash. Declared groups come first, and keep theirs."""
    seen = Counter[str]()
    for pool in pools:
        seen[pool.name] += 1
        if seen[pool.name] > 1:
            pool.group = replace(pool.group, name=f"{pool.name}.{seen[pool.name]}")


def _finish_starting(cluster: Cluster, pool: Pool, now: float) -> None:
    for member in pool.members:
        if now - member.created < BOOT_SECONDS and pool.is_starting(cluster, member):
            pool.finish_starting(cluster, member)
            pool.booting.append(member.name)
