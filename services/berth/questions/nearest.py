"""The nodes that come nearest to taking a pod, each with all that keeps the pod off it."""

from __future__ import annotations

import numpy as np

from berth.engine.arrays import Floats
from berth.engine.framework.evaluation import Evaluation
from berth.engine.framework.plugin import Cycle
from berth.engine.state.cluster import Cluster
from berth.model.node import Node, Taint
from berth.model.pod import Pod
from berth.model.quantity import spell
from berth.model.selectors import Requirement
from berth.plugins.devices.reasons import CANNOT_ALLOCATE
from berth.plugins.devices.summary import shortfall_on
from berth.questions.answers import Blocker, NearNode
from berth.questions.node_health import live_nodes, why_dead

_NEAREST = 5


def nearest(evaluation: Evaluation, only: str) -> list[NearNode]:
    """The live nodes with the fewest blockers, and of those the ones that lack the least. Dead nodes come last."""
    cycle, blockers = evaluation.cycle, evaluation.blockers()
    nodes = cycle.nodes
    distance = sum((rejection.nodes for _, rejection in blockers), shortage(cycle.pod, cycle.cluster))
    for _, rejection in blockers:
        if rejection.reason == CANNOT_ALLOCATE:  # a node whose devices are only in use is nearer than one without
            distance += (rejection.nodes & np.logical_not(rejection.preemption_helps)) / 2
    distance += ~live_nodes(nodes) * (len(blockers) + 1)
    found = []
    for row in [nodes.rows[only]] if only else np.argsort(distance, kind="stable")[:_NEAREST].tolist():
        node = nodes.in_rows[row]
        on_node = [
            Blocker(plugin.name, rejection.reason, _detail(cycle, node, plugin.name, rejection.reason))
            for plugin, rejection in blockers
            if rejection.nodes[row]
        ]
        if state := why_dead(node):
            on_node.append(Blocker("", f"the node is {state}", ""))
        found.append(NearNode(node.name, on_node))
    return found


def shortage(pod: Pod, cluster: Cluster) -> Floats:
    """By node: how much it lacks of what the pod asks for, from 0 to less than 1."""
    requests, lacking = pod.demand.requests, np.zeros(len(cluster.nodes))
    for name, asked in requests:
        lacking += np.clip(1 - np.subtract(*cluster.usage.of(name)) / float(asked), 0, 1) / (len(requests) + 1)
    return lacking


def untolerated(pod: Pod, node: Node) -> list[Taint]:
    return [taint for taint in node.taints if taint.is_hard and not pod.shape.tolerates(taint)]


def _detail(cycle: Cycle, node: Node, plugin: str, reason: str) -> str:
    shape, demand = cycle.pod.shape, cycle.pod.demand
    if asked := demand.of(resource := reason.removeprefix("Insufficient ")):
        allocatable, used = (column[cycle.nodes.rows[node.name]] for column in cycle.cluster.usage.of(resource))
        return f"asks for {spell(resource, asked)}, and {spell(resource, max(0, int(allocatable - used)))} is free"
    if plugin == "TaintToleration":
        return ", ".join(dict.fromkeys(taint.key for taint in untolerated(cycle.pod, node)))
    if plugin == "NodeAffinity":
        only_term = shape.node_terms[0].labels if shape.node_terms and len(shape.node_terms) == 1 else ()
        required = (*shape.node_selector.requirements, *only_term)
        return ", ".join(_unmet(wanted, node) for wanted in required if not wanted.accepts(node.labels.get(wanted.key)))
    if reason == CANNOT_ALLOCATE:
        return shortfall_on(cycle.pod, cycle.cluster, node.name)
    if plugin == "NodePorts":
        wanted_ports = {(port.port, port.protocol) for port in shape.host_ports}
        return ", ".join(
            f"{other.key} has {port.port}"
            for other in cycle.cluster.pods_on(node.name)
            for port in other.shape.host_ports
            if (port.port, port.protocol) in wanted_ports
        )
    return ""


def _unmet(requirement: Requirement, node: Node) -> str:
    key = requirement.key
    return f"has {key}={node.labels[key]}" if key in node.labels else f"has no label {key}"
