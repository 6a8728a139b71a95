from __future__ import annotations

import math

import numpy as np

from berth.engine.arrays import MAX_SCORE, Floats, Mask, Scores
from berth.engine.framework.plugin import Cycle, Score
from berth.engine.state.cluster import Cluster, Tracker
from berth.engine.state.node_rows import resized
from berth.model.pod import CPU, MEMORY
from berth.model.telemetry import CPU_IN_USE, MEMORY_IN_USE, Metric
from berth.plugins.telemetry_aware import metric_column

_WARM_UP_SECONDS = 60.0  # a pod that started this shortly before a sample hardly shows in it


class LoadAware(Score):
    """Prefers nodes whose CPU and memory are really idle. Pods too new for the last sample count at their requests,
    and so do all pods of a node whose metrics are missing or stale.
    """

    def score(self, cycle: Cycle, feasible: Mask) -> Scores:
        demand, idle = cycle.pod.demand, []
        parts = (CPU, CPU_IN_USE, 1000, demand.scored_cpu), (MEMORY, MEMORY_IN_USE, 1, demand.scored_memory)
        for (resource, metric, unit, asked), unseen in zip(
            parts, cycle.cluster.tracker(UnseenRequests).of(cycle), strict=True
        ):
            allocatable, requested = cycle.cluster.usage.of(resource)
            measured = metric_column(cycle, metric) * unit
            expected = np.where(np.isnan(measured), requested, measured + unseen) + float(asked)
            idle.append(np.clip(1 - expected / np.maximum(allocatable, 1), 0, 1))
        return np.asarray(np.mean(idle, axis=0) * MAX_SCORE, np.uint8)


class UnseenRequests(Tracker):
    """The CPU and memory that the pods of each node ask for that are too new for the last sample."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._stale = cluster.usage.stale_rows()
        self._warm_by = math.inf  # for which `_requests` holds
        self._requests: Floats = np.zeros((2, 0))

    def of(self, cycle: Cycle) -> Floats:
        nodes, sample, rows = cycle.nodes, self.cluster.objects(Metric).get(CPU_IN_USE), self._stale.take()
        if self._requests.shape[1] != len(nodes):
            self._requests = resized(self._requests, len(nodes))
        warm_by = (sample.sampled or cycle.now) - _WARM_UP_SECONDS if sample else math.inf
        before, self._warm_by = self._warm_by, warm_by
        if sample is None:
            return np.zeros_like(self._requests)
        if rows is None or warm_by < before:
            rows = set(range(len(nodes)))
        elif warm_by > before:  # pods only grow warmer
            rows.update(np.flatnonzero(self._requests.any(axis=0)).tolist())
        for row in rows:
            pods = (resident.pod for resident in self.cluster.residents_on(nodes.names[row]))
            unseen = [pod.demand for pod in pods if pod.phase == "Pending" or pod.started > warm_by]
            self._requests[:, row] = (
                sum(requests.scored_cpu for requests in unseen),
                sum(requests.scored_memory for requests in unseen),
            )
        return self._requests
