"""What holds for the replacement of any moved pod, whoever plans or checks the move."""

from __future__ import annotations

from collections.abc import Sequence

from berth.engine.placement.options import Options
from berth.engine.placement.placer import Placer
from berth.model.decision import Waiting
from berth.model.pod import Pod

# A move is never worth another pod's place, or a place that is reserved.
WITHOUT_DISPLACING = Options(preempt=False, take_reservations=False, use_own_reservation=False)


def held_back(placer: Placer, pods: Sequence[Pod]) -> Waiting | None:
    """What would hold back the replacement of one of the pods before any node is looked at."""
    for pod in pods:
        with placer.cluster.what_if():
            placer.cluster.remove_pod(pod.uid)  # the others stay, to take the quota that their replacements will
            if waiting := placer.blocking_reason(pod.replacement(), placer.profiles.of(pod)):
                return waiting
    return None
