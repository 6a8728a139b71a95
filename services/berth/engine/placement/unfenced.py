"""Capacity for pods that could not be fenced when Redis was lost.

A bind for such a pod may still be on its way, and nothing says to which node. But that node had capacity set aside for
it, so it is among those that have enough free now. Until the pod is fenced, bound or gone, it counts on each of them.
Labels and taints rule out no node, since they may have changed after the bind was sent.
"""

from __future__ import annotations

from collections.abc import Collection

from berth.engine.framework.plugin import Cycle, Filter
from berth.engine.framework.profile import Profiles
from berth.engine.state.cluster import Cluster
from berth.engine.state.resident import Resident, reserved_key
from berth.model.pod import Pod
from berth.model.reservation import Reservation

MOST_HELD = 50_000  # pods times nodes


def hold_capacity(cluster: Cluster, profiles: Profiles, pods: Collection[Pod]) -> bool:
    """Hold capacity for these pods, and for no others. Returns False, with none held, if that is too much to keep."""
    for uid in list(cluster.unfenced):
        release_capacity(cluster, uid)
    places: list[tuple[Pod, list[str]]] = []
    count = 0
    with cluster.what_if():
        for name in list(cluster.reservations):
            cluster.delete(Reservation, name)  # they may overlap with pods that are leaving
        for pod in pods:
            if nodes := _nodes_with_capacity(cluster, profiles, pod):
                places.append((pod, nodes))
                count += len(nodes)
            if count > MOST_HELD:
                return False
    for pod, nodes in places:
        cluster.unfenced[pod.uid] = [Resident(reserved_key(f"{pod.uid} on {node}"), pod, node, True) for node in nodes]
        for resident in cluster.unfenced[pod.uid]:
            cluster.move(resident, 1)
    return True


def release_capacity(cluster: Cluster, uid: str) -> None:
    for resident in cluster.unfenced.pop(uid, ()):
        cluster.move(resident, -1)


def _nodes_with_capacity(cluster: Cluster, profiles: Profiles, pod: Pod) -> list[str]:
    plugins = [plugin for plugin in profiles.of(pod).filter if plugin.checks_capacity and isinstance(plugin, Filter)]
    with cluster.what_if():
        cluster.remove_pod(pod.uid)  # it may have been assumed anew
        cluster.usage.refresh()
        fitting = cluster.nodes.all
        for plugin in plugins:
            if (passes := plugin.filter(Cycle(pod, cluster, 0.0)).passes) is not None:
                fitting = fitting & passes
        return cluster.nodes.names_of(fitting)
