"""What is done to nodes: a drain, an outage, and the replacement of a node in an upgrade."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Sequence

from msgspec.structs import replace

from berth.controllers.api_server import ApiServer
from berth.controllers.daemon_set import DaemonSetController
from berth.engine.state.budgets import budgets_of
from berth.engine.state.node_slices import copy_devices
from berth.model.node import CORDON, Node, Taint
from berth.model.pod import Pod
from berth.model.selectors import HOSTNAME
from berth.model.storage import AttachLimits

_UNREACHABLE = Taint("node.kubernetes.io/unreachable", "NoSchedule")
_NAMES_A_NODE = re.compile(r"(host|node)-?(name|id)?$", re.IGNORECASE)  # a label's key, such as a CSI driver's


def cordoned(node: Node) -> Node:
    return replace(node, cordoned=True, taints=(*node.taints, CORDON))


class Drain:
    """As `kubectl drain --ignore-daemonsets`: it cordons the nodes, and tries each eviction until it is allowed."""

    def __init__(self, api: ApiServer, nodes: Sequence[Node]) -> None:
        self._api = api
        # By the budgets that cover them. Pods that are not ready are first, so if the first must wait, all must.
        self._queues: dict[tuple[str, ...], deque[tuple[Pod, str]]] = {}
        self.pods: list[tuple[Pod, str]] = []  # each with its node
        for node in nodes:
            api.cluster.apply(cordoned(node))
            self.pods += [(pod, node.name) for pod in api.cluster.pods_on(node.name) if not pod.belongs_to_its_node]
        for pod, node_name in sorted(self.pods, key=lambda entry: api.is_available(entry[0])):
            budgets = tuple(budget.key for budget in budgets_of(pod, api.cluster))
            self._queues.setdefault(budgets, deque()).append((pod, node_name))

    def sync(self) -> None:
        for budgets, queue in list(self._queues.items()):
            while queue and self._evict(*queue[0]):
                queue.popleft()
            if not queue:
                del self._queues[budgets]

    def _evict(self, pod: Pod, node: str) -> bool:
        if self._api.node_of(pod) != node:  # a rollout has taken it meanwhile
            return True
        if self._api.eviction_objection(pod):
            return False
        self._api.disrupt(pod)
        return True

    def blocked(self) -> list[tuple[Pod, str]]:
        """The pods that are still there, each with its node."""
        return [(pod, node) for queue in self._queues.values() for pod, node in queue if self._api.node_of(pod) == node]


def lose(api: ApiServer, nodes: Sequence[Node]) -> None:
    """Lost nodes stay in the cluster, as in a real outage, so their zone is still a domain for spread rules."""
    for node in nodes:
        api.cluster.apply(replace(node, taints=(*node.taints, _UNREACHABLE), allocatable={}, ready=False, created=0.0))
        api.lost_nodes.add(node.name)


def vacate(api: ApiServer, node: str) -> list[Pod]:
    """The node has failed or is removed. Returns the pods that need another."""
    for controller in _daemon_sets(api):
        controller.node_left(node)
    pods = api.pods_on(node)
    for pod in pods:
        if pod.belongs_to_its_node:
            api.delete(pod)
        else:
            api.disrupt(pod)
    return [pod for pod in pods if not pod.belongs_to_its_node]


def follow_change(api: ApiServer, node: Node) -> list[Pod]:
    """The change brings or alters the node. Returns the pods that a NoExecute taint drives off it."""
    taints = [taint for taint in node.taints if taint.effect == "NoExecute"]
    pods = [pod for pod in api.pods_on(node.name) if not pod.belongs_to_its_node] if taints and node.ready else []
    driven_off = [pod for pod in pods if not all(map(pod.shape.tolerates, taints))]
    for pod in driven_off:
        api.disrupt(pod)
    for controller in _daemon_sets(api):
        controller.node_changed(node.name)
    return driven_off


def _daemon_sets(api: ApiServer) -> list[DaemonSetController]:
    return [controller for controller in api.workloads if isinstance(controller, DaemonSetController)]


def unmanaged_daemons(api: ApiServer, node: str) -> list[Pod]:
    """The node's own pods that no controller of the rehearsal would make on a node like it."""
    return [pod for pod in api.pods_on(node) if pod.belongs_to_its_node and pod.uid not in api.controllers]


def join_like(api: ApiServer, node: Node, daemons: Sequence[Pod]) -> None:
    """A new node like this one, with a name of its own, copies of `daemons`, and a pod of each other DaemonSet."""
    cluster, name = api.cluster, f"{node.name}-new"
    while name in cluster.nodes.rows:
        name += "-new"
    own_values = {node.name, node.labels.get(HOSTNAME)}
    own_keys = [key for key, value in node.labels.items() if value in own_values and _NAMES_A_NODE.search(key)]
    labels = node.labels | dict.fromkeys(own_keys, name)
    taints = tuple(taint for taint in node.taints if not taint.key.startswith("node.kubernetes.io/"))
    cluster.apply(replace(node, name=name, labels=labels, taints=taints, cordoned=False, ready=True, created=0.0))
    if limits := cluster.objects(AttachLimits).get(node.name):
        cluster.apply(replace(limits, name=name))
    copy_devices(cluster, node.name, name)
    for daemon in daemons:
        of_new_node = replace(daemon.with_new_claims(), uid=f"{daemon.uid} on {name}", node_name=name, allocations=())
        cluster.apply(of_new_node)
    for controller in _daemon_sets(api):
        controller.node_changed(name)
