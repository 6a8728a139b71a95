"""The sets of pods whose leaving lets one pod onto a node, the smallest first, across all nodes.

It is a best-first search over partial sets. While the pod does not fit, there are *blockers*: pods of which at least
one more must leave. The set then branches on which. The blockers are those that hold a resource which is short; or,
where counting does not tell (ports, anti-affinity, devices with constraints), those that the engine singles out.
"""

from __future__ import annotations

import heapq
import itertools
import math
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from berth.engine.arrays import Mask
from berth.engine.engine import Engine
from berth.engine.state.budgets import budgets_of
from berth.model.pod import Pod
from berth.moves.effort import Effort
from berth.moves.evictee import Evictee
from berth.moves.movable import MovablePods, Unit
from berth.moves.needs import Needs, Resource

_NODES_IN_A_STEP = 250


class Clearance(NamedTuple):
    node: str
    evictees: tuple[Evictee, ...]


class SearchContext(NamedTuple):
    """What all searches of one plan share."""

    engine: Engine
    now: float
    movable: MovablePods
    needs: Needs
    effort: Effort


class _Partial(NamedTuple):
    fewest: float  # evictions that it will come to, at least
    negative_size: int  # of equals, finish the one that is furthest on
    serial: int
    node: str
    chosen: tuple[Unit, ...] = ()
    candidates: list[Unit] | None = None  # those that may still be chosen; None: all


