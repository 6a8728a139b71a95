"""The gangs and the basic PodGroups among the pods of one pass."""

from __future__ import annotations

from collections.abc import Iterable

from berth.engine.placement.basic_groups import BasicGroupPlacer
from berth.engine.placement.gang_spec import GangSpec
from berth.engine.placement.gangs import GangPlacer
from berth.engine.placement.placer import Placer
from berth.model.decision import Decision
from berth.model.pod import GangKey, Pod


class PendingGroups:
    def __init__(self, placer: Placer, members: Iterable[Pod]) -> None:
        self._placer = placer
        self._gangs: dict[GangKey | None, list[Pod]] = {}
        for pod in members:
            self._gangs.setdefault(pod.gang_key, []).append(pod)
        self._basic: dict[GangKey | None, BasicGroupPlacer] = {}
        for key, of_group in list(self._gangs.items()):
            if (spec := GangSpec.of(of_group, placer.cluster)).basic:
                self._basic[key] = BasicGroupPlacer(placer, spec, self._gangs.pop(key))

    def partly_bound(self) -> list[Pod]:
        """A pending member of each gang that has others on nodes."""
        return [members[0] for key, members in self._gangs.items() if key in self._placer.cluster.gangs]

    def place(self, member: Pod) -> Iterable[Decision]:
        """All of its gang, or in a basic group itself. Nothing if it was decided with its gang. Raises OutOfTime."""
        key = member.gang_key
        if key not in self._gangs and key not in self._basic:
            return []
        if timeslice := self._placer.options.timeslice:
            timeslice.begin_decision(member)
        if key in self._basic:
            return [self._basic[key].place(member)]
        return GangPlacer(self._placer, self._gangs.pop(key)).place()
