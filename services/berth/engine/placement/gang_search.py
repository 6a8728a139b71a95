"""Looks for an arrangement of a gang whose members did not fit one after another.

Placing them in turn fails when an early member takes the one node that a later one depends on. No order avoids that: it
is bin packing. So this is a search, depth first, in which each step gives one member a node. What keeps it short:

- A node that leads nowhere for one member is closed to the rest of its variant, and so are the nodes just like it.
- A step is not taken if counting shows that too little would be left for the others.
- The node that costs the other variants fewest places is tried first.
- The most numerous variant comes last, where it needs no search. So a leader and a thousand workers take a few steps.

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
from berth.engine.placement.gang_members import Members, Variant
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
    waiting: dict[Variant, list[Pod]]
    ceilings: dict[Variant, Floats]  # the most that each node may yet get; 0 where it is closed
    free: Floats

    def awaits_first_of(self, variant: Variant) -> bool:
        """Whether it has an affinity and no member placed yet, so that the next one settles where the rest may go."""
        return bool(variant.sample.shape.affinity) and self.waiting[variant] is variant.members


class ArrangementSearch:
    def __init__(self, members: Members, capacity: Capacity, placer: Placer, effort: Effort) -> None:
        self._capacity, self._effort, self._cluster = capacity, effort, placer.cluster
        self._placer = placer.with_options(search=UNBOUNDED, score_records=False)
        last = max(reversed(members.variants), key=lambda variant: len(variant.members))
        self._variants = sorted(members.variants, key=lambda variant: variant is last)
        self._needs = {variant: capacity.needs[capacity.line_of[variant.sample.uid]] for variant in self._variants}
        self._displaces = placer.options.preempt or placer.options.take_reservations
        is_countable = capacity.is_exact and all(variant.needs_only_resources for variant in self._variants)
        self._has_like_nodes = is_countable and not self._displaces

    def find(self, quorum: Quorum, confinement: Confinement) -> Arrangement:
        """Empty if there is none, or the effort is spent. The cluster is left as it was."""
        if len(self._variants) * quorum.missing > 2 * self._effort.steps:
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
        for variant in self._variants:
            ceilings[variant] = self._capacity.ceilings[self._capacity.line_of[variant.sample.uid]]
            for allowed in self._confinement.among(variant.sample).values():
                ceilings[variant] = ceilings[variant] * allowed
        self._rows = rows = np.flatnonzero(np.any(list(ceilings.values()), axis=0))
        ceilings = {variant: ceiling[rows] for variant, ceiling in ceilings.items()}
        waiting = {variant: variant.members for variant in self._variants}
        state = _State((), quorum, waiting, ceilings, self._capacity.free[:, rows])
        # Counting knows nothing of devices or zones. So see how many of such a variant fit with nobody in their way.
        for variant in self._variants:
            if variant.packs_in_any_order and not (variant.needs_only_resources or variant.follows_others):
                with self._cluster.what_if():
                    state.waiting[variant] = variant.members[: len(self._filled(state, variant).arrangement)]
        return state

    def _crowd_each_other_out(self, state: _State) -> bool:
        """Whether counting shows that one of the two most numerous variants leaves too few places for the other."""
        spare = sum(map(len, state.waiting.values())) - state.missing.missing
        most_numerous = sorted(self._variants, key=lambda variant: len(state.waiting[variant]))[-2:]
        for variant, other in permutations(most_numerous, 2):
            size, other_size = (Size(self._needs[one], state.ceilings[one]) for one in (variant, other))
            lost = fewest_places_lost(state.free, size, max(len(state.waiting[variant]) - spare, 0), other_size)
            if self._slots(state, other).sum() - lost < len(state.waiting[other]) - spare:
                return True
        return False

    def _next_states(self, state: _State) -> Generator[_State, None, None]:
        for variant in self._variants:
            if not self._may_help(state, variant):
                continue
            rivals = [other for other in self._variants if other is not variant and self._may_help(state, other)]
            if not self._is_hopeful(state):
                return
            if not rivals and variant.packs_in_any_order and not state.awaits_first_of(variant):
                with self._cluster.what_if():
                    if (filled := self._filled(state, variant)).missing.is_met:
                        yield filled
                return
            member = state.waiting[variant][0]
            for column in self._columns_in_order(state, variant, rivals):
                if not state.ceilings[variant][column]:
                    continue
                with self._cluster.what_if():
                    node = self._cluster.nodes.names[self._rows[column]]
                    if is_placed := bool(self._place(member, node)):
                        yield self._with_member_on(state, variant, column, node)
                if self._effort.is_spent:
                    return
                if is_placed or not variant.follows_others:
                    closed = self._like(state, variant, column, is_alone=not rivals)
                    state = replace(state, ceilings=state.ceilings | {variant: state.ceilings[variant] * ~closed})
                    if not self._is_hopeful(state):
                        return

    def _may_help(self, state: _State, variant: Variant) -> bool:
        """A member that the quorum does not need may still be one that others must be near."""
        is_wanted = state.missing.is_helped_by(variant.sample) or any(other.follows_others for other in self._variants)
        return bool(state.waiting[variant] and is_wanted and self._slots(state, variant).any())

    def _slots(self, state: _State, variant: Variant) -> Floats:
        return slots(state.free, self._needs[variant], state.ceilings[variant])

    def _is_hopeful(self, state: _State) -> bool:
        """Whether the quorum is met if each variant gets all its places, and the resources suffice in all."""
        self._effort.steps -= 1
        places = {variant: self._slots(state, variant) for variant, waiting in state.waiting.items() if waiting}
        counts = {variant: min(len(state.waiting[variant]), int(column.sum())) for variant, column in places.items()}
        by_role = Counter[str]()
        for variant, count in counts.items():
            by_role[role_of(variant.sample)] += count
        if not state.missing.less_roles(by_role).is_met:
            return False
        needs = np.array([self._needs[variant] for variant in counts])
        smallest_first = needs.argsort(axis=0)
        up_to = np.minimum(np.array(list(counts.values()))[smallest_first].cumsum(axis=0), state.missing.missing)
        least = (np.diff(up_to, axis=0, prepend=0) * np.take_along_axis(needs, smallest_first, axis=0)).sum(axis=0)
        usable = np.any(list(places.values()), axis=0)
        return bool((np.maximum(state.free, 0) @ usable >= least).all())

    def _columns_in_order(self, state: _State, variant: Variant, rivals: list[Variant]) -> list[int]:
        """Of the nodes that may take one of the variant."""
        self._effort.steps -= 1 + len(rivals) // 2
        own = self._slots(state, variant)
        if not self._displaces:
            own = own * self._placer.feasible_for_some([variant.sample])[self._rows]
        after, harm = replace(state, free=state.free - self._needs[variant][:, None]), np.zeros(len(own))
        for rival in rivals:
            places = self._slots(state, rival)
            harm += (places - self._slots(after, rival)) * len(state.waiting[rival]) / max(places.sum(), 1) ** 2
        order = np.lexsort((own, harm))
        return list(order[own[order] > 0].tolist())

    def _like(self, state: _State, variant: Variant, column: int, *, is_alone: bool) -> Mask:
        """The node, and those that would lead to the same."""
        if self._has_like_nodes:
            features = np.vstack([state.free, *state.ceilings.values()])
        elif is_alone and variant.packs_in_any_order and state.awaits_first_of(variant):
            topologies = (self._cluster.nodes.topology(term.topology_key) for term in variant.sample.shape.affinity)
            features = np.vstack([topology.ids[self._rows] for topology in topologies])
        else:
            features = np.arange(len(self._rows))[None, :]
        return np.asarray((features == features[:, [column]]).all(axis=0))

    def _with_member_on(self, state: _State, variant: Variant, column: int, node: str) -> _State:
        member, *rest = state.waiting[variant]
        free, ceiling = state.free.copy(), state.ceilings[variant].copy()
        free[:, column] -= self._needs[variant]
        ceiling[column] -= 1
        arrangement, missing = (*state.arrangement, (member.uid, node)), state.missing.less([member])
        return _State(arrangement, missing, state.waiting | {variant: rest}, state.ceilings | {variant: ceiling}, free)

    def _filled(self, state: _State, variant: Variant) -> _State:
        """With as many of the variant as fit and help, where they score best. Only the outcome is kept up to date."""
        arrangement, missing = list(state.arrangement), state.missing
        for member in state.waiting[variant]:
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