class Clearances:
    """The cluster must be the same whenever the next one is asked for."""

    def __init__(self, context: SearchContext, pod: Pod, may_evict: Callable[[Sequence[Evictee]], bool]) -> None:
        self._context, self._cluster, self._pod, self._may_evict = context, context.engine.cluster, pod, may_evict
        # Only affinity can make a node worse when a pod leaves it. It is checked later, when the pod is placed.
        self._without_affinity = replace(pod, shape=replace(pod.shape, affinity=()))
        self._lacking = {
            resource: amount - resource.free(self._cluster) for resource, amount in context.needs.of(pod).items()
        }
        self._key = context.engine.equivalence_key(pod)
        self._heap: list[_Partial] = []
        self._serial = itertools.count()

    def cheapest_first(self, among: Mask, is_affordable: Callable[[float], bool]) -> Iterator[Clearance]:
        """Raises Exhausted."""
        fewest = np.maximum(self._context.needs.fewest_moves(self._pod), 1)
        rows = np.flatnonzero(among & np.isfinite(fewest))
        self._context.effort.spend(1 + len(rows) / _NODES_IN_A_STEP)
        # Of nodes that need as many moves, the one that lacks least has the smallest pods to move.
        amounts = self._context.needs.of(self._pod)
        shortage = sum(np.maximum(lacking[rows], 0) / amounts[name] for name, lacking in self._lacking.items())
        names = self._cluster.nodes.names
        in_order = rows[np.lexsort((shortage + np.zeros(len(rows)), fewest[rows]))].tolist()
        self._heap = [_Partial(fewest.item(row), 0, next(self._serial), names[row]) for row in in_order]
        while self._heap and is_affordable(self._heap[0].fewest):
            partial = heapq.heappop(self._heap)
            self._context.effort.spend()
            if self._is_enough(partial):
                yield Clearance(partial.node, _evictees(partial.chosen))

    def _is_enough(self, partial: _Partial) -> bool:
        """If it is not, its branches are put on the heap."""
        node, chosen = partial.node, partial.chosen
        candidates = self._candidates_on(node) if partial.candidates is None else partial.candidates
        if lacking := self._still_lacking(node, chosen):
            blockers = min((self._holders(candidates, node, resource) for resource in lacking), key=len)
            scarce = max(lacking, key=lambda resource: lacking[resource] / self._context.needs.of(self._pod)[resource])
            blockers.sort(key=lambda unit: -min(self._context.needs.freed_by(unit, node, scarce), lacking[scarce]))
        elif self._fits_without(node, chosen):
            return bool(chosen)
        else:
            blockers = self._singled_out(node, chosen, candidates)
        tried: set[Hashable] = set()
        for blocker in blockers:
            # The sets that have this one are all in its branch, so the later branches leave it be.
            candidates = [unit for unit in candidates if unit is not blocker]
            kind, evictees = self._kind_of(blocker), _evictees((*chosen, blocker))
            if kind in tried or not self._may_evict(evictees):
                continue
            tried.add(kind)
            fewest = len(evictees) + self._fewest_more(node, (*chosen, blocker), candidates)
            if math.isfinite(fewest):
                branch = _Partial(fewest, -len(evictees), next(self._serial), node, (*chosen, blocker), candidates)
                heapq.heappush(self._heap, branch)
        self._context.effort.spend(len(tried) / 4)
        return False

    def _candidates_on(self, node: str) -> list[Unit]:
        """The least important and smallest first. To move a pod that is like this one would gain nothing."""
        pod, engine = self._pod, self._context.engine

        def is_in_vain(other: Pod) -> bool:
            if pod.gang or other.gang:
                return pod.gang_key == other.gang_key and pod.gang is not None
            return other.demand == pod.demand and engine.equivalence_key(other.replacement()) == self._key

        units = [unit for unit in self._context.movable.on(node) if not is_in_vain(unit[0].pod)]
        return sorted(units, key=lambda unit: (unit[0].pod.priority, unit[0].pod.demand.scored_cpu, unit[0].pod.key))

    def _still_lacking(self, node: str, chosen: Sequence[Unit]) -> dict[Resource, float]:
        row, lacking = self._cluster.nodes.rows[node], {}
        for resource, by_node in self._lacking.items():
            if (amount := by_node.item(row)) > 0:
                amount -= sum(self._context.needs.freed_by(unit, node, resource) for unit in chosen)
            if amount > 0:
                lacking[resource] = amount
        return lacking

    def _holders(self, units: Sequence[Unit], node: str, resource: Resource) -> list[Unit]:
        return [unit for unit in units if self._context.needs.freed_by(unit, node, resource)]

    def _fewest_more(self, node: str, chosen: Sequence[Unit], candidates: Sequence[Unit]) -> float:
        fewest = 0
        for resource, amount in self._still_lacking(node, chosen).items():
            freed = sorted((self._context.needs.freed_by(unit, node, resource) for unit in candidates), reverse=True)
            too_few = bisect_left(list(itertools.accumulate(freed)), amount)
            if too_few == len(freed):
                return math.inf
            fewest = max(fewest, too_few + 1)
        return fewest

    def _fits_without(self, node: str, units: Sequence[Unit]) -> bool:
        self._context.effort.spend(1 + len(units) / 8)
        with self._cluster.what_if():
            for pod, _ in _evictees(units):
                self._cluster.remove_pod(pod.uid)
            return self._context.engine.evaluate(self._without_affinity, self._context.now).allows(node)

    def _singled_out(self, node: str, chosen: Sequence[Unit], candidates: Sequence[Unit]) -> list[Unit]:
        """A least set of candidates that keep the pod off the node even if all the others leave. It goes by halves."""
        leaving, blockers, groups = list(chosen), list[Unit](), [list(candidates)]
        while groups:
            group = groups.pop()
            if not self._fits_without(node, [*leaving, *group]):
                leaving += group
            elif len(group) == 1:
                blockers += group
            else:
                groups += group[len(group) // 2 :], group[: len(group) // 2]
        return blockers

    def _kind_of(self, unit: Unit) -> Hashable:
        """Of several on one node that are of a kind, it makes no difference which leaves."""
        pod, cluster = unit[0].pod, self._cluster
        if pod.gang or pod.uid in cluster.claims.holders or cluster.residents[pod.uid].allocations:
            return pod.uid
        budgets = tuple(budget.key for budget in budgets_of(pod, cluster))
        return self._context.engine.equivalence_key(pod), pod.namespace, budgets, pod.ready


def _evictees(units: Sequence[Unit]) -> tuple[Evictee, ...]:
    return tuple(evictee for unit in units for evictee in unit)
