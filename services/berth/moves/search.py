"""The fewest moves that let one pending pod, or one gang, run.

The pods that need a node wait in line: first the pending ones, then the replacements of those that were evicted for
them. The first in line takes a node that has enough free, or else a *clearance*: a node and some pods that leave it,
which join the line. When the line is empty there is a solution, and from then on only shorter ones are looked for.

Finding the fewest is as hard as bin packing, so there are two passes:

1. *Direct* moves only: each replacement takes the best node that is free now. This is quick on any cluster.
2. Every node for every replacement, and clearances for those too, which finds chains and swaps. It allows one move,
   then two, and so on. On a small cluster it ends with a proof. On a large one the effort may run out first.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Generator, Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from berth.engine.arrays import Floats, Mask
from berth.engine.framework.evaluation import Evaluation
from berth.engine.placement.basic_groups import is_independent
from berth.engine.placement.gang_spec import pod_set_of
from berth.engine.state.ephemeral_claims import renew_ephemeral_claims
from berth.model.decision import Placed
from berth.model.pod import Pod
from berth.moves.clearances import Clearance, Clearances, SearchContext
from berth.moves.effort import Exhausted
from berth.moves.evictee import Evictee
from berth.moves.gangs import domains_for, nodes_open_to
from berth.moves.movable import Permissions
from berth.moves.needs import cheapest_slots, largest_first
from berth.moves.replacing import WITHOUT_DISPLACING
from berth.moves.replay import AskExtenders, Refused, has_hard_spread, replay

_Line = tuple[Pod, ...]

_PREFERENCES = "TaintToleration", "NodeAffinity", "InterPodAffinity"  # scores that a pod or a node asks for


class Solution(NamedTuple):
    evictees: list[Evictee]
    targets: dict[str, str]  # by UID: of the pending pods and of the replacements


class Search:
    def __init__(
        self,
        context: SearchContext,
        permissions: Permissions,
        pending: Sequence[Pod],
        nodes: Mask,
        ask_extenders: AskExtenders,
    ) -> None:
        """Pods go only to the `nodes`."""
        self.best: Solution | None = None
        self.is_complete = False  # whether no shorter solution has been missed
        self.obstacle = ""  # the first objection or refusal that was met
        self._context, self._engine, self._cluster = context, context.engine, context.engine.cluster
        self._permissions, self._ask_extenders = permissions, ask_extenders
        self._placer = context.engine.placer(context.now, WITHOUT_DISPLACING)
        self._pending = tuple(sorted(pending, key=_place_in_line))
        self._pending_uids = {pod.uid for pod in pending}
        self._nodes = self._domain = nodes
        self._keys: dict[str, Hashable] = {}  # by UID
        self._direct_only = True
        self._most_moves = 0
        self._wanted_more_moves = False
        self._stuck: set[str] = set()  # UIDs of pods that no node has enough free for
        # The path of the search so far.
        self._evictees: list[Evictee] = []
        self._targets: dict[str, str] = {}
        self._exhausted: defaultdict[Hashable, list[set[str]]] = defaultdict(list)

    def run(self, most_moves: int, only_on: Mask) -> None:
        """The pending pods go `only_on` these nodes. The cluster is left as it was."""
        try:
            domains = [
                (fewest, nodes) for fewest, nodes in self._domains(only_on & self._nodes) if fewest <= most_moves
            ]
            self._most_moves = most_moves
            self._descend_in(domains)
            self._direct_only = False
            for allowed in range(int(domains[0][0]) if domains else most_moves + 1, self._most_moves + 1):
                self._most_moves, self._wanted_more_moves, before = allowed, False, self.best
                self._descend_in(domains)
                if self.best is not before or not self._wanted_more_moves:
                    break
            self.is_complete = True
        except Exhausted:
            pass

    def _domains(self, nodes: Mask) -> list[tuple[float, Mask]]:
        """The pending pods must keep to one of these sets of nodes. Each takes at least so many moves."""
        domains = [nodes & domain for domain in domains_for(self._pending, self._cluster)]
        costs = self._slot_costs(self._pending, nodes)
        return sorted(((max(_fewest(costs, domain), 1), domain) for domain in domains), key=lambda entry: entry[0])

    def _slot_costs(self, pending: Sequence[Pod], nodes: Mask) -> list[tuple[Floats, int]]:
        """For each kind of pod, with its number."""
        counts, samples = Counter(map(self._key, pending)), {self._key(pod): pod for pod in pending}
        costs = []
        for key, pod in samples.items():
            among = nodes & self._placer.nodes_for_shape(pod)
            costs.append((self._context.needs.slot_costs(pod, counts[key], among), counts[key]))
            self._context.effort.spend(len(costs[-1][0]))
        return costs

    def _descend_in(self, domains: Sequence[tuple[float, Mask]]) -> None:
        for fewest, self._domain in domains:
            if not self._is_affordable(fewest):
                return
            # Depth first, on a stack of its own, since a gang may be larger than Python's. Each generator keeps its
            # pod on a node while it is suspended, so they must be closed from the top.
            stack = [self._ways_to_place(self._pending)]
            try:
                while stack and fewest <= self._most_moves:
                    line = next(stack[-1], None)
                    if line is None:
                        stack.pop()
                    elif line:
                        stack.append(self._ways_to_place(line))
                    else:
                        self._accept()
            finally:
                for ways in reversed(stack):
                    ways.close()
                self._evictees, self._targets = [], {}

    def _ways_to_place(self, line: _Line) -> Generator[_Line]:
        """Places the first in line in one way after another, and gives the line that is left each time."""
        pod, rest = line[0], line[1:]
        fewest = 0.0
        if pod.uid in self._pending_uids and rest and (self.best or not self._direct_only):
            members = [waiting for waiting in line if waiting.uid in self._pending_uids]
            fewest = _fewest(self._slot_costs(members, self._domain), self._domain)
        marked: list[tuple[Hashable, str]] = []
        try:
            for node, evictees in self._options_for(pod):
                if not self._is_affordable(max(fewest, len(evictees))):
                    return
                # Once a pod has been tried somewhere, the same with an equivalent pod there can give nothing new.
                place, uids = (self._key(pod), node), {evictee.pod.uid for evictee in evictees}
                if (tried := self._exhausted.get(place)) and self._is_evicting_any(tried, uids):
                    continue
                with self._cluster.what_if():
                    if (replacements := self._take(pod, node, evictees)) is None:
                        continue
                    self._evictees += evictees
                    self._targets[pod.uid] = node
                    yield self._joined(rest, replacements)
                    del self._evictees[len(self._evictees) - len(evictees) :], self._targets[pod.uid]
                self._exhausted[place].append(uids)
                marked.append(place)
        finally:
            for place in marked:
                self._exhausted[place].pop()

    def _options_for(self, pod: Pod) -> Iterator[Clearance]:
        """The fewest evictions first."""
        self._context.effort.spend()
        is_pending = pod.uid in self._pending_uids
        among = (self._domain if is_pending else self._target_nodes) & nodes_open_to([pod], self._cluster)
        evaluation = self._engine.evaluate(pod, self._context.now)
        is_greedy = self._direct_only and not is_pending
        free_nodes = self._best_first(evaluation, among)
        crowded = among & ~evaluation.feasible
        for _, rejection in () if is_greedy else evaluation.blockers():
            crowded &= ~(rejection.nodes & np.logical_not(rejection.preemption_helps))
        for row in free_nodes[:1] if is_greedy else free_nodes:
            yield Clearance(self._cluster.nodes.names[row], ())
        if not is_greedy and crowded.any() and self._is_affordable(1):
            yield from Clearances(self._context, pod, self._may_evict).cheapest_first(crowded, self._is_affordable)

    def _best_first(self, evaluation: Evaluation, among: Mask) -> list[int]:
        """The feasible rows: those that the pod prefers, then the fullest, so that no large gap is broken up."""
        rows = np.flatnonzero(evaluation.feasible & among)
        if len(rows) < 2:
            return list(rows.tolist())
        scores, zeros = evaluation.scores(), np.zeros(len(among))
        preference = sum((scores[name] for name in _PREFERENCES if name in scores), zeros)
        copies = [
            need.free(self._cluster) / amount for need, amount in self._context.needs.of(evaluation.cycle.pod).items()
        ]
        free = np.min(copies, axis=0) if copies else zeros
        return list(rows[np.lexsort((-sum(scores.values(), zeros)[rows], free[rows], -preference[rows]))].tolist())

    def _take(self, pod: Pod, node: str, evictees: Sequence[Evictee]) -> list[Pod] | None:
        """Evict them and place the pod. Returns the replacements, or None if this leads nowhere."""
        self._context.effort.spend()
        for evictee in evictees:
            self._cluster.remove_pod(evictee.pod.uid)
            renew_ephemeral_claims(self._cluster, evictee.pod)
        if not isinstance(self._placer.place(pod, choose=lambda _: node), Placed):
            return None
        replacements = sorted((evictee.pod.replacement() for evictee in evictees), key=largest_first)
        return None if self._direct_only and not self._all_fit(replacements) else replacements

    def _all_fit(self, replacements: Sequence[Pod]) -> bool:
        """Better known now than after the rest of a gang has been placed."""
        among = {"node(s) were left out by the policy": self._target_nodes}

        def choose(evaluation: Evaluation) -> str:
            return self._cluster.nodes.names[self._best_first(evaluation, evaluation.feasible)[0]]

        with self._cluster.what_if():
            for pod in replacements:
                self._context.effort.spend()
                decision = self._placer.place(pod, among, choose)
                if not isinstance(decision, Placed):
                    self.obstacle = self.obstacle or f"no node would take {pod.key}: {decision.message}"
                    if pod is replacements[0]:
                        self._stuck.add(pod.uid)
                    return False
        return True

    def _joined(self, line: _Line, replacements: Sequence[Pod]) -> _Line:
        """The pending pods stay ahead of all replacements."""
        if not replacements:
            return line
        pending = [pod for pod in line if pod.uid in self._pending_uids]
        others = [*line[len(pending) :], *replacements]
        return (*pending, *sorted(others, key=_place_in_line))

    def _accept(self) -> None:
        """The pods were placed one by one. A gang's rules, and those that later moves may have broken, come now."""
        evictees = list(self._evictees)
        # A pending pod was placed before the replacements, so it did not see them lessen the skew.
        for evictee in self._evictees if has_hard_spread(self._pending) else ():
            others = [other for other in evictees if other is not evictee]
            if is_independent(evictee.pod, self._cluster) and not self._refusal_of(others):
                evictees = others
        if why := self._refusal_of(evictees):
            self.obstacle = self.obstacle or why
        else:
            self.best, self._most_moves = Solution(evictees, dict(self._targets)), len(evictees) - 1

    def _refusal_of(self, evictees: Sequence[Evictee]) -> str:
        """Why it does not do to move just these, of the evictees so far, to their targets."""
        self._context.effort.spend(len(self._targets))
        if in_vain := next(filter(self._comes_back, evictees), None):
            return f"{in_vain.pod.key} would only come back to {in_vain.node}"
        evicted = [evictee.pod for evictee in evictees]
        with self._cluster.what_if():
            for uid in self._targets:
                self._cluster.remove_pod(uid)
            self._cluster.load(evictee.pod for evictee in self._evictees if evictee not in evictees)
            result = replay(self._engine, self._pending, evicted, self._targets, self._context.now, self._ask_extenders)
        return result.why if isinstance(result, Refused) else ""

    def _comes_back(self, evictee: Evictee) -> bool:
        """A pod may return to its node only to get other devices there, or because its gang restarts whole."""
        pod, node = evictee
        return self._targets[pod.uid] == node and not pod.resource_claims and is_independent(pod, self._cluster)

    def _is_affordable(self, moves: float) -> bool:
        if len(self._evictees) + moves <= self._most_moves:
            return True
        self._wanted_more_moves |= math.isfinite(moves)
        return False

    def _may_evict(self, evictees: Sequence[Evictee]) -> bool:
        if self._direct_only and any(evictee.pod.uid in self._stuck for evictee in evictees):
            return False
        objection = self._permissions.objection([*self._evictees, *evictees])
        self.obstacle = self.obstacle or objection
        return not objection

    def _is_evicting_any(self, sets: Sequence[set[str]], further: set[str]) -> bool:
        evicted = further.union(evictee.pod.uid for evictee in self._evictees)
        return any(uids <= evicted for uids in sets)

    @property
    def _target_nodes(self) -> Mask:
        return self._nodes & self._context.movable.target_nodes

    def _key(self, pod: Pod) -> Hashable:
        if pod.uid not in self._keys:
            is_pending = pod.uid in self._pending_uids
            self._keys[pod.uid] = self._engine.equivalence_key(pod), pod.gang_key, pod_set_of(pod), is_pending
        return self._keys[pod.uid]


def _place_in_line(pod: Pod) -> tuple[bool, tuple[int, ...]]:
    """The largest go first, and those that must follow another pod last."""
    return bool(pod.shape.affinity), largest_first(pod)


def _fewest(slot_costs: Sequence[tuple[Floats, int]], nodes: Mask) -> float:
    return max(cheapest_slots(costs[:, nodes], copies) for costs, copies in slot_costs)
