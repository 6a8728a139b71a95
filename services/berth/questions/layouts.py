"""The measures of one placement of the running pods: nodes used, stranded resources and spread."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from statistics import fmean, median_low

from berth.model.node import Node
from berth.model.pod import CPU, MEMORY, PODS, Pod, Requests
from berth.model.quantity import spell
from berth.model.selectors import ZONE
from berth.questions.answers import Layout, ResourceLeft, Spread
from berth.questions.fresh_start import FreshStart

_EXAMPLES = 10


class LayoutMeter:
    """What the measures take from the pods alone is worked out once, so every layout is measured alike."""

    def __init__(self, start: FreshStart) -> None:
        self._nodes = {node.name: node for node in start.nodes}
        self._moving, self._staying = start.moving, start.staying
        ordinary = [pod for pod in (*start.moving, *start.staying) if not pod.belongs_to_its_node]
        offered = {resource for node in start.nodes for resource in node.allocatable}
        self._typical_pods = _typical_pods([pod.demand for pod in ordinary], offered)
        self._workloads = _workloads(start.moving)

    def measure(self, name: str, assignments: Mapping[str, str]) -> Layout:
        """`assignments` has the node of each moving pod that has one, by UID."""
        residents = [(pod, pod.node_name) for pod in self._staying]
        residents += [(pod, assignments[pod.uid]) for pod in self._moving if pod.uid in assignments]
        used = {node for pod, node in residents if not pod.belongs_to_its_node}
        free = {node: Counter(self._nodes[node].allocatable) for node in used}
        for pod, node in residents:
            if (left := free.get(node)) is not None:
                left[PODS] -= 1
                for resource, amount in pod.demand.requests:
                    left[resource] -= amount

        spread = [self._spread("node", {node: node for node in self._nodes}, assignments)]
        if any(ZONE in node.labels for node in self._nodes.values()):
            zones = {node.name: node.labels.get(ZONE, "") for node in self._nodes.values()}
            spread.insert(0, self._spread("zone", zones, assignments))
        return Layout(
            name=name,
            nodes_used=len(used),
            left_out=[],
            resources=[self._resource_left(resource, free) for resource in self._typical_pods],
            spread=spread,
            profiles={},
        )

    def _resource_left(self, resource: str, free: Mapping[str, Counter[str]]) -> ResourceLeft:
        """What is free on a used node is stranded if the typical pod that asks for it is too large for the node."""
        typical = self._typical_pods[resource]
        total_free = stranded = 0
        for left in free.values():
            total_free += max(0, left[resource])
            if left[PODS] < 1 or any(left[needed] < amount for needed, amount in typical.items()):
                stranded += max(0, left[resource])
        allocatable = _allocatable(self._nodes.values(), resource)
        return ResourceLeft(
            resource=resource,
            free=spell(resource, total_free),
            stranded=spell(resource, stranded),
            stranded_share=round(stranded / allocatable, 4) if allocatable else 0.0,
            typical_pod={needed: spell(needed, amount) for needed, amount in typical.items()},
        )

    def _spread(self, over: str, domain_of: Mapping[str, str], assignments: Mapping[str, str]) -> Spread:
        largest_shares: list[float] = []
        in_one: list[str] = []
        for name, pods in self._workloads:
            counts = Counter(domain_of[assignments[pod.uid]] for pod in pods if pod.uid in assignments)
            if counts:
                largest_shares.append(max(counts.values()) / counts.total())
            if len(counts) == 1:
                in_one.append(name)
        return Spread(
            over=over,
            workloads=len(largest_shares),
            in_one=len(in_one),
            largest_share=round(fmean(largest_shares), 4) if largest_shares else 0.0,
            examples=sorted(in_one)[:_EXAMPLES],
        )


def _allocatable(nodes: Iterable[Node], resource: str) -> int:
    return sum(node.allocatable.get(resource, 0) for node in nodes)


def _typical_pods(demands: Sequence[Requests], offered: set[str]) -> dict[str, dict[str, int]]:
    """For each resource, the median requests of the pods that ask for it: of itself, CPU and memory."""
    sizes = [(dict(demand.requests), pods) for demand, pods in Counter(demands).items()]
    asked = {resource for requests, _ in sizes for resource in requests} & offered
    typical: dict[str, dict[str, int]] = {}
    for resource in sorted(asked, key=lambda name: (name not in (CPU, MEMORY), name)):
        askers = [requests for requests, pods in sizes if resource in requests for _ in range(pods)]
        medians = {name: median_low(requests.get(name, 0) for requests in askers) for name in (CPU, MEMORY, resource)}
        typical[resource] = {name: amount for name, amount in medians.items() if amount}
    return typical


def _workloads(pods: Sequence[Pod]) -> list[tuple[str, list[Pod]]]:
    """Those with several pods, by name. Pods with no controller are one workload if their labels are the same."""
    members: defaultdict[Hashable, list[Pod]] = defaultdict(list)
    for pod in pods:
        if pod.owner:
            kind, name = pod.workload
            members[f"{kind}/{pod.namespace}/{name}"].append(pod)
        elif pod.labels:
            members[pod.namespace, frozenset(pod.labels.items())].append(pod)
    return [
        (key if isinstance(key, str) else f"Pod/{min(pod.key for pod in alike)}", alike)
        for key, alike in members.items()
        if len(alike) > 1
    ]
