"""The cluster and the pod, laid out for the kernel. What is kept between pods is only a cache."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from berth.engine.arrays import Mask
from berth.engine.kernels.plain_fragmentation import Candidate, Mix, Supply
from berth.engine.state.cluster import Cluster, Tracker
from berth.engine.state.pod_claims import claims_of
from berth.model.pod import PODS, Pod
from berth.plugins.devices.matching import matcher_of
from berth.plugins.least_fragmentation.accelerators import Accelerators, Ask
from berth.plugins.least_fragmentation.mix import MixTable
from berth.plugins.least_fragmentation.pod_types import PodTypes, Sample, device_requests, extended_requests


class Problem(NamedTuple):
    supply: Supply
    mix: Mix
    pod: Candidate
    accelerators: Accelerators


class Tables(Tracker):
    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._accelerators: Accelerators | None = None
        self._mix: MixTable | None = None
        self._mix_made_for: object = None
        self._changed_devices = cluster.claims.follow()

    def problem_for(self, pod: Pod) -> Problem | None:
        """None if the cluster has nothing that could be stranded."""
        accelerators = self._current_accelerators()
        if not accelerators:
            self._changed_devices.clear()
            return None
        asks = list(self._asks_of(pod, accelerators))  # before the mix, since they may tell further kinds apart
        sample = self.cluster.tracker(PodTypes).sample()
        table = self._current_mix(accelerators, sample)
        if not table:
            return None
        ledger = accelerators.ledger
        spare = ledger.allocatable.take(table.lines, axis=0) - ledger.used.take(table.lines, axis=0)
        free = accelerators.free(self._changed_devices)
        self._changed_devices.clear()
        supply = Supply(spare, accelerators.first, free, accelerators.kind, accelerators.kinds)

        requests = {PODS: 1, **dict(pod.demand.requests)}
        counts = np.zeros((len(asks), len(self.cluster.nodes)), np.int32)
        for index, (ask, nodes) in enumerate(asks):
            counts[index] = ask.times if nodes is None else nodes * ask.times
        candidate = Candidate(
            amounts=np.array([requests.get(resource, 0) for resource in table.resources], np.float64),
            shares=accelerators.by_kind([ask for ask, _ in asks]),
            counts=counts,
            distinct=np.array([ask.distinct for ask, _ in asks], np.bool_),
        )
        return Problem(supply, table.weighed(sample.pods), candidate, accelerators)

    def _asks_of(self, pod: Pod, accelerators: Accelerators) -> Iterator[tuple[Ask, Mask | None]]:
        """Each with the nodes on which the pod would make it, or None for all. An allocated claim makes none."""
        for resource, amount in extended_requests(pod.demand):
            yield accelerators.for_resource(resource, amount), None
        specs = [claim.spec for claim in claims_of(pod, self.cluster).claims if claim.allocation is None]
        for *preferred, last in device_requests(specs):
            unserved = self.cluster.nodes.all
            for request in preferred:
                has_enough = matcher_of(self.cluster).free_by_node(request) >= (request.count or 1)
                yield accelerators.for_devices(request), unserved & has_enough
                unserved = unserved & ~has_enough
            yield accelerators.for_devices(last), unserved if preferred else None

    def _current_accelerators(self) -> Accelerators:
        if self._accelerators is None or not self._accelerators.is_current():
            self._accelerators, self._mix = Accelerators(self.cluster), None
        return self._accelerators

    def _current_mix(self, accelerators: Accelerators, sample: Sample) -> MixTable:
        state = sample.key, self.cluster.nodes.journal.mark
        if self._mix is None or self._mix_made_for != (state, accelerators.kinds):
            in_slots = self.cluster.tracker(PodTypes).in_slots
            self._mix = MixTable([in_slots[slot] for slot in sample.slots.tolist()], accelerators, self.cluster)
            self._mix_made_for = state, accelerators.kinds
        return self._mix
