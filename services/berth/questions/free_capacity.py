"""What is requested and what is free on sets of nodes, and the largest pods that still fit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from berth.engine.arrays import Floats, Ids, Mask
from berth.engine.state.cluster import Cluster
from berth.model.node import Node
from berth.model.pod import CPU, MEMORY, Pod, Requests
from berth.questions.answers import Amounts, LargestPod, NodeUsage
from berth.questions.node_health import is_condition_taint, why_dead
from berth.questions.remedy_changes import spell_taint, tolerating
from berth.questions.world import World

_INTEL_GPUS = "gpu.intel.com/i915", "gpu.intel.com/xe"
_MOST_TRIED_NODES = 100


def is_gpu(resource: str) -> bool:
    """Whole ones only: slices and GPU memory are other resources."""
    return resource.endswith("/gpu") or resource in _INTEL_GPUS


def why_unavailable(node: Node) -> str:
    """Words that follow "the node is", or nothing if it takes new pods."""
    if state := why_dead(node):
        return state
    if node.cordoned:
        return "cordoned"
    for taint in node.taints:
        # Admission lets every pod that has requests tolerate memory pressure.
        if is_condition_taint(taint) and taint.effect != "PreferNoSchedule" and "memory-pressure" not in taint.key:
            return "cordoned" if taint.key.endswith("/unschedulable") else f"tainted {taint.key.rpartition('/')[2]}"
    return ""


class _Columns(NamedTuple):
    """Of one resource, by node."""

    allocatable: Floats
    requested: Floats
    free: Floats

    def amounts(self, rows: Ids, unit: int = 1) -> Amounts:
        return Amounts(*(float(column[rows].sum()) / unit for column in self))


class FreeCapacity:
    """What is reserved for a pod, or left on a node that takes no pods, is neither requested nor free."""

    def __init__(self, world: World) -> None:
        self._world, self._cluster = world, world.cluster
        nodes = world.cluster.nodes
        self._unavailable = [why_unavailable(node) for node in nodes]
        self._available: Mask = np.array([not state for state in self._unavailable], np.bool_)
        residents = world.cluster.residents.values() if world.cluster.reserved else ()
        self._reserved = [resident for resident in residents if resident.reserved and resident.node in nodes.rows]
        extended = sorted({name for node in nodes for name in node.allocatable if "/" in name})
        self._extended = {name: self._columns(name) for name in extended}
        self._cpu, self._memory = self._columns(CPU), self._columns(MEMORY)
        gpus = [columns for name, columns in self._extended.items() if is_gpu(name)]
        self._gpus = _Columns(*np.sum([_gpu_devices(world.cluster, self._available), *gpus], axis=0))

    def _columns(self, resource: str) -> _Columns:
        allocatable, used = self._cluster.usage.of(resource)
        requested = used.copy()
        for resident in self._reserved:
            requested[self._cluster.nodes.rows[resident.node]] -= resident.pod.demand.of(resource)
        return _Columns(allocatable.copy(), requested, np.maximum(allocatable - used, 0) * self._available)

    def usage(self, nodes: Sequence[Node], pool: str = "", zone: str = "") -> NodeUsage:
        rows = np.array([self._cluster.nodes.rows[node.name] for node in nodes], np.int32)
        states = Counter(self._unavailable[row] for row in rows.tolist() if self._unavailable[row])
        offered = {name: columns for name, columns in self._extended.items() if columns.allocatable[rows].any()}
        return NodeUsage(
            pool=pool,
            zone=zone,
            nodes=len(nodes),
            unavailable=dict(states.most_common()),
            cpu=self._cpu.amounts(rows, unit=1000),
            memory=self._memory.amounts(rows),
            gpus=self._gpus.amounts(rows),
            extended={name: columns.amounts(rows) for name, columns in offered.items()},
        )

    def largest_pods(self) -> Iterator[LargestPod]:
        """By CPU, by memory and by each GPU resource: all that is free on the best node. Raises PluginFailed."""
        by_cpu = self._largest(CPU, self._cpu.free)
        by_memory = self._largest(MEMORY, self._memory.free)
        by_gpus = [self._largest(name, columns.free) for name, columns in self._extended.items() if is_gpu(name)]
        yield from filter(None, (by_cpu, by_memory, *by_gpus))

    def _largest(self, resource: str, free: Floats) -> LargestPod | None:
        """A pod tolerates taints only if it asks for GPUs, or if no node would take it otherwise."""
        world, nodes = self._world, self._cluster.nodes
        smallest = _probe({CPU: 1, MEMORY: 1, resource: 1})
        tolerant = tolerating(taint for taint in nodes.taints if not is_condition_taint(taint)).apply(smallest)
        for probe in [tolerant] if is_gpu(resource) else [smallest, tolerant]:
            rows = np.flatnonzero(world.engine.evaluate(probe, world.now).feasible & (free > 0))
            order = np.lexsort((-self._memory.free[rows], -self._cpu.free[rows], -free[rows]))
            for row in rows[order][:_MOST_TRIED_NODES].tolist():
                if largest := self._confirmed(resource, int(free[row]), row):
                    return largest
        return None

    def _confirmed(self, resource: str, amount: int, row: int) -> LargestPod | None:
        node = self._cluster.nodes.in_rows[row]
        requests = {CPU: int(self._cpu.free[row]), MEMORY: int(self._memory.free[row]), resource: amount}
        taints = [taint for taint in node.taints if taint.effect != "PreferNoSchedule"]
        if not self._world.engine.evaluate(tolerating(taints).apply(_probe(requests)), self._world.now).allows(
            node.name
        ):
            return None
        return LargestPod(
            by=resource,
            node=node.name,
            cpu=requests[CPU] / 1000,
            memory=float(requests[MEMORY]),
            gpus=float(amount if is_gpu(resource) else 0),
            tolerates=[spell_taint(taint) for taint in taints],
        )


def _probe(requests: dict[str, int]) -> Pod:
    demand = Requests(tuple(sorted(requests.items())), requests[CPU], requests[MEMORY])
    return Pod(name="largest", namespace="default", uid="the largest pod", demand=demand)


def _gpu_devices(cluster: Cluster, available: Mask) -> _Columns:
    """The GPUs of ResourceSlices, which are not counted yet."""
    return _Columns(*np.zeros((3, len(cluster.nodes))))
