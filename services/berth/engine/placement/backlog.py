"""Pods that are ready to be tried, in queue order. Needs no NumPy, since the queue service uses it.

Within a queue, the QueueSort plugin decides, then arrival. Between queues, the choice is made from the top of the tree
down. Of one parent's children, the one goes next

1. whose guarantee covers its next pod; then
2. whose next pod has the highest priority; then
3. that has the least dominant share of the cluster beyond its guarantee, for its weight.

A queue with nothing waiting claims nothing, so its siblings borrow its part first, and then everybody else.
Each parent keeps a heap of its children. Only the queues whose use or next pod has changed are ranked again.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter, deque
from collections.abc import Callable, Mapping
from heapq import heapify, heappop, heappush, heapreplace
from typing import Any

from berth.engine.state.queue_tree import Account
from berth.engine.state.shares import Shares
from berth.model.pod import GangKey, Pod

_Entry = tuple[Any, int, Pod, "_Line"]  # by the sort key, then by arrival
_Rank = tuple[bool, int, float, _Entry, "_Line"]  # the three criteria, and then the next pod's entry


class _Line:
    """One account's place in the backlog. A leaf has pods, and any other has children."""

    __slots__ = ("account", "children", "entries", "in_order", "parent", "rank", "ranks")

    def __init__(self, account: Account, parent: _Line | None) -> None:
        self.account, self.parent = account, parent
        self.in_order: deque[_Entry] = deque()  # most pods arrive in their order, and need no heap
        self.entries: list[_Entry] = []  # a heap of the others
        self.ranks: list[_Rank] = []  # of its children; those that are out of date are dropped when they surface
        self.rank: _Rank | None = None  # its own, while any pod waits in it
        self.children = 0


