"""The pods that a node gets just by joining: those of DaemonSets, and static ones."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from berth.engine.engine import Engine
from berth.engine.framework.plugin import PluginFailed
from berth.engine.state.cluster import Cluster
from berth.model.node import Node
from berth.model.pod import Pod, Requests
from berth.model.workloads import DaemonSet


class Started(NamedTuple):
    key: str  # of the DaemonSet
    pod: Pod
    running: set[str]  # the nodes that got one
    too_small: set[str]  # those that it selects and does not fit


def start_daemon_sets(engine: Engine, nodes: Collection[str], now: float) -> list[Started]:
    """On these nodes, the most important first. One that a quota holds back counts too: it will want its share."""
    cluster, started = engine.cluster, []

    def allowing(pod: Pod, among: set[str]) -> set[str]:
        return among.intersection(cluster.nodes.names_of(engine.evaluate(pod, now).feasible))

    present = {node: set(_owners_on(cluster, node)) for node in nodes}
    sets = sorted(cluster.objects(DaemonSet).values(), key=lambda daemons: (-daemons.template.priority, daemons.key))
    for daemon_set in sets:
        pod = replace(daemon_set.template, uid=f"DaemonSet {daemon_set.key}")
        lacking = {node for node in nodes if (daemon_set.namespace, daemon_set.name) not in present[node]}
        try:
            wanted, fitting = allowing(replace(pod, demand=Requests()), lacking), allowing(pod, lacking)
        except PluginFailed:
            continue
        for node in filter(fitting.__contains__, nodes):
            add_daemon(cluster, pod, node)
        started.append(Started(daemon_set.key, pod, fitting, wanted - fitting))
    return started


def unlisted_daemons(cluster: Cluster, models: Sequence[Node]) -> list[Pod]:
    """What a real node runs of which there is no DaemonSet to ask, such as static pods."""
    return [
        pod
        for pod in (cluster.pods_on(models[0].name) if models else ())
        if pod.belongs_to_its_node
        and not (pod.owner and f"{pod.namespace}/{pod.owner.name}" in cluster.objects(DaemonSet))
    ]


def add_missing_daemons(cluster: Cluster, daemons: Sequence[Pod], node: str) -> None:
    running = set(_owners_on(cluster, node))
    for daemon in daemons:
        if _owner_of(daemon) not in running:
            add_daemon(cluster, daemon, node)


def add_daemon(cluster: Cluster, daemon: Pod, node: str) -> None:
    """As a bound pod, so that the Reserve plugins say what it has on this node."""
    cluster.apply(replace(daemon.with_new_claims(), uid=f"{daemon.uid} on {node}", node_name=node, allocations=()))


def _owners_on(cluster: Cluster, node: str) -> Iterator[tuple[str, str]]:
    return map(_owner_of, cluster.pods_on(node))


def _owner_of(pod: Pod) -> tuple[str, str]:
    """A static pod's owner is its node. What it shares with its like is its name, up to that of the node."""
    if pod.owner and pod.owner.kind != "Node":
        return pod.namespace, pod.owner.name
    return pod.namespace, f"static {pod.name.removesuffix(f'-{pod.node_name}')}"
