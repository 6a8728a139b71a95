"""Members of gangs that have succeeded. They count toward their gang's size until they are deleted."""

from __future__ import annotations

from berth.engine.state.indexes import discard
from berth.model.pod import GangKey, Pod


class SucceededMembers:
    def __init__(self) -> None:
        self.by_uid: dict[str, Pod] = {}
        self._by_gang: dict[GangKey | None, dict[str, Pod]] = {}

    def of(self, gang: GangKey) -> list[Pod]:
        return list(self._by_gang.get(gang, {}).values())

    def add(self, member: Pod) -> None:
        self.by_uid[member.uid] = member
        self._by_gang.setdefault(member.gang_key, {})[member.uid] = member

    def remove(self, member: Pod) -> None:
        del self.by_uid[member.uid]
        discard(self._by_gang, member.gang_key, member.uid)
