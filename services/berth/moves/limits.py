"""The policy's three maxNoOfPodsToEvict limits, over one plan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from berth.moves.evictee import Evictee

_Account = tuple[str, str]  # a limit, and the node or namespace that it is counted for


class EvictionLimits:
    def __init__(self, per_node: int | None, per_namespace: int | None, total: int | None) -> None:
        limits = {"PerNode": per_node, "PerNamespace": per_namespace, "Total": total}
        self._most = {limit: most for limit, most in limits.items() if most is not None}
        self._spent: Counter[_Account] = Counter()

    def blocking_reason(self, group: Sequence[Evictee]) -> str:
        if not self._most:
            return ""
        for (limit, scope), count in Counter(self._charges(group)).items():
            if self._spent[limit, scope] + count > self._most[limit]:
                return f"maxNoOfPodsToEvict{limit} is reached"
        return ""

    def spend(self, group: Sequence[Evictee]) -> None:
        if self._most:
            self._spent.update(self._charges(group))

    def _charges(self, group: Sequence[Evictee]) -> list[_Account]:
        charges = []
        for pod, node in group:
            scopes = {"PerNode": node, "PerNamespace": pod.namespace, "Total": ""}
            charges += [(limit, scopes[limit]) for limit in self._most]
        return charges
