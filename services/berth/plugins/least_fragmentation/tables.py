"""The cluster and its mix of pods, laid out for the kernel. The same cluster always gives the same tables."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from berth.engine.arrays import Floats, Mask
from berth.engine.kernels.plain_fragmentation import NO_MATCH, Candidate, Mix, Supply
from berth.engine.state.cluster import Cluster, Tracker
from berth.engine.state.nodes import Nodes
from berth.model.pod import CPU, MEMORY, PODS, Pod
from berth.model.shape import Shape, Toleration
from berth.plugins.least_fragmentation.accelerators import FULL_NODE, Accelerators, Ask, Family
from berth.plugins.least_fragmentation.pod_types import PodType, PodTypes, Sample, type_of

_TOTAL_WEIGHT = 256  # with FULL_NODE, the kernel's sums stay within 32 bits
_MOST_FAMILIES = 32
# A node has more of such a resource than it can have pods, so it cannot be stranded. Plugins for /dev/kvm offer 1,000.
_NEGLIGIBLE = FULL_NODE / 256
_ROUNDING_SLACK = 1 + 2**-20  # so that an exact fit is still one in 32-bit floats
_ANYWHERE = Shape(tolerations=(Toleration(),))


class Column(NamedTuple):
    """A pod type, as the kernel weighs it."""

    ask: Ask  # for the accelerator that it needs most of, and could strand
    requests: Mapping[str, float]
    node_rules: Shape


class Problem(NamedTuple):
    supply: Supply
    mix: Mix
    pod: Candidate


class Tables(Tracker):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._pod_types = cluster.tracker(PodTypes)
        self._accelerators: Accelerators | None = None
        self._mix: MixTable | None = None

    def problem_for(self, pod: Pod) -> Problem | None:
        """None if the cluster has nothing that could be stranded."""
        accelerators = self._current_accelerators()
        if not accelerators:
            return None
        pod_type, sample = type_of(pod), self._pod_types.sample()
        asks = accelerators.asks_of(pod_type)
        table = self._current_mix(accelerators, sample)
        if not table.columns:
            return None
        ledger = accelerators.ledger
        spare = ledger.allocatable[table.lines] - ledger.used[table.lines]
        supply = Supply(spare, accelerators.first, accelerators.free(), accelerators.kind, accelerators.kinds)
        requests = {PODS: 1, **dict(pod_type.requests)}
        candidate = Candidate(
            amounts=np.array([requests.get(resource, 0) for resource in table.resources], np.float64),
            shares=np.array([ask.shares for ask in asks], np.float32).reshape(len(asks), accelerators.kinds),
            counts=np.array([ask.times for ask in asks], np.int32),
            distinct=np.array([ask.distinct for ask in asks], np.bool_),
        )
        return Problem(supply, table.weighed(sample.pods), candidate)

    def _current_accelerators(self) -> Accelerators:
        ledger = self.cluster.usage.ledger
        if self._accelerators is None or self._accelerators.ledger is not ledger:
            self._accelerators, self._mix = Accelerators(ledger), None
        return self._accelerators

    def _current_mix(self, accelerators: Accelerators, sample: Sample) -> MixTable:
        key = sample.key, self.cluster.nodes.journal.mark
        if self._mix is None or self._mix.key != key:
            pod_types = [self._pod_types.in_slots[slot] for slot in sample.slots.tolist()]
            self._mix = MixTable(key, pod_types, accelerators, self.cluster.nodes)
        return self._mix


class MixTable:
    """All of a `Mix` but its weights, which change with every pod.

    Beside the sampled types it has two imagined ones for each family, which each weigh as much as one real pod. So
    accelerators are looked after before the first pod that wants one has come, and whole nodes before one needs them.
    """

    def __init__(self, key: object, pod_types: list[PodType], accelerators: Accelerators, nodes: Nodes) -> None:
        self.key = key
        learned = [_column_of(pod_type, accelerators) for pod_type in pod_types]
        self._is_weighed: Mask = np.array([column is not None for column in learned], np.bool_)
        families = [family for family in accelerators.families() if family.unit.size >= _NEGLIGIBLE]
        imagined = [column for family in families[:_MOST_FAMILIES] for column in _imagined_pods(family, accelerators)]
        self.columns = columns = [*imagined, *filter(None, learned)]
        self._imagined = len(imagined)

        lines = accelerators.ledger.lines
        self.resources = sorted({name for column in columns for name in column.requests if name in lines})
        self.lines = np.array([lines[resource] for resource in self.resources], np.intp)
        requests = np.array([[column.requests.get(name, 0) for column in columns] for name in self.resources], float)
        self._per_unit = np.where(requests, _ROUNDING_SLACK / np.maximum(requests, 1), NO_MATCH).astype(np.float32)
        self._shares = np.array([column.ask.shares for column in columns], np.float32).T.copy()
        self._counts = np.array([column.ask.times for column in columns], np.float32)
        self._eligible = np.array([nodes.remember(_eligible, column.node_rules) for column in columns]).T.copy()

    def weighed(self, sampled_pods: Floats) -> Mix:
        pods = np.ones(len(self.columns))
        pods[self._imagined :] = sampled_pods[self._is_weighed]
        weights = (pods * (_TOTAL_WEIGHT / pods.sum())).astype(np.float32)
        return Mix(weights, self._eligible, self._per_unit, self._shares, self._counts)


def _column_of(pod_type: PodType, accelerators: Accelerators) -> Column | None:
    ask = max(accelerators.asks_of(pod_type), key=lambda ask: ask.size, default=None)
    if ask is None or ask.size < _NEGLIGIBLE:
        return None
    return Column(ask, {PODS: 1, **dict(pod_type.requests)}, pod_type.node_rules)


def _imagined_pods(family: Family, accelerators: Accelerators) -> list[Column]:
    """One takes a unit, with an average unit's CPU and memory. The other takes all units of the largest node."""
    ledger, offering = accelerators.ledger, family.units > 0
    parts = {
        name: ledger.allocatable[ledger.lines[name], offering].sum() / family.units.sum() for name in (CPU, MEMORY)
    }
    all_units = family.unit._replace(times=int(family.units.max()))
    return [Column(family.unit, {PODS: 1, **parts}, _ANYWHERE), Column(all_units, {PODS: 1}, _ANYWHERE)]


def _eligible(nodes: Nodes, node_rules: Shape) -> Mask:
    return nodes.wanted_by(node_rules) & nodes.tolerated_by(node_rules)
