"""Looks for an arrangement of a gang whose members did not fit one after another.

Placing them in turn fails when an early member takes the one node that a later one depends on. No order avoids that: it
is bin packing. So this is a search, depth first, in which each step gives one member a node. What keeps it short:

- A node that leads nowhere for one member is closed to the rest of its kind, and so are the nodes just like it.
- A step is not taken if counting shows that too little would be left for the others.
- The node that costs the other kinds fewest places is tried first.
- The most numerous kind comes last, where it needs no search. So a leader and a thousand workers take a few steps.

Given the steps it finds any arrangement, but they are limited, since one gang must not hold up the cluster.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from berth.engine.arrays import Floats, Mask
from berth.engine.framework.timeslice import UNBOUNDED
from berth.engine.placement.gang_capacity import Capacity, Size, fewest_places_lost, slots
from berth.engine.placement.gang_domains import Confinement
from berth.engine.placement.gang_members import Kind, Members
from berth.engine.placement.gang_packing import Arrangement, only
from berth.engine.placement.gang_spec import Quorum, role_of
from berth.engine.placement.placer import Placer
from berth.model.decision import Placed
from berth.model.pod import Pod

_STEPS, _STEPS_FOR_EACH_MEMBER = 1500, 2
_STEPS_OF_A_PREEMPTION = 4


class Effort:
    """The steps that are left, for all the domains of one trial."""

    def __init__(self, members: int) -> None:
        self.steps = _STEPS + _STEPS_FOR_EACH_MEMBER * members

    @property
    def is_spent(self) -> bool:
        return self.steps <= 0


@dataclass(frozen=True)
class _State:
    """Its arrays have a column for each node of the confinement."""

    arrangement: tuple[tuple[str, str], ...]
    missing: Quorum
    waiting: dict[Kind, list[Pod]]
    ceilings: dict[Kind, Floats]  # the most that each node may yet get; 0 where it is closed
    free: Floats


class ArrangementSearch:
    def __init__(self, members: Members, capacity: Capacity, placer: Placer, effort: Effort) -> None:
        self._capacity, self._effort, self._cluster = capacity, effort, placer.cluster
        self._placer = placer.with_options(search=UNBOUNDED, score_records=False)
        last = max(reversed(members.kinds), key=lambda kind: len(kind.members))
        self._kinds = sorted(members.kinds, key=lambda kind: kind is last)
        self._needs = {kind: capacity.needs[capacity.line_of[kind.sample.uid]] for kind in self._kinds}
        self._displaces = placer.options.preempt or placer.options.take_reservations
        is_countable = capacity.is_exact and all(kind.needs_only_resources for kind in self._kinds)
        self._has_like_nodes = is_countable and not self._displaces

    def find(self, quorum: Quorum, confinement: Confinement) -> Arrangement:
        """Empty if there is none, or the effort is spent. The cluster is left as it was."""
        if len(self._kinds) * quorum.missing > 2 * self._effort.steps:
            self._effort.steps = 0  # it would never reach the last member
            return ()
        self._confinement = confinement
        first = self._first_state(quorum)
        if self._crowd_each_other_out(first):
            return ()
        # A stack of its own, since a gang may be deeper than Python's. Each generator has a member on a node while it
        # is suspended, so they are closed from the top.
        stack = [self._next_states(first)]
        try:
            while stack and not self._effort.is_spent:
                if (state := next(stack[-1], None)) is None:
                    stack.pop()
                elif state.missing.is_met:
                    return state.arrangement
                else:
                    stack.append(self._next_states(state))
        finally:
            while stack:
                stack.pop().close()
        return ()

    def _first_state(self, quorum: Quorum) -> _State:
        ceilings = {}
        for kind in self._kinds:
            ceilings[kind] = self._capacity.ceilings[self._capacity.line_of[kind.sample.uid]]
            for allowed in self._confinement.among(kind.sample).values():
                ceilings[kind] = ceilings[kind] * allowed
        self._rows = rows = np.flatnonzero(np.any(list(ceilings.values()), axis=0))
        ceilings = {kind: ceiling[rows] for kind, ceiling in ceilings.items()}
        state = _State((), quorum, {kind: kind.members for kind in self._kinds}, ceilings, self._capacity.free[:, rows])
        # Counting knows nothing of devices or zones. So see how many of such a kind fit with nobody in their way.
        for kind in self._kinds:
            if kind.packs_in_any_order and not (kind.needs_only_resources or kind.follows_others):
                with self._cluster.what_if():
                    state.waiting[kind] = kind.members[: len(self._filled(state, kind).arrangement)]
        return state

    def _crowd_each_other_out(self, state: _State) -> bool:
        """Whether counting shows that one of the two most numerous kinds leaves too few places for the other."""
        spare = sum(map(len, state.waiting.values())) - state.missing.missing
        most_numerous = sorted(self._kinds, key=lambda kind: len(state.waiting[kind]))[-2:]
        for kind, other in permutations(most_numerous, 2):
            size, other_size = (Size(self._needs[one], state.ceilings[one]) for one in (kind, other))
            lost = fewest_places_lost(state.free, size, max(len(state.waiting[kind]) - spare, 0), other_size)
            if self._slots(state, other).sum() - lost < len(state.waiting[other]) - spare:
                return True
        return False

    def _next_states(self, state: _State) -> Generator[_State, None, None]:
        for kind in self._kinds:
            if not self._may_help(state, kind):
                continue
            rivals = [other for other in self._kinds if other is not kind and self._may_help(state, other)]
            if not self._is_hopeful(state):
                return
            awaits_its_first = bool(kind.sample.shape.affinity) and state.waiting[kind] is kind.members
            if not rivals and kind.packs_in_any_order and not awaits_its_first:
                with self._cluster.what_if():
                    if (filled := self._filled(state, kind)).missing.is_met:
                        yield filled
                return
            member = state.waiting[kind][0]
            for column in self._columns_in_order(state, kind, rivals):
                if not state.ceilings[kind][column]:
                    continue
                with self._cluster.what_if():
                    node = self._cluster.nodes.names[self._rows[column]]
                    if is_placed := bool(self._place(member, node)):
                        yield self._with_member_on(state, kind, column, node)
                if self._effort.is_spent:
                    return
                if is_placed or not kind.follows_others:
                    closed = self._like(state, kind, column, is_alone=not rivals)
                    state = replace(state, ceilings=state.ceilings | {kind: state.ceilings[kind] * ~closed})
                    if not self._is_hopeful(state):
                        return

    def _may_help(self, state: _State, kind: Kind) -> bool:
        """A member that the quorum does not need may still be one that others must be near."""
        is_wanted = state.missing.is_helped_by(kind.sample) or any(other.follows_others for other in self._kinds)
        return bool(state.waiting[kind] and is_wanted and self._slots(state, kind).any())

    def _slots(self, state: _State, kind: Kind) -> Floats:
        return slots(state.free, self._needs[kind], state.ceilings[kind])

    def _is_hopeful(self, state: _State) -> bool:
        """Whether the quorum is met if each kind gets all the places that it has, and the resources suffice in all."""
        self._effort.steps -= 1
        places = {kind: self._slots(state, kind) for kind, waiting in state.waiting.items() if waiting}
        counts = {kind: min(len(state.waiting[kind]), int(column.sum())) for kind, column in places.items()}
        by_role = Counter[str]()
        for kind, count in counts.items():
            by_role[role_of(kind.sample)] += count
        if not state.missing.less_roles(by_role).is_met:
            return False
        needs = np.array([self._needs[kind] for kind in counts])
        smallest_first = needs.argsort(axis=0)
        up_to = np.minimum(np.array(list(counts.values()))[smallest_first].cumsum(axis=0), state.missing.missing)
        least = (np.diff(up_to, axis=0, prepend=0) * np.take_along_axis(needs, smallest_first, axis=0)).sum(axis=0)
        usable = np.any(list(places.values()), axis=0)
        return bool((np.maximum(state.free, 0) @ usable >= least).all())

    def _columns_in_order(self, state: _State, kind: Kind, rivals: list[Kind]) -> list[int]:
        """Of the nodes that may take one of the kind."""
        self._effort.steps -= 1 + len(rivals) // 2
        own = self._slots(state, kind)
        if not self._displaces:
            own = own * self._placer.feasible_for_some([kind.sample])[self._rows]
        after, harm = replace(state, free=state.free - self._needs[kind][:, None]), np.zeros(len(own))
        for rival in rivals:
            places = self._slots(state, rival)
            harm += (places - self._slots(after, rival)) * len(state.waiting[rival]) / max(places.sum(), 1) ** 2
        order = np.lexsort((own, harm))
        return list(order[own[order] > 0].tolist())

    def _like(self, state: _State, kind: Kind, column: int, *, is_alone: bool) -> Mask:
        """The node, and those that would lead to the same."""
        if self._has_like_nodes:
            features = np.vstack([state.free, *state.ceilings.values()])
        elif (
            is_alone and kind.packs_in_any_order and state.waiting[kind] is kind.members and kind.sample.shape.affinity
        ):
            topologies = (self._cluster.nodes.topology(term.topology_key) for term in kind.sample.shape.affinity)
            features = np.vstack([topology.ids[self._rows] for topology in topologies])
        else:
            features = np.arange(len(self._rows))[None, :]
        return np.asarray((features == features[:, [column]]).all(axis=0))

    def _with_member_on(self, state: _State, kind: Kind, column: int, node: str) -> _State:
        member, *rest = state.waiting[kind]
        free, ceiling = state.free.copy(), state.ceilings[kind].copy()
        free[:, column] -= self._needs[kind]
        ceiling[column] -= 1
        arrangement, missing = (*state.arrangement, (member.uid, node)), state.missing.less([member])
        return _State(arrangement, missing, state.waiting | {kind: rest}, state.ceilings | {kind: ceiling}, free)

    def _filled(self, state: _State, kind: Kind) -> _State:
        """With as many of the kind as fit and help, wherever they score best. Only the outcome is kept up to date."""
        arrangement, missing = list(state.arrangement), state.missing
        for member in state.waiting[kind]:
            if not (missing.is_helped_by(member) and (node := self._place(member))):
                break
            arrangement.append((member.uid, node))
            missing = missing.less([member])
        return replace(state, arrangement=tuple(arrangement), missing=missing)

    def _place(self, member: Pod, node: str = "") -> str:
        """The node that took it, if one did."""
        self._effort.steps -= _STEPS_OF_A_PREEMPTION if self._placer.options.preempt else 1
        among = {**self._confinement.among(member), **(only(node, self._placer) if node else {})}
        decision = self._placer.place(member, among)
        return decision.node if isinstance(decision, Placed) else ""
