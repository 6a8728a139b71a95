"""What is requested and what is free on sets of nodes, and the largest pods that still fit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from berth.engine.arrays import Floats, Ids, Mask
from berth.model.devices import DeviceClass
from berth.model.node import Node, Taint
from berth.model.pod import CPU, MEMORY, Pod, PodResourceClaim, Requests
from berth.model.resource_claims import (
    MAX_DEVICES_IN_A_CLAIM,
    ClaimSpec,
    DeviceRequest,
    ExactRequest,
    ResourceClaimTemplate,
)
from berth.plugins.devices.inventory import inventory_of
from berth.questions.answers import Amounts, LargestPod, NodeUsage
from berth.questions.gpus import GPU_DRIVERS, count_by_node, gpus_by_device, is_gpu
from berth.questions.node_health import is_condition_taint, why_unavailable
from berth.questions.remedy_changes import spell_taint, tolerating
from berth.questions.world import World

_PROBE = "(largest)"
_MOST_TRIED_NODES = 100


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
        self._devices = _gpu_devices(world, self._available)
        # A node that has a device plugin and slices offers the same GPUs in both ways.
        of_plugins = sum(map(np.array, gpus), np.zeros((len(_Columns._fields), len(nodes))))
        in_both = np.minimum(of_plugins[0], self._devices.allocatable)
        allocatable, requested, free = of_plugins + self._devices
        self._gpus = _Columns(allocatable - in_both, requested, np.maximum(free - in_both * self._available, 0))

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
        """By CPU, by memory, by each GPU resource and by each class of GPU devices. Raises PluginFailed."""
        found = [self._largest(CPU, self._cpu.free), self._largest(MEMORY, self._memory.free)]
        found += [self._largest(name, columns.free) for name, columns in self._extended.items() if is_gpu(name)]
        classes = (name for name in sorted(self._cluster.objects(DeviceClass)) if name.startswith(GPU_DRIVERS))
        found += [self._largest(name, self._devices.free) for name in classes]
        yield from filter(None, found)

    def _largest(self, by: str, free: Floats) -> LargestPod | None:
        """All that is free on the best node. Taints are tolerated only for GPUs, or if no node would do otherwise."""
        taints = [taint for taint in self._cluster.nodes.taints if not is_condition_taint(taint)]
        for tolerated in [[], taints] if by in (CPU, MEMORY) else [taints]:
            rows = np.flatnonzero(self._feasible({CPU: 1, MEMORY: 1, by: 1}, tolerated) & (free > 0))
            order = np.lexsort((-self._memory.free[rows], -self._cpu.free[rows], -free[rows]))
            best = None
            for row in rows[order][:_MOST_TRIED_NODES].tolist():
                if best and (not self._is_device_class(by) or best.gpus >= free[row]):
                    break  # fewer devices than are free may be confirmed, and then a later node can do better
                confirmed = self._confirmed(by, int(free[row]), row)
                best = confirmed if confirmed and (best is None or confirmed.gpus > best.gpus) else best
            if best:
                return best
        return None

    def _confirmed(self, by: str, most: int, row: int) -> LargestPod | None:
        node = self._cluster.nodes.in_rows[row]
        taints = [taint for taint in node.taints if taint.is_hard]
        cpu, memory = int(self._cpu.free[row]), int(self._memory.free[row])
        # Free devices may be tainted, be of another class, or overlap.
        amounts = range(min(most, MAX_DEVICES_IN_A_CLAIM), 0, -1) if self._is_device_class(by) else [most]
        for amount in amounts:
            if self._feasible({CPU: cpu, MEMORY: memory, by: amount}, taints)[row]:
                return LargestPod(
                    by=by,
                    node=node.name,
                    cpu=cpu / 1000,
                    memory=float(memory),
                    gpus=float(0 if by in (CPU, MEMORY) else amount),
                    tolerates=[spell_taint(taint) for taint in taints],
                )
        return None

    def _is_device_class(self, name: str) -> bool:
        return name.startswith(GPU_DRIVERS) and name in self._cluster.objects(DeviceClass)

    def _feasible(self, asked: dict[str, int], tolerated: list[Taint]) -> Mask:
        """For a pod that has no other rule. It asks for resources, and perhaps for devices of a class."""
        requests = tuple(sorted((name, amount) for name, amount in asked.items() if not self._is_device_class(name)))
        pod = Pod(name=_PROBE, namespace="default", uid=_PROBE, demand=Requests(requests, asked[CPU], asked[MEMORY]))
        with self._cluster.what_if():
            for name in filter(self._is_device_class, asked):
                spec = ClaimSpec((DeviceRequest("gpus", (("gpus", ExactRequest(name, count=asked[name])),)),))
                self._cluster.apply(ResourceClaimTemplate(name=_PROBE, namespace="default", spec=spec))
                pod = replace(pod, resource_claims=(PodResourceClaim("gpus", template=_PROBE),))
            return self._world.engine.evaluate(tolerating(tolerated).apply(pod), self._world.now).feasible


def _gpu_devices(world: World, available: Mask) -> _Columns:
    """The GPUs of ResourceSlices. One that is allocated in part is not free."""
    cluster = world.cluster
    pools = inventory_of(cluster).pools.values()
    gpus = {device: parts for pool in pools for device, parts in gpus_by_device(pool).items()}
    published, held = count_by_node(gpus, gpus), count_by_node(gpus, cluster.claims.uses)
    if published[""]:
        world.warnings.append(f"{published['']} GPU(s) of ResourceSlices belong to no one node, and are not counted")
    total = np.array([published[node.name] for node in cluster.nodes], np.float64)
    requested = np.array([held[node.name] for node in cluster.nodes], np.float64)
    return _Columns(total, requested, (total - requested) * available)
