"""The pod types by which a node's free capacity is valued, laid out for the kernel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from berth.engine.arrays import Floats, Mask
from berth.engine.kernels.plain_fragmentation import NO_MATCH, Mix
from berth.engine.state.cluster import Cluster
from berth.engine.state.nodes import Nodes
from berth.model.pod import CPU, MEMORY, PODS
from berth.model.shape import Shape, Toleration
from berth.plugins.least_fragmentation.accelerators import FULL_NODE, Accelerators, Ask, Family
from berth.plugins.least_fragmentation.pod_types import PodType, extended_requests

_TOTAL_WEIGHT = 128  # the kernel's sums stay within 32 bits, for a type that can use up to 16 times FULL_NODE
_VECTOR = 8  # the kernel is fastest on a multiple of so many types
_MOST_FAMILIES = 32
# A node has more of such a resource than it can have pods, so it cannot be stranded. Plugins for /dev/kvm offer 1,000.
_NEGLIGIBLE = FULL_NODE / 256
_ROUNDING_SLACK = 1 + 2**-20  # so that an exact fit is still one in 32-bit floats
_ANYWHERE = Shape(tolerations=(Toleration(),))


class Column(NamedTuple):
    """A pod type, as the kernel weighs it."""

    ask: Ask  # its largest: a pod with a GPU and a network card is there for the GPU
    requests: Mapping[str, float]
    node_rules: Shape


class MixTable:
    """All of a `Mix` but its weights, which change with every pod.

    Beside the sampled types it has two imagined ones for each family, which each weigh as much as one real pod. So
    accelerators are looked after before the first pod that wants one has come, and whole nodes before one needs them.
    """

    def __init__(self, pod_types: Sequence[PodType], accelerators: Accelerators, cluster: Cluster) -> None:
        families = [family for family in accelerators.families if family.unit.size >= _NEGLIGIBLE][:_MOST_FAMILIES]
        imagined = [column for family in families for column in _imagined_pods(family, cluster)]
        learned = [_column_of(pod_type, accelerators, cluster) for pod_type in pod_types]
        columns = [*imagined, *filter(None, learned)]
        self._sampled = np.flatnonzero([column is not None for column in learned])
        self._learned = slice(len(imagined), len(columns))
        padding = -len(columns) % _VECTOR
        self._pods: Floats = np.array([1.0] * len(columns) + [0.0] * padding)  # by column
        columns += columns[:1] * padding

        lines = accelerators.ledger.lines
        self.resources = sorted({name for column in columns for name in column.requests if name in lines})
        self.lines = np.array([lines[resource] for resource in self.resources], np.intp)
        requests = np.array([[column.requests.get(name, 0) for column in columns] for name in self.resources], float)
        self._per_unit = np.where(requests, _ROUNDING_SLACK / np.maximum(requests, 1), NO_MATCH).astype(np.float32)
        self._shares = accelerators.by_kind([column.ask for column in columns]).T.copy()
        self._counts = np.array([column.ask.times for column in columns], np.float32)
        eligible = [cluster.nodes.remember(_eligible, column.node_rules) for column in columns]
        self._eligible = np.array(eligible).T.copy()

    def __len__(self) -> int:
        return len(self._counts)

    def weighed(self, sampled_pods: Floats) -> Mix:
        self._pods[self._learned] = sampled_pods[self._sampled]
        weights = (self._pods * (_TOTAL_WEIGHT / self._pods.sum())).astype(np.float32)
        return Mix(weights, self._eligible, self._per_unit, self._shares, self._counts)


def _column_of(pod_type: PodType, accelerators: Accelerators, cluster: Cluster) -> Column | None:
    """None if it wants nothing that could be stranded."""
    asks = [accelerators.for_resource(*request) for request in extended_requests(pod_type.demand)]
    for alternatives in pod_type.devices:
        asks += [ask for ask in map(accelerators.for_devices, alternatives) if ask.size][:1]
    largest = max(asks, key=lambda ask: ask.size, default=None)
    if largest is None or largest.size < _NEGLIGIBLE:
        return None
    given_as_devices = cluster.extended_resources.classes
    requests = {name: amount for name, amount in pod_type.demand.requests if name not in given_as_devices}
    return Column(largest, {PODS: 1, **requests}, pod_type.node_rules)


def _imagined_pods(family: Family, cluster: Cluster) -> list[Column]:
    """One takes a unit, with an average unit's CPU and memory. The other takes all units of the largest node."""
    offering, units = family.units > 0, family.units.sum()
    average = {resource: cluster.usage.of(resource)[0][offering].sum() / units for resource in (CPU, MEMORY)}
    all_units = family.unit._replace(times=int(family.units.max()))
    return [Column(family.unit, {PODS: 1, **average}, _ANYWHERE), Column(all_units, {PODS: 1}, _ANYWHERE)]


def _eligible(nodes: Nodes, node_rules: Shape) -> Mask:
    return nodes.wanted_by(node_rules) & nodes.tolerated_by(node_rules)
