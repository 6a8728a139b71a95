"""The pods that preemption may remove, as matrices, so that a dry run for resources covers all nodes at once.

There is a column for each node, and in it a slot for each such pod, the most important first. A column is redone when
pods come or go there. A budget's status changes often and covers many nodes, so a slot holds only which budget its pod
is under and its rank among that budget's pods on the node. Whether it breaks the budget is worked out for each search.

Likewise a slot holds only which gang its pod is in. The dry run here takes members for single pods, so on a node where
it takes one, it only gives an estimate of the harm, by which nodes are lined up for a dry run of their own.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from berth.engine.arrays import Floats, Mask
from berth.engine.framework.victim_policy import VictimPolicy
from berth.engine.placement.victim_gangs import VictimGangs
from berth.engine.state.budgets import BudgetIndex, covered_by
from berth.engine.state.cluster import Cluster
from berth.engine.state.node_rows import resized
from berth.model.pod import PODS, GangKey, Pod
from berth.model.workloads import DisruptionBudget
from berth.plugins.victims import (
    PRIORITY_OFFSET,
    Harm,
    Victim,
    budgets_charged,
    in_order_of_reprieve,
    most_important_first,
    started,
)

Rows = NDArray[np.intp]

# The planes of a table's cells. GROUP and RUNNING_SINCE are filled by `QueueVictimTable`.
PRIORITY, _STARTED, _GANG, GROUP, RUNNING_SINCE, FIRST_RESOURCE = range(6)
_BUDGET, _RANK = range(2)
_ALLOWS_NONE = 0  # the id of a stand-in budget, under which rank 0 breaks nothing and rank 1 does
_ANY_NUMBER = 2**31
_MOST_FORMER_GANGS = 1024  # that keep an id in a table, beyond as many as there are gangs


class VictimTable:
    is_exact = True  # for resources, where no gang's member goes

    def __init__(self, cluster: Cluster, policy: VictimPolicy, resources: tuple[str, ...]) -> None:
        self._cluster, self._policy, self._resources = cluster, policy, resources
        self._stale = cluster.usage.stale_rows()
        self._budget_changes, self._budget_mark = cluster.tracker(BudgetIndex).changes, -1
        self._clear()

    def _clear(self) -> None:
        self._pods: dict[int, list[Pod]] = {}  # by row
        self._counts: NDArray[np.int32] = np.zeros(0, np.int32)
        self._cells: Floats = np.zeros((FIRST_RESOURCE + len(self._resources), 0, 0))
        self._budgets: NDArray[np.int32] = np.zeros((2, 0, 0), np.int32)  # each slot's budget and rank
        self._budget_ids: dict[str, int] = {}
        self._allowed: NDArray[np.int32] = np.zeros(1, np.int32)  # by id
        self._rows_under_several: set[int] = set()  # where a pod has two budgets, so that ranks will not do
        self._gang_ids: dict[GangKey | None, int] = {None: 0}

    @property
    def occupied(self) -> Mask:
        return self._counts[: len(self._cluster.nodes)] > 0

    @property
    def has_gangs(self) -> bool:
        return len(self._gang_ids) > 1

    def pods_on(self, row: int) -> list[Pod]:
        return self._pods[row]

    def catch_up(self, policy: VictimPolicy) -> None:
        """The policy may spare another gang than the last did."""
        nodes, rows = self._cluster.nodes, self._stale.take()
        changes, self._budget_mark = self._budget_changes.since(self._budget_mark), self._budget_changes.mark
        gangs, self._policy = {self._policy.spared_gang} ^ {policy.spared_gang}, policy
        if rows is None or changes is None or len(self._gang_ids) > 2 * len(self._cluster.gangs) + _MOST_FORMER_GANGS:
            self._clear()
            rows = set(range(len(nodes)))
        else:
            names = [member.node for gang in gangs for member in self._cluster.gangs.get(gang, {}).values()]
            names += [name for old, new in changes for name in self._take_in(old, new)]
            rows |= {nodes.rows[name] for name in names if name in nodes.rows}
            rows |= {row for row in self._rows_under_several if row < len(nodes)} if changes else set()
        if len(nodes) > len(self._counts):
            columns = len(nodes) + len(nodes) // 8  # with some to spare, since a copy for each new node would be slow
            self._counts, self._cells, self._budgets = (
                resized(matrix, columns) for matrix in (self._counts, self._cells, self._budgets)
            )
        for row in rows:
            self._fill(row)

    def _take_in(self, old: DisruptionBudget | None, new: DisruptionBudget | None) -> Iterator[str]:
        """Yields the nodes whose columns must be redone."""
        if new and new.key in self._budget_ids:
            self._allowed[self._budget_ids[new.key]] = new.allowed
        covered = self._cluster.pod_counts.residents.candidates
        if not (old and new and old.selector == new.selector):
            yield from (resident.node for budget in (old, new) if budget for resident in covered(covered_by(budget)))
        elif names := set(old.disrupted) ^ set(new.disrupted):
            yield from (resident.node for resident in covered(covered_by(new)) if resident.pod.name in names)

    def _fill(self, row: int) -> None:
        on_node = self._cluster.pods_on(self._cluster.nodes.names[row])
        pods = self._pods[row] = most_important_first(filter(self._policy.allows, on_node))
        if (more := len(pods) - self._cells.shape[1]) > 0:
            more_slots = (0, 0), (0, more), (0, 0)
            self._cells, self._budgets = np.pad(self._cells, more_slots), np.pad(self._budgets, more_slots)
        self._counts[row], self._cells[:, :, row], self._budgets[:, :, row] = len(pods), 0, 0
        self._rows_under_several.discard(row)
        if pods:
            self._cells[:, : len(pods), row].T[:] = [self._describe(pod) for pod in pods]
        if pods and self._cluster.objects(DisruptionBudget):
            self._budgets[:, : len(pods), row].T[:] = self._budget_ranks(row, pods)

    def _describe(self, pod: Pod) -> list[float]:
        asked = {PODS: 1, **dict(pod.demand.requests)}
        gang_id = self._gang_ids.setdefault(pod.gang_key, len(self._gang_ids))
        return [pod.priority, started(pod), gang_id, 0, 0, *[asked.get(resource, 0) for resource in self._resources]]

    def _budget_ranks(self, row: int, pods: list[Pod]) -> list[tuple[int, int]]:
        """For each pod, its budget's id and its rank."""
        ranks: Counter[str] = Counter()
        found = []
        for pod in pods:
            budgets = budgets_charged(pod, self._cluster)
            if len(budgets) > 1:
                self._rows_under_several.add(row)
                breaking = {
                    victim.pod.uid for victim in in_order_of_reprieve(pods, self._cluster) if victim.breaks_budget
                }
                return [(_ALLOWS_NONE, int(pod.uid in breaking)) for pod in pods]
            if budgets:
                ranks[budgets[0].key] += 1
            found.append((self._id_of(budgets[0]), ranks[budgets[0].key]) if budgets else (_ALLOWS_NONE, 0))
        return found

    def _id_of(self, budget: DisruptionBudget) -> int:
        if budget.key not in self._budget_ids:
            id_ = self._budget_ids[budget.key] = len(self._budget_ids) + 1
            if id_ == len(self._allowed):
                self._allowed = resized(self._allowed, 2 * id_)
            self._allowed[id_] = budget.allowed
        return self._budget_ids[budget.key]

    def add_harm_to_gangs(self, harm: list[Floats], gang_ids: Rows, columns: Rows) -> None:
        """Each pair of a gang's id and a column is one member that goes. `harm` has the fields of `victims.Harm`."""
        pairs, taken = np.unique(columns * len(self._gang_ids) + gang_ids, return_counts=True)
        columns, gang_ids = np.divmod(pairs, len(self._gang_ids))
        distinct, index = np.unique(gang_ids, return_inverse=True)
        keys, victim_gangs = list(self._gang_ids), self._cluster.tracker(VictimGangs)
        facts = []
        for gang_id in distinct.tolist():
            if gang := victim_gangs.get(keys[gang_id]):
                facts.append((-gang.margin.total, len(gang.staying), gang.highest_priority))
            else:  # its members go singly, unless the last of them are terminating already
                facts.append((_ANY_NUMBER, 0, 0) if keys[gang_id] in self._cluster.gangs else (0, 0, 0))
        spare, size, priority = np.array(facts, float)[index].T
        others = np.where(taken > spare, size - taken, 0)  # below zero for members that are lost anyway
        _, highest, sum_of_priorities, victims, _ = harm
        np.maximum.at(highest, columns, np.where(others > 0, priority, -np.inf))
        np.add.at(sum_of_priorities, columns, others * (priority + PRIORITY_OFFSET))
        np.add.at(victims, columns, others)

    def dry_run(self, among: Mask, spare: Floats) -> DryRun:
        """`spare` is what each node would have left of each resource with the pod on it: below 0 where it lacks."""
        rows = np.flatnonzero(among & self.occupied)
        # Picking columns out copies them, which is only worth it for a few.
        columns: Rows | slice = rows if 4 * len(rows) < len(among) else slice(len(among))
        cells, budgets = self._cells[:, :, columns], self._budgets[:, :, columns]
        breaks = budgets[_RANK] > self._allowed[budgets[_BUDGET]] if budgets[_RANK].any() else budgets[_RANK] > 0
        taken, freed_anyway = self._freeable(cells)
        left = spare[:, columns] + freed_anyway + taken.sum(axis=1)  # with every possible victim gone
        enough = (left >= 0).all(axis=0) & (among & self.occupied)[columns]
        goes = np.zeros(breaks.shape, np.bool_)
        for turn in breaks, ~breaks:  # give back each pod that there is enough left for, in order of reprieve
            for slot in np.flatnonzero(turn.any(axis=1)).tolist():
                stays = (taken[:, slot] <= left).all(axis=0) & turn[slot]
                left -= taken[:, slot] * stays
                goes[slot] |= turn[slot] & ~stays
        return DryRun(self, np.arange(len(among))[columns], np.flatnonzero(enough), cells, breaks, goes)

    def _freeable(self, cells: Floats) -> tuple[Floats, Floats | float]:
        """Of each resource: what each slot's pod would free as a victim, and what each node gets back at no cost."""
        return cells[FIRST_RESOURCE:], 0.0


