from __future__ import annotations

import math
from collections.abc import Sequence
from operator import attrgetter

from berth.engine.framework.plugin import QueueSort
from berth.model.pod import Pod


class PrioritySort(QueueSort):
    """Higher priority first, then older. A pod that has not been created yet is the youngest."""

    def sort_key(self, pod: Pod) -> tuple[int, float]:
        return -pod.priority, pod.created or math.inf

    def in_order(self, pods: Sequence[Pod]) -> list[Pod]:
        """Two stable sorts by plain numbers take a fraction of the time of one by `sort_key`."""
        ordered = sorted([pod for pod in pods if pod.created], key=attrgetter("created"))
        ordered += [pod for pod in pods if not pod.created]
        ordered.sort(key=attrgetter("priority"), reverse=True)
        return ordered
