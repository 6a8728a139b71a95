"""Whom preemption may evict from each node, and a vectorised dry run for when only resources are short."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from berth.engine.arrays import Floats, Mask
from berth.engine.state.budgets import budgets_of
from berth.engine.state.cluster import Cluster
from berth.engine.state.usage import StaleRows
from berth.model.pod import PODS, Pod
from berth.model.workloads import DisruptionBudget

Cost = tuple[float, ...]
_PRIORITY_OFFSET = 2**31  # so that each victim adds to a sum, whatever its priority


def started(pod: Pod) -> float:
    return pod.started or math.inf


def in_order_of_sparing(pods: Sequence[Pod], cluster: Cluster) -> list[tuple[Pod, bool]]:
    """Each pod, and whether its loss would break a budget. Those go first, then the more important."""
    pods = sorted(pods, key=lambda pod: (-pod.priority, started(pod)))
    if not cluster.objects(DisruptionBudget):
        return [(pod, False) for pod in pods]
    spent: Counter[str] = Counter()
    marked = []
    for pod in pods:
        budgets = [
            each for each in budgets_of(pod, cluster) if each.selector.requirements and pod.name not in each.disrupted
        ]
        spent.update(each.key for each in budgets)
        marked.append((pod, bool(pod.labels) and any(spent[each.key] > each.allowed for each in budgets)))
    return sorted(marked, key=lambda each: not each[1])


def cost(victims: Sequence[tuple[Pod, bool]]) -> Cost:
    """What kube-scheduler minimises, in order."""
    top = max((pod.priority for pod, _ in victims), default=-math.inf)
    first_start = min((started(pod) for pod, _ in victims if pod.priority == top), default=0)
    priorities = sum(pod.priority + _PRIORITY_OFFSET for pod, _ in victims)
    return sum(breaks for _, breaks in victims), top, priorities, len(victims), -first_start


class VictimTable:
    """The pods below one priority, as matrices: a column for each node, and a slot for each pod in order of sparing."""

    _PRESENT, _BREAKS, _PRIORITY, _STARTED, _FIRST_RESOURCE = range(5)

    def __init__(self, below: int, resources: tuple[str, ...], member: Pod | None) -> None:
        """The gang of `member` is left out."""
        self._below, self._resources, self._member = below, resources, member
        self._follower = StaleRows()
        self._cells: Floats = np.zeros((0, 0, 0))
        self.on_row: dict[int, list[tuple[Pod, bool]]] = {}

    def catch_up(self, cluster: Cluster) -> None:
        rows = self._follower.stale_rows(cluster.usage, cluster.derived(_anew, DisruptionBudget))
        if rows is None:
            self._cells, self.on_row = (
                np.zeros((self._FIRST_RESOURCE + len(self._resources), 1, len(cluster.nodes))),
                {},
            )
        for row in range(len(cluster.nodes)) if rows is None else rows:
            lower = [pod for pod in cluster.pods_on(cluster.nodes.names[row]) if pod.priority < self._below]
            if self._member:
                lower = [pod for pod in lower if not self._member.shares_gang_with(pod)]
            pods = self.on_row[row] = in_order_of_sparing(lower, cluster)
            if (more := len(pods) - self._cells.shape[1]) > 0:
                self._cells = np.pad(self._cells, ((0, 0), (0, more), (0, 0)))
            self._cells[:, len(pods) :, row] = 0
            if pods:
                self._cells[:, : len(pods), row].T[:] = [self._describe(*each) for each in pods]

    def _describe(self, pod: Pod, breaks: bool) -> list[float]:
        asked = {PODS: 1, **dict(pod.demand.requests)}
        return [1, breaks, pod.priority, started(pod), *[asked.get(each, 0) for each in self._resources]]

    @property
    def occupied(self) -> Mask:
        return np.asarray(self._cells[self._PRESENT, 0] > 0)

    def dry_run(self, spare: Floats) -> tuple[Mask, NDArray[np.bool_]]:
        """Given each node's spare room with the pod on it: where evicting makes it fit, and which slots must go."""
        taken = self._cells[self._FIRST_RESOURCE :]
        spare = spare + taken.sum(axis=1)
        enough = (spare >= 0).all(axis=0)
        doomed = np.empty(taken.shape[1:], np.bool_)
        for slot in range(taken.shape[1]):
            spared = (taken[:, slot] <= spare).all(axis=0)
            spare -= taken[:, slot] * spared
            doomed[slot] = ~spared
        return enough & self.occupied, doomed

    def by_cost(self, rows: NDArray[np.intp], doomed: NDArray[np.bool_]) -> NDArray[np.intp]:
        """The rows in the order of `cost`."""
        slots, columns = np.nonzero(doomed[:, rows])
        breaks, priority, start = self._cells[self._BREAKS : self._FIRST_RESOURCE, slots, rows[columns]]
        top, first_start = np.full(len(rows), -np.inf), np.full(len(rows), np.inf)
        np.maximum.at(top, columns, priority)
        np.minimum.at(first_start, columns, np.where(priority == top[columns], start, np.inf))
        broken, priorities, count = (
            np.bincount(columns, each, len(rows)) for each in (breaks, priority + _PRIORITY_OFFSET, None)
        )
        return rows[np.lexsort((-first_start, count, priorities, top, broken))]


def _anew(cluster: Cluster) -> object:
    return object()
