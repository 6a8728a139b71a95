"""Whom a preemption may remove. The search for victims does not know why."""

from __future__ import annotations

from collections.abc import Collection

from berth.model.objects import Value
from berth.model.pod import GangKey, Pod


class VictimPolicy(Value, frozen=True):
    below: int  # only pods of lower priority than this,
    spared_gang: GangKey | None = None  # and no member of this gang, unless it is leaving anyway
    spares_daemons: bool = False

    @classmethod
    def of(cls, preemptor: Pod) -> VictimPolicy:
        return cls(preemptor.priority, preemptor.gang_key)

    def allows(self, pod: Pod) -> bool:
        if self.spares_daemons and pod.belongs_to_its_node:
            return False
        return pod.priority < self.below and not self.spares(pod)

    def affords(self, victims: Collection[Pod]) -> bool:
        """Whether pods that it allows one by one may all go together."""
        return True

    def is_lost_anyway(self, pod: Pod) -> bool:
        """Whether it costs nothing to count on the pod's going."""
        return False

    def spares(self, pod: Pod) -> bool:
        return self.spared_gang is not None and pod.gang_key == self.spared_gang and not pod.terminating
