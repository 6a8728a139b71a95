"""What the nodes would have free if some of what is on them were displaced, for all nodes at once."""

from __future__ import annotations

import numpy as np
from msgspec import Struct

from berth.engine.arrays import Floats
from berth.engine.framework.plugin import Cycle
from berth.engine.framework.profile import Profile
from berth.engine.framework.victim_policy import VictimPolicy
from berth.engine.state.cluster import Cluster, Tracker
from berth.engine.state.usage import StaleRows
from berth.model.pod import PODS
from berth.model.recently_used import RecentlyUsed

NO_POD = VictimPolicy(-(2**63))  # only reservations
_TABLES_KEPT = 8


def requests_checked(cycle: Cycle, profile: Profile) -> dict[str, int]:
    return dict(request for plugin in profile.filter for request in plugin.requests_checked(cycle))


def free_capacity(cluster: Cluster, resources: tuple[str, ...], displaced: VictimPolicy | None) -> Floats:
    """A line for each resource. With `displaced`, what those pods use and all that is reserved counts as free."""
    free = np.zeros((len(resources), len(cluster.nodes)))
    for line, resource in enumerate(resources):
        free[line] = np.subtract(*cluster.usage.of(resource))
    if displaced:
        free += cluster.tracker(_Displaceable).usage(displaced, resources)
    return free


class _Table(Struct):
    stale: StaleRows
    amounts: Floats  # a line for each resource


class _Displaceable(Tracker):
    """What each node would get back without its reservations and a policy's victims. Only changed rows are redone."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._tables = RecentlyUsed[_Table](_TABLES_KEPT)

    def usage(self, policy: VictimPolicy, resources: tuple[str, ...]) -> Floats:
        cluster, size = self.cluster, (len(resources), len(self.cluster.nodes))
        table = self._tables.get((policy, resources), lambda: _Table(cluster.usage.stale_rows(), np.zeros(size)))
        rows = table.stale.take()
        if rows is None or table.amounts.shape != size:
            rows, table.amounts = set(range(size[1])), np.zeros(size)
        for row in rows:
            residents = cluster.residents_on(cluster.nodes.names[row])
            going = [other.pod.demand for other in residents if other.reserved or policy.allows(other.pod)]
            table.amounts[:, row] = [
                len(going) if name == PODS else sum(demand.of(name) for demand in going) for name in resources
            ]
        return table.amounts
