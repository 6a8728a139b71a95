"""Lets pending pods run by moving others: which of them need that, in what order, and within what effort."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from berth.engine.arrays import Mask
from berth.engine.engine import Engine
from berth.engine.framework.plugin import PluginFailed
from berth.engine.placement.basic_groups import is_independent
from berth.model.decision import Placed, Unschedulable
from berth.model.pod import Pod
from berth.moves.clearances import SearchContext
from berth.moves.effort import Effort
from berth.moves.evictee import Evictee
from berth.moves.gangs import members_needed
from berth.moves.movable import MovablePods, Permissions
from berth.moves.needs import Needs, Resource, requested
from berth.moves.replacing import WITHOUT_DISPLACING
from berth.moves.replay import AskExtenders, Replayed, replay
from berth.moves.search import Search
from berth.moves.waiting import is_provided_for, superseded_by_moves

STEPS_FOR_A_PLAN = 30_000
_STEPS_FOR_A_SEARCH, _STEPS_FOR_A_MEMBER = 4_000, 100


class PodMove(NamedTuple):
    pod: Pod
    source: str
    target: str


class Helped(NamedTuple):
    """All of the moves together let these pending pods run."""

    placed: list[Placed]
    moves: list[PodMove]

    @property
    def evictees(self) -> list[Evictee]:
        return [Evictee(move.pod, move.source) for move in self.moves]


class Unhelped(NamedTuple):
    pods: Sequence[Pod]
    why: str


class Defragmenter:
    """What it finds is carried out in the engine's cluster."""

    def __init__(
        self,
        engine: Engine,
        now: float,
        permissions: Permissions,
        nodes: Mask,
        ask_extenders: AskExtenders,
        steps: float = STEPS_FOR_A_PLAN,
        sources: Mask | None = None,
    ) -> None:
        """Pods are moved only between the `nodes`, and only off the `sources`."""
        self._sources = nodes if sources is None else nodes & sources
        self._engine, self._cluster, self._now = engine, engine.cluster, now
        self._permissions, self._nodes, self._ask_extenders = permissions, nodes, ask_extenders
        self._only_on = engine.cluster.nodes.all
        self._effort = Effort(steps)
        self.has_searched = False
        self._cut_short: list[str] = []  # the keys of the pods whose search ran out of effort
        self._failures: dict[Hashable, str] = {}  # by the kind of pod or gang, until the next move

    @property
    def warnings(self) -> list[str]:
        if not self._cut_short:
            return []
        others = f" and {len(self._cut_short) - 1:,} more" if len(self._cut_short) > 1 else ""
        return [
            f"the search for moves reached its limit for {self._cut_short[0]}{others}: it may have missed the fewest"
        ]

    def help_all(self, pending: Sequence[Pod], only_on: Mask | None = None) -> Iterator[Helped | Unhelped]:
        """In queue order. Those that need no moves are placed first, and keep their places.

        Charge each `Helped` to the budgets and limits before asking for the next. With `only_on`, the pending
        pods are to run on those nodes.
        """
        self._only_on = self._cluster.nodes.all if only_on is None else only_on
        provided_for = {self._group_of(pod) for pod in pending if is_provided_for(pod, self._engine)}
        pods = [pod for pod in pending if self._is_due(pod) and self._group_of(pod) not in provided_for]
        groups: dict[Hashable, list[Pod]] = {}
        for pod in self._engine.profiles.first.in_queue_order(self._left_after_scheduling(pods)):
            groups.setdefault(self._group_of(pod), []).append(pod)
        has_moved = False
        for group in groups.values():
            # The moves for one pod may have freed enough for another.
            if has_moved and not (group := self._left_after_scheduling(group)):
                continue
            outcome = self._help_once(group)
            has_moved |= isinstance(outcome, Helped)
            yield outcome

    def _help_once(self, group: Sequence[Pod]) -> Helped | Unhelped:
        """For a pod, or the pending members of a gang. A thousand hopeless replicas cost one search."""
        kind = tuple(map(self._engine.equivalence_key, group)), group[0].gang_key
        if kind not in self._failures:
            try:
                outcome = self._help(group, self._nodes & self._only_on)
            except PluginFailed as failure:
                outcome = Unhelped(group, str(failure))
            if isinstance(outcome, Helped):
                self._failures.clear()
                return outcome
            self._failures[kind] = outcome.why
        return Unhelped(group, self._failures[kind])

    def _group_of(self, pod: Pod) -> Hashable:
        return pod.uid if is_independent(pod, self._cluster) else pod.gang_key

    def _is_due(self, pod: Pod) -> bool:
        if pod.terminating or pod.uid in self._cluster.residents or not self._permissions.is_ours(pod):
            return False
        wait = self._permissions.rules.args.min_pending_seconds
        return not (wait and pod.created > self._now - wait)

    def _left_after_scheduling(self, pods: Sequence[Pod]) -> list[Pod]:
        """Those that lack a node, and would even after the terminating pods have gone. The others are placed."""
        pods = self._refused(pods)
        if pods and self._cluster.terminating:
            with self._cluster.what_if():
                for uid in sorted(self._cluster.terminating):
                    self._cluster.remove_pod(uid)
                pods = self._refused(pods)
        return pods

    def _refused(self, pods: Sequence[Pod]) -> list[Pod]:
        """For want of a node. No move helps a pod that waits for a gate, a quota or the rest of its gang."""
        results = {pod.uid: answer for pod in pods if (answer := self._ask_extenders(pod))}
        among = {} if self._only_on.all() else {"node(s) were not asked about": self._only_on}
        options = dataclasses.replace(
            WITHOUT_DISPLACING, among=among, use_own_reservation=True, victims_leave=True, extender_results=results
        )
        decisions = self._engine.plan(pods, self._now, options)
        refused = {decision.pod.uid for decision in decisions if isinstance(decision, Unschedulable)}
        return [pod for pod in pods if pod.uid in refused]

    @cached_property
    def _context(self) -> SearchContext:
        """They take a walk over all pods, so they are made only if a search is needed."""
        movable = MovablePods(self._cluster, self._permissions, self._cluster.nodes.names_of(self._sources), self._now)
        return SearchContext(self._engine, self._now, movable, Needs(self._engine, movable, self._now), self._effort)

    def _help(self, group: Sequence[Pod], only_on: Mask) -> Helped | Unhelped:
        """Only as many members as the gang needs, the smallest; or else all, in case those cannot run."""
        with self._cluster.what_if() as trial:
            self._engine.reservations.lift(superseded_by_moves(group, self._engine))
            smallest = members_needed(group, self._cluster)
            outcome = self._search(smallest, only_on)
            if isinstance(outcome, Unhelped) and len(smallest) < len(group):
                of_all = self._search(group, only_on)
                outcome = of_all if isinstance(of_all, Helped) else outcome
            if isinstance(outcome, Helped):
                trial.keep()
        return outcome

    def _search(self, pods: Sequence[Pod], only_on: Mask) -> Helped | Unhelped:
        if not self._effort.is_spent and (why := self._why_hopeless(pods, only_on)):
            return Unhelped(pods, f"no moves would let it run: {why}")
        if self._effort.is_spent:
            self._cut_short.append(pods[0].key)
            return Unhelped(pods, "the search for moves reached its limit before this pod's turn")
        self.has_searched = True
        most_moves = self._permissions.rules.args.max_moves * len(pods)
        search = Search(self._context, self._permissions, pods, self._nodes, self._ask_extenders)
        self._effort.begin_search(_STEPS_FOR_A_SEARCH + _STEPS_FOR_A_MEMBER * len(pods))
        search.run(most_moves, only_on)
        if not search.is_complete:
            self._cut_short.append(pods[0].key)
        if search.best:
            evictees, targets = search.best
            replayed = replay(self._engine, pods, [pod for pod, _ in evictees], targets, self._now)
            if isinstance(replayed, Replayed) and evictees:
                return Helped(replayed.pending, [PodMove(pod, node, targets[pod.uid]) for pod, node in evictees])
        obstacle = self._pod_in_the_way(pods[0], only_on) or search.obstacle
        why = f"no {most_moves} moves or fewer were found that let it run"
        return Unhelped(pods, f"{why}; {obstacle}" if obstacle else why)

    def _why_hopeless(self, pods: Sequence[Pod], only_on: Mask) -> str:
        placer, total = self._engine.placer(self._now), Counter[Resource]()
        counts = Counter(map(self._engine.equivalence_key, pods))
        for key, pod in {self._engine.equivalence_key(pod): pod for pod in pods}.items():
            if not (suitable := placer.nodes_for_shape(pod) & only_on).any():
                return f"no node's labels and taints suit {pod.key}"
            needs = requested(pod, self._engine, self._now)
            for resource, amount in needs.items():
                if resource.most_on_one(self._cluster, suitable) < amount:
                    return f"no node that suits {pod.key} has enough {resource}, even when empty"
            total.update({resource: amount * counts[key] for resource, amount in needs.items()})
        for resource, amount in total.items():
            if resource.free_in_all(self._cluster) < amount:
                return f"all nodes together have too little free of {resource}"
        return ""

    def _pod_in_the_way(self, pod: Pod, only_on: Mask) -> str:
        """One that may not be moved, and holds what the pod lacks on a node that would suit it."""
        nodes, needs = self._cluster.nodes, self._context.needs
        suitable = only_on & self._engine.placer(self._now).nodes_for_shape(pod)
        for resource, amount in needs.of(pod).items():
            for node in nodes.names_of(suitable & (resource.free(self._cluster) < amount)):
                for other, why in self._context.movable.staying.get(node, ()):
                    if other.node_name and needs.freed_by((Evictee(other, node),), node, resource):
                        return f"{other.key} stays on {node}: {why}"
        return ""
