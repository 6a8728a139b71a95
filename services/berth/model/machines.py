"""A management cluster holds the MachineDeployments of many clusters. Only some make nodes of this one."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping

from berth.model.groups import CLUSTER_NAME, MACHINE_NAMESPACE, NodeGroup
from berth.model.node import Node


def of_this_cluster(groups: Mapping[str, NodeGroup], nodes: Collection[Node]) -> list[NodeGroup]:
    """All but the MachineDeployments of other clusters, in the order of their keys."""
    foreign = of_other_clusters(groups.values(), nodes)
    return [group for key, group in sorted(groups.items()) if key not in foreign]


def of_other_clusters(groups: Iterable[NodeGroup], nodes: Collection[Node]) -> dict[str, str]:
    """By key: the MachineDeployments whose machines would not join these nodes, and how that is known."""
    named = {group.key: group for group in groups if group.cluster_name}
    if not named:
        return {}
    machines = [node for node in nodes if MACHINE_NAMESPACE in node.annotations]
    cluster_of = {key: (group.namespace, group.cluster_name) for key, group in named.items()}
    ours = {
        (node.annotations[MACHINE_NAMESPACE], node.annotations[CLUSTER_NAME])
        for node in machines
        if CLUSTER_NAME in node.annotations
    }
    ours = ours or {cluster_of[key] for key, group in named.items() if any(map(group.owns, machines))}
    if not ours:
        # A cluster that has ready machines, none of which is here, is another.
        ours = set(cluster_of.values()) - {cluster_of[key] for key, group in named.items() if group.ready_replicas}
        if len(ours) > 1:
            return dict.fromkeys(named, "there are several clusters, and no node says which one this is")
    return {
        key: f"its machines join the cluster {group.cluster_name}"
        for key, group in named.items()
        if cluster_of[key] not in ours
    }
