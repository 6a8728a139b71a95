from __future__ import annotations

import numpy as np

from berth.engine.arrays import MAX_SCORE, Floats, Mask, Scores
from berth.engine.framework.plugin import Cycle, Score
from berth.engine.state.usage import StaleRows
from berth.model.pod import CPU, MEMORY
from berth.model.strict import Strict
from berth.model.telemetry import CPU_IN_USE, MEMORY_IN_USE, Metric
from berth.plugins.telemetry_aware import metric_column

_WARM_UP_SECONDS = 60.0  # a pod that started this shortly before a sample hardly shows in it


class LoadAware(Score):
    """Prefers nodes whose CPU and memory are really idle. Pods too new for the last sample count at their requests,
    and so do all pods of a node whose metrics are missing or stale.
    """

    def __init__(self, args: Strict) -> None:
        super().__init__(args)
        self._follower = StaleRows()
        self._unseen: Floats = np.zeros((2, 0))

    def score(self, cycle: Cycle, feasible: Mask) -> Scores:
        self._catch_up(cycle)
        demand, idle = cycle.pod.demand, []
        parts = (CPU, CPU_IN_USE, 1000, demand.scored_cpu), (MEMORY, MEMORY_IN_USE, 1, demand.scored_memory)
        for (resource, metric, unit, asked), unseen in zip(parts, self._unseen, strict=True):
            room, requested = cycle.cluster.usage.of(resource)
            measured = metric_column(cycle, metric) * unit
            expected = np.where(np.isnan(measured), requested, measured + unseen) + float(asked)
            idle.append(np.clip(1 - expected / np.maximum(room, 1), 0, 1))
        return np.asarray(np.mean(idle, axis=0) * MAX_SCORE, np.uint8)

    def _catch_up(self, cycle: Cycle) -> None:
        cluster, sample = cycle.cluster, cycle.cluster.objects(Metric).get(CPU_IN_USE)
        rows = self._follower.stale_rows(cluster.usage, sample)
        if rows is None:
            self._unseen = np.zeros((2, len(cycle.nodes)))
        if sample is None:
            return
        warm_by = (sample.sampled or cycle.now) - _WARM_UP_SECONDS
        for row in range(len(cycle.nodes)) if rows is None else rows:
            pods = (each.pod for each in cluster.residents_on(cycle.nodes.names[row]))
            new = [pod.demand for pod in pods if pod.phase == "Pending" or pod.started > warm_by]
            self._unseen[:, row] = sum(each.scored_cpu for each in new), sum(each.scored_memory for each in new)
