"""How many more pods one plan may evict: by the policy's three maxNoOfPodsToEvict limits, and by the budgets."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from berth.engine.state.budgets import Disruptions
from berth.engine.state.cluster import Cluster
from berth.moves.evictee import Evictee

_Account = tuple[str, str]  # a limit, and the node or namespace that it is counted for


class EvictionLimits(NamedTuple):
    per_node: int | None = None
    per_namespace: int | None = None
    total: int | None = None


class Allowance:
    def __init__(self, cluster: Cluster, limits: EvictionLimits) -> None:
        by_name = {"PerNode": limits.per_node, "PerNamespace": limits.per_namespace, "Total": limits.total}
        self._most = {limit: most for limit, most in by_name.items() if most is not None}
        self._spent: Counter[_Account] = Counter()
        self._disruptions = Disruptions(cluster)

    def objection(self, group: Sequence[Evictee]) -> str:
        """Why these may not all be evicted. Empty if they may."""
        for (limit, scope), count in Counter(self._charges(group)).items() if self._most else ():
            if self._spent[limit, scope] + count > self._most[limit]:
                return f"maxNoOfPodsToEvict{limit} is reached"
        return self._disruptions.objection([pod for pod, _ in group])

    def spend(self, group: Sequence[Evictee]) -> None:
        self._spent.update(self._charges(group))
        self._disruptions.spend([pod for pod, _ in group])

    def _charges(self, group: Sequence[Evictee]) -> list[_Account]:
        charges = []
        for pod, node in group:
            scopes = {"PerNode": node, "PerNamespace": pod.namespace, "Total": ""}
            charges += [(limit, scopes[limit]) for limit in self._most]
        return charges