class DryRun:
    """The nodes on which preemption frees enough resources, with the victims that those alone would need."""

    def __init__(self, table: VictimTable, rows: Rows, enough: Rows, cells: Floats, breaks: Mask, goes: Mask) -> None:
        self._table, self._rows, self._breaks, self._goes = table, rows, breaks, goes
        self._columns = enough
        self._harm = _harm_by_column(cells, breaks, goes)
        slots, columns = np.nonzero(goes & (cells[_GANG] > 0)) if table.has_gangs else (rows[:0], rows[:0])
        self.rows_with_members = rows[columns]  # where a gang's member is among the victims
        if len(columns):
            table.add_harm_to_gangs(self._harm, cells[_GANG][slots, columns].astype(np.intp), columns)

    def __len__(self) -> int:
        return len(self._columns)

    def least_harmful(self, among: Mask) -> tuple[int, list[Victim]] | None:
        """A row, and its victims in order of reprieve."""
        columns = self._columns[among[self._rows[self._columns]]]
        if not len(columns):
            return None
        for criterion in self._harm:
            columns = columns[criterion[columns] == criterion[columns].min()]
        row, column = int(self._rows[columns[0]]), columns[0]
        slots = zip(self._table.pods_on(row), self._breaks[:, column].tolist(), self._goes[:, column], strict=False)
        victims = [Victim(pod, breaks) for pod, breaks, goes in slots if goes]
        return row, sorted(victims, key=lambda victim: not victim.breaks_budget)

    def estimate(self, row: int) -> Harm:
        column = np.searchsorted(self._rows, row)
        return Harm._make(criterion.item(column) for criterion in self._harm)

    def rows_by_harm(self) -> Rows:
        order = np.lexsort([criterion[self._columns] for criterion in reversed(self._harm)])
        return self._rows[self._columns[order]]


def _harm_by_column(cells: Floats, breaks: Mask, goes: Mask) -> list[Floats]:
    """The fields of `victims.Harm`."""
    slots, columns = np.nonzero(goes)
    width, priority, start = goes.shape[1], cells[PRIORITY][slots, columns], cells[_STARTED][slots, columns]
    highest, first_start = np.full(width, -np.inf), np.full(width, np.inf)
    np.maximum.at(highest, columns, priority)
    np.minimum.at(first_start, columns, np.where(priority == highest[columns], start, np.inf))

    def total(amounts: Iterable[float] | None) -> Floats:
        return np.bincount(columns, None if amounts is None else np.asarray(amounts), width).astype(float)

    return [total(breaks[slots, columns]), highest, total(priority + PRIORITY_OFFSET), total(None), -first_start]
