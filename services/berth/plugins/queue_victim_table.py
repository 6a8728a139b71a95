"""The victim table where queues have a say.

Who may be preempted then changes with each pod that comes or goes, on any node. So the table has every pod, and a slot
holds which *group* its pod is in: the pods of one queue and one size, of which the policy says the same. For each
search, those that may not go are made to free nothing. That gives an estimate, by which nodes are lined up.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from berth.engine.arrays import Floats, Mask
from berth.engine.framework.victim_policy import VictimPolicy
from berth.engine.placement.queue_victims import QueueVictims, running_since
from berth.engine.state.cluster import Cluster
from berth.engine.state.queue_tree import Account
from berth.model.pod import Pod, Requests
from berth.plugins.victim_table import FIRST_RESOURCE, GROUP, PRIORITY, RUNNING_SINCE, Rows, VictimTable

_ANY_PRIORITY = 2**31
_MOST_FORMER_GROUPS = 1024


class _Eligibility(NamedTuple):
    """All that the policy's terms depend on."""

    leaf: Account
    asked: tuple[tuple[str, int], ...]  # only of the resources that guarantees name
    is_daemon: bool
    is_leaving: bool


class QueueVictimTable(VictimTable):
    is_exact = False

    def __init__(self, cluster: Cluster, policy: QueueVictims, resources: tuple[str, ...]) -> None:
        self._queue_policy, self._edition = policy, cluster.shares.edition
        super().__init__(cluster, VictimPolicy(_ANY_PRIORITY), resources)

    def _clear(self) -> None:
        super()._clear()
        self._eligibility_ids: dict[_Eligibility, int] = {}  # both from 1, since 0 is that of an empty slot
        self._group_ids: dict[tuple[int, Requests], int] = {}

    def pods_on(self, row: int) -> list[Pod]:
        return list(filter(self._queue_policy.allows, super().pods_on(row)))

    def catch_up(self, policy: VictimPolicy) -> None:
        assert isinstance(policy, QueueVictims)
        cluster, before, self._queue_policy = self._cluster, self._queue_policy, policy
        is_bloated = len(self._group_ids) > len(cluster.residents) + _MOST_FORMER_GROUPS
        if is_bloated or self._edition != cluster.shares.edition:
            self._edition, self._budget_mark = cluster.shares.edition, -1  # so that all is filled anew
        super().catch_up(VictimPolicy(_ANY_PRIORITY, policy.spared_gang))
        changed = (cluster.residents.get(uid) for uid in before.leaving.pods.keys() ^ policy.leaving.pods.keys())
        for node in {resident.node for resident in changed if resident} & cluster.nodes.rows.keys():
            self._fill(cluster.nodes.rows[node])

    def _describe(self, pod: Pod) -> list[float]:
        shares, cells = self._cluster.shares, super()._describe(pod)
        asked = tuple(pair for pair in shares.asked(pod).items() if pair[0] in shares.tree.named_in_guarantees)
        is_leaving = self._queue_policy.is_lost_anyway(pod)
        eligibility = _Eligibility(shares.account_of(pod), asked, pod.belongs_to_its_node, is_leaving)
        eligibility_id = self._eligibility_ids.setdefault(eligibility, len(self._eligibility_ids) + 1)
        cells[GROUP] = self._group_ids.setdefault((eligibility_id, pod.demand), len(self._group_ids) + 1)
        cells[RUNNING_SINCE] = running_since(pod)
        return cells

    def _freeable(self, cells: Floats) -> tuple[Floats, Floats | float]:
        groups = cells[GROUP].astype(np.intp)
        below, started_by, most, is_leaving = self._terms()
        may_go = (cells[PRIORITY] < below[groups]) & (cells[RUNNING_SINCE] <= started_by[groups]) & (most >= 1)[groups]
        leaving = may_go & (is_leaving > 0)[groups]
        may_go &= ~leaving
        _limit_to_what_queues_can_spare(may_go, groups, most)
        resources = cells[FIRST_RESOURCE:]
        return resources * may_go, (resources * leaving).sum(axis=1)

    def _terms(self) -> Floats:
        """A line for each of the fields of `Terms` and for whether it is leaving, with a column for each group."""
        policy, columns = self._queue_policy, [(-np.inf, 0.0, 0.0, 0.0)]
        for leaf, asked, is_daemon, is_leaving in self._eligibility_ids:
            terms = policy.terms(leaf, dict(asked), is_daemon)
            free = max(terms.below, policy.preemptor.priority), np.inf, np.inf, 1.0
            columns.append(free if is_leaving else (*terms, 0.0))
        return np.array(columns).T[:, [0, *(eligibility_id for eligibility_id, _ in self._group_ids)]]


def _limit_to_what_queues_can_spare(may_go: Mask, groups: Rows, most: Floats) -> None:
    """On each node, leaves of each group only as many as its queue can spare: the least important."""
    slots, columns = np.nonzero(may_go & (most < len(may_go))[groups])
    keys = columns * len(most) + groups[slots, columns]
    order = np.lexsort((-slots, keys))
    slots, columns, keys = slots[order], columns[order], keys[order]
    ranks = np.arange(len(keys)) - np.searchsorted(keys, keys)
    may_go[slots, columns] = ranks < most[groups[slots, columns]]
