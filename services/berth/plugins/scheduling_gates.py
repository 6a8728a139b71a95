from __future__ import annotations

from berth.engine.framework.plugin import PreEnqueue
from berth.model.pod import Pod


class SchedulingGates(PreEnqueue):
    """Leaves a pod alone until whoever gated it, such as Kueue, lets it go."""

    def pre_enqueue(self, pod: Pod) -> str | None:
        return f"waiting for scheduling gates: [{' '.join(pod.gates)}]" if pod.gates else None
