"""The mix of pods that use accelerators, as the cluster's residents show it.

Nothing is remembered but who is there now. So a habit is forgotten when its pods have gone, a trial that is taken back
leaves no trace, and every worker, and every question about a snapshot, has the same mix.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from msgspec import msgpack
from numpy.typing import NDArray

from berth.engine.arrays import Floats
from berth.engine.state.cluster import Cluster, Tracker
from berth.engine.state.extended_resources import IMPLICIT_PREFIX
from berth.engine.state.indexes import discard
from berth.engine.state.node_rows import resized
from berth.engine.state.resident import Resident
from berth.model.digests import short_digest
from berth.model.objects import Object, Value
from berth.model.pod import Pod, Requests
from berth.model.resource_claims import ClaimSpec, ExactRequest, ResourceClaim, ResourceClaimTemplate
from berth.model.shape import Shape

SAMPLE_SIZE = 64

Alternatives = tuple[ExactRequest, ...]  # of one request, in order of preference
_Source = tuple[type[Object], str]  # the kind and key of a claim or template


class PodType(Value, frozen=True):
    demand: Requests
    node_rules: Shape  # only its node selector, required node affinity and tolerations
    devices: tuple[Alternatives, ...]


class Sample(NamedTuple):
    slots: NDArray[np.intp]  # of `PodTypes.in_slots`
    pods: Floats  # how many each type stands for
    key: bytes  # the same for the same types


class _Drawn(NamedTuple):
    slots: NDArray[np.intp]
    threshold: float  # no type stands for fewer pods
    key: bytes
    members: frozenset[int]  # the slots again


def is_extended(resource: str) -> bool:
    domain, slash, _ = resource.partition("/")
    return resource.startswith(IMPLICIT_PREFIX) or (bool(slash) and not domain.endswith("kubernetes.io"))


@lru_cache(maxsize=4096)
def extended_requests(demand: Requests) -> tuple[tuple[str, int], ...]:
    return tuple(request for request in demand.requests if is_extended(request[0]))


def device_requests(specs: Iterable[ClaimSpec]) -> Iterator[Alternatives]:
    """Those that hold devices, which admin access does not."""
    for spec in specs:
        for request in spec.requests:
            if alternatives := tuple(exact for _, exact in request.alternatives if not exact.admin_access):
                yield alternatives


def _sources_of(pod: Pod) -> list[_Source]:
    return [
        (ResourceClaim if entry.claim else ResourceClaimTemplate, f"{pod.namespace}/{entry.claim or entry.template}")
        for entry in pod.resource_claims
        if not entry.unneeded
    ]


@lru_cache(maxsize=4096)
def _node_rules(shape: Shape) -> Shape:
    return Shape(node_selector=shape.node_selector, node_terms=shape.node_terms, tolerations=shape.tolerations)


@lru_cache(maxsize=4096)
def _draw(pod_type: PodType) -> float:
    """Like a random number above 0 and up to 1, but the same in every process."""
    return (int.from_bytes(short_digest(msgpack.encode(pod_type), 6)) + 1) / 2**48


class PodTypes(Tracker):
    """Each type that some resident has is in a slot, with its count."""

    kinds = Pod, ResourceClaim, ResourceClaimTemplate

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self.in_slots: list[PodType] = []
        self._slots: dict[PodType, int] = {}
        self._type_of: dict[str, PodType] = {}  # by resident
        self._users: dict[_Source, dict[str, Resident]] = {}
        self._drawn: _Drawn | None = None  # one more pod of a type that is in it does not change it
        self._counts: Floats = np.zeros(SAMPLE_SIZE)
        self._draws: Floats = np.zeros(SAMPLE_SIZE)

    def resident_moved(self, resident: Resident, sign: int) -> None:
        pod = resident.pod
        if not (pod.resource_claims or extended_requests(pod.demand)) or pod.belongs_to_its_node:
            return
        if sign > 0:
            self._learn(resident)
        else:
            self._count(self._type_of.pop(resident.key), -1)
        for source in set(_sources_of(pod)):
            if sign > 0:
                self._users.setdefault(source, {})[resident.key] = resident
            else:
                discard(self._users, source, resident.key)

    def object_changed(self, old: Any, new: Any) -> None:
        """A claim may be seen after its pod, or go before it."""
        if not self._users or (old and new and old.spec == new.spec):
            return
        for resident in self._users.get((type(old or new), (old or new).key), {}).values():
            self._count(self._type_of[resident.key], -1)
            self._learn(resident)

    def sample(self) -> Sample:
        """All types if they are few. Otherwise the common ones, and some rare ones that stand for the rest.

        This is priority sampling. To take the commonest alone would drop a workload whose pods all differ in size.
        """
        if self._drawn is None:
            self._drawn = self._draw_sample()
        slots, threshold, key, _ = self._drawn
        return Sample(slots, np.maximum(self._counts[slots], threshold), key)

    def _draw_sample(self) -> _Drawn:
        counts, draws = self._counts[: len(self.in_slots)], self._draws[: len(self.in_slots)]
        slots, threshold = np.arange(len(counts)), 0.0
        if len(counts) > SAMPLE_SIZE:
            priorities = counts / draws
            ranked = np.argpartition(priorities, -SAMPLE_SIZE - 1)
            slots, threshold = ranked[-SAMPLE_SIZE:], priorities[ranked[-SAMPLE_SIZE - 1]]
        slots = slots[draws[slots].argsort()]  # an order that does not depend on which came first
        return _Drawn(slots, threshold, draws[slots].tobytes(), frozenset(slots.tolist()))

    def _learn(self, resident: Resident) -> None:
        pod = resident.pod
        sources: list[Any] = [self.cluster.objects(kind).get(key) for kind, key in _sources_of(pod)]
        devices = tuple(device_requests(source.spec for source in sources if source))
        pod_type = self._type_of[resident.key] = PodType(pod.demand, _node_rules(pod.shape), devices)
        self._count(pod_type, 1)

    def _count(self, pod_type: PodType, sign: int) -> None:
        slot = self._slots.get(pod_type)
        if slot is None:
            slot = self._add(pod_type)
        self._counts[slot] += sign
        if self._drawn and (sign < 0 or slot not in self._drawn.members):
            self._drawn = None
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