class Backlog:
    def __init__(self, sort_key: Callable[[Pod], Any], shares: Shares) -> None:
        self._sort_key, self._shares = sort_key, shares
        self._current: dict[str, _Entry] = {}  # entries that are not here are dropped when they surface
        self._gang_sizes: Counter[GangKey | None] = Counter()
        self._arrivals = itertools.count()
        self._tree, self._totals = shares.tree, shares.totals
        self._top = _Line(Account(""), None)
        self._lines: dict[Account, _Line] = {}

    def __len__(self) -> int:
        return len(self._current)

    def pods(self) -> list[Pod]:
        return [entry[2] for entry in self._current.values()]

    def push(self, pod: Pod) -> None:
        if pod.gang:
            self.discard(pod.uid)
            self._gang_sizes[pod.gang_key] += 1
        line = self._file(self._sort_key(pod), next(self._arrivals), pod)
        if len(line.in_order) + len(line.entries) > 2 * len(self._current) + 1024:
            self._regroup()

    def discard(self, uid: str) -> None:
        if entry := self._current.pop(uid, None):
            _, _, pod, line = entry
            self._shares.moved.add(line.account)
            if pod.gang:
                self._gang_sizes[pod.gang_key] -= 1
                if not self._gang_sizes[pod.gang_key]:
                    del self._gang_sizes[pod.gang_key]

    def pop(self) -> Pod:
        shares = self._shares
        if shares.tree is not self._tree:
            self._regroup()
        if len(self._lines) == 1:
            (line,) = self._lines.values()
            entry = self._next_entry(line)
        else:
            self._rank_what_changed()
            entry = self._next_entry(self._top)
        if entry is None:
            raise IndexError("the backlog is empty")
        pod = entry[2]
        self.discard(pod.uid)
        return pod

    def _file(self, sort_key: Any, arrival: int, pod: Pod) -> _Line:
        account = self._shares.account_of(pod)
        line = self._lines.get(account) or self._add_lines(account)
        entry = self._current[pod.uid] = sort_key, arrival, pod, line
        if line.in_order and entry < line.in_order[-1]:
            heappush(line.entries, entry)
        else:
            line.in_order.append(entry)
        self._shares.moved.add(account)
        return line

    def _add_lines(self, leaf: Account) -> _Line:
        line = self._top
        for account in reversed(leaf.lineage):
            if account not in self._lines:
                self._lines[account] = _Line(account, line)
                line.children += 1
            line = self._lines[account]
        return line

    def _regroup(self) -> None:
        self._tree, self._top, self._lines = self._shares.tree, _Line(Account(""), None), {}
        for sort_key, arrival, pod, _ in list(self._current.values()):
            self._file(sort_key, arrival, pod)

    def _next_entry(self, line: _Line) -> _Entry | None:
        current, in_order, entries, ranks = self._current, line.in_order, line.entries, line.ranks
        while in_order and current.get(in_order[0][2].uid) is not in_order[0]:
            in_order.popleft()
        while entries and current.get(entries[0][2].uid) is not entries[0]:
            heappop(entries)
        if entries:
            return min(entries[0], in_order[0]) if in_order else entries[0]
        if in_order:
            return in_order[0]
        while ranks:
            if ranks[0][4].rank is ranks[0]:
                return ranks[0][3]
            heappop(ranks)
        return None

    def _rank_what_changed(self) -> None:
        moved, totals = self._shares.moved, self._shares.totals
        if totals is not self._totals:
            self._totals = totals
            moved.update(self._lines)
        if len(moved) == 1:  # as after each pod
            line = self._lines.get(moved.pop())
            while line and line.parent:
                self._rank(line, line.parent)
                line = line.parent
            return
        lines: dict[_Line | None, None] = {self._lines.get(account): None for account in moved}
        moved.clear()
        while lines:  # level by level, so that a parent is ranked once for all its children
            changed, lines = lines, {}
            for line in changed:
                if line and line.parent:
                    self._rank(line, line.parent)
                    lines[line.parent] = None

    def _rank(self, line: _Line, parent: _Line) -> None:
        account, entry = line.account, self._next_entry(line)
        if entry is None:
            line.rank = None
            return
        pod, is_covered = entry[2], False
        if account.guaranteed:
            # A gang is placed at once, so the guarantee has to cover all of it.
            pods = self._gang_sizes[pod.gang_key] if pod.gang else 1
            is_covered = self._shares.guarantee_covers(account, self._shares.asked(pod, account), pods)
        share = _share_of_guarantee(account) if is_covered else _share_beyond_guarantee(account, self._totals)
        outdated, ranks = line.rank, parent.ranks
        line.rank = not is_covered, -pod.priority, share, entry, line
        if ranks and ranks[0] is outdated:
            heapreplace(ranks, line.rank)
            return
        heappush(ranks, line.rank)
        if len(ranks) > 2 * parent.children + 16:
            ranks[:] = [rank for rank in ranks if rank[4].rank is rank]
            heapify(ranks)


def _share_of_guarantee(account: Account) -> float:
    """So that guarantees which the cluster cannot all meet are met to the same degree."""
    largest = 0.0
    for resource, guaranteed in account.guaranteed.items():
        if guaranteed and (share := account.used[resource] / guaranteed) > largest:
            largest = share
    return largest


def _share_beyond_guarantee(account: Account, totals: Mapping[str, int]) -> float:
    """The largest share of any one resource that the queue borrows, for each unit of its weight.

    A queue that is guaranteed GPUs uses CPUs too. Of those it borrows the same fraction as of its GPUs.
    """
    used, guaranteed = account.used, account.guaranteed
    least_covered = math.inf
    for resource in guaranteed:
        if used[resource] and (covered := guaranteed[resource] / used[resource]) < least_covered:
            least_covered = covered
    largest, fraction = 0.0, 1.0 if least_covered == math.inf else 1 - least_covered
    for resource, amount in used.items():
        borrowed = amount - guaranteed[resource] if resource in guaranteed else amount * fraction
        if resource in totals and (share := borrowed / totals[resource]) > largest:
            largest = share
    return largest / account.weight
