from __future__ import annotations

import math

from berth.engine.framework.plugin import QueueSort
from berth.model.pod import Pod


class PrioritySort(QueueSort):
    """Higher priority first, then older. A pod that has not been created yet is the youngest."""

    def sort_key(self, pod: Pod) -> tuple[int, float]:
        return -pod.priority, pod.created or math.inf
