"""The mix of pods that use accelerators, as the cluster's residents show it.

Nothing is remembered but who is there now. So a habit is forgotten when its pods have gone, a trial that is taken back
leaves no trace, and every worker, and every question about a snapshot, has the same mix.
"""

from __future__ import annotations

from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

import numpy as np
from msgspec import msgpack
from numpy.typing import NDArray

from berth.engine.arrays import Floats
from berth.engine.state.cluster import Cluster, Tracker
from berth.engine.state.node_rows import resized
from berth.engine.state.resident import Resident
from berth.model.objects import Value
from berth.model.pod import Pod, Requests
from berth.model.shape import Shape

SAMPLE_SIZE = 64


class PodType(Value, frozen=True):
    requests: tuple[tuple[str, int], ...]
    node_rules: Shape  # only its node selector, required node affinity and tolerations


class Sample(NamedTuple):
    slots: NDArray[np.intp]  # of `PodTypes.in_slots`
    pods: Floats  # how many each type stands for
    key: bytes  # the same for the same types


def is_extended(resource: str) -> bool:
    domain, slash, _ = resource.partition("/")
    return bool(slash) and not domain.endswith("kubernetes.io")


def type_of(pod: Pod) -> PodType:
    return _plain_type(pod.demand, pod.shape)


@lru_cache(maxsize=4096)
def _plain_type(demand: Requests, shape: Shape) -> PodType:
    node_rules = Shape(node_selector=shape.node_selector, node_terms=shape.node_terms, tolerations=shape.tolerations)
    return PodType(demand.requests, node_rules)


@lru_cache(maxsize=4096)
def _asks_for_extended(demand: Requests) -> bool:
    return any(is_extended(resource) for resource, _ in demand.requests)


@lru_cache(maxsize=4096)
def _draw(pod_type: PodType) -> float:
    """Like a random number above 0 and up to 1, but the same in every process."""
    return (int.from_bytes(blake2b(msgpack.encode(pod_type), digest_size=6).digest()) + 1) / 2**48


class PodTypes(Tracker):
    """Each type that some resident has is in a slot, with its count."""

    kinds = (Pod,)

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.in_slots: list[PodType] = []
        self._slots: dict[PodType, int] = {}
        self._counts: Floats = np.zeros(SAMPLE_SIZE)
        self._draws: Floats = np.zeros(SAMPLE_SIZE)

    def resident_moved(self, resident: Resident, sign: int) -> None:
        pod = resident.pod
        if _asks_for_extended(pod.demand) and not pod.belongs_to_its_node:
            self._count(type_of(pod), sign)

    def sample(self) -> Sample:
        """All types if they are few. Otherwise the common ones, and some rare ones that stand for the rest.

        This is priority sampling. To take the commonest alone would drop a workload whose pods all differ in size.
        """
        counts, draws = self._counts[: len(self.in_slots)], self._draws[: len(self.in_slots)]
        slots, threshold = np.arange(len(counts)), 0.0
        if len(counts) > SAMPLE_SIZE:
            priorities = counts / draws
            ranked = np.argpartition(priorities, -SAMPLE_SIZE - 1)
            slots, threshold = ranked[-SAMPLE_SIZE:], priorities[ranked[-SAMPLE_SIZE - 1]]
        slots = slots[draws[slots].argsort()]  # an order that does not depend on which came first
        return Sample(slots, np.maximum(counts[slots], threshold), draws[slots].tobytes())

    def _count(self, pod_type: PodType, sign: int) -> None:
        slot = self._slots.get(pod_type)
        if slot is None:
            slot = self._add(pod_type)
        self._counts[slot] += sign
        if not self._counts[slot]:
            self._remove(slot)

    def _add(self, pod_type: PodType) -> int:
        slot = self._slots[pod_type] = len(self.in_slots)
        self.in_slots.append(pod_type)
        if slot == len(self._counts):
            self._counts, self._draws = resized(self._counts, 2 * slot), resized(self._draws, 2 * slot)
        self._counts[slot], self._draws[slot] = 0, _draw(pod_type)
        return slot

    def _remove(self, slot: int) -> None:
        """The last type takes its slot."""
        gone, last = self.in_slots[slot], len(self.in_slots) - 1
        self.in_slots[slot], self._slots[self.in_slots[last]] = self.in_slots[last], slot
        self._counts[slot], self._draws[slot] = self._counts[last], self._draws[last]
        del self.in_slots[last], self._slots[gone]
