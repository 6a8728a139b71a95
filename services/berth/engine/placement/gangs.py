"""Gangs: pods that are placed together or not at all.

A gang that has enough members is first tried on what is free. If it does not fit, its state says what happens:

    AWAITING_VICTIMS  It has nominations, and some victims are still leaving. The nominations are renewed.
    AWAITING_MOVES    The rebalancer has reserved nodes for it, and some pods that it moves are still on them.
    GATHERING         Nodes are reserved for it. It waits for their pods to end by themselves.
    DUE_TO_GATHER     It has waited long enough, and it is its turn. It reserves the nodes that it would fit if empty.
    RESTING           It holds nothing.

In the last three it first tries preemption, and goes to AWAITING_VICTIMS if that would make all of it fit.

Without gathering, a large gang would starve while small pods took each node as it freed up. But the pods that it waits
for may never end. So some pods may use its nodes meanwhile (`backfill`), and its reservations expire, after which all
gangs rest.

A gang takes nodes only when all of it fits, and only one gathers at a time, so gangs cannot deadlock.
"""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from functools import partial

from msgspec.structs import replace

from berth.engine.framework.victim_policy import VictimPolicy
from berth.engine.placement.gang_packing import GangTrial
from berth.engine.placement.gang_spec import GangSpec
from berth.engine.placement.gang_trials import GangTrials
from berth.engine.placement.nominations import nomination_for
from berth.engine.placement.placer import Placer
from berth.engine.placement.queue_victims import claimants_for_gang
from berth.engine.placement.quota_reclaim import TAKING_BACK
from berth.engine.placement.victim_gangs import lost_gangs
from berth.model.decision import ClusterEvent, Decision, Placed, Unschedulable, Waiting
from berth.model.pod import SYSTEM_CRITICAL, Pod
from berth.model.reservation import Purpose, Reservation

REST_SECONDS = 60.0
_ANY_TIME = ClusterEvent.ANYTHING | ClusterEvent.TIME


class GangState(Enum):
    RESTING = auto()
    DUE_TO_GATHER = auto()
    GATHERING = auto()
    AWAITING_VICTIMS = auto()
    AWAITING_MOVES = auto()


class GangPlacer:
    def __init__(self, placer: Placer, pending: Sequence[Pod]) -> None:
        self._placer, self._cluster, self._reservations = placer, placer.cluster, placer.reservations
        self._pending = pending
        self._spec = GangSpec.of(pending, placer.cluster)
        running = [resident.pod for resident in placer.cluster.gangs.get(self._spec.key, {}).values()]
        staying = [member for member in running if not placer.reservations.is_condemned(member)]
        succeeded = self._spec.succeeded(placer.cluster, [*running, *pending])
        self._quorum = self._spec.quorum.less([*staying, *succeeded])  # what the pending members must make up
        self._search = placer.search_for(pending[0])
        if (claimants := claimants_for_gang(pending, self._quorum.missing, placer.cluster)) is not None:
            self._placer = placer.with_options(claimants=claimants)

    def place(self) -> list[Decision]:
        """One decision for each pending member. Raises OutOfTime, and then nothing has changed."""
        reasons = (self._placer.blocking_reason(pod, self._placer.profiles.of(pod)) for pod in self._pending)
        blocked = {
            waiting.pod.uid: waiting for waiting in reasons if waiting and not self._placer.may_overcome(waiting)
        }
        members = [pod for pod in self._pending if pod.uid not in blocked]
        if not members or not self._spec.size or not self._quorum.less(members).is_met:
            self._release("preemption", "gang")
            incomplete = _for_each(self._incomplete(members), members) if members else []
            return [*blocked.values(), *incomplete]
        return [*blocked.values(), *self._place_complete(members)]

    def _over_quota(self, members: list[Pod]) -> Waiting | None:
        shares = self._cluster.shares
        why = shares.gang_objection(members, self._quorum.missing) if shares.queues else ""
        return Waiting(members[0], "OverQuota", why, ClusterEvent.DEPARTURES | ClusterEvent.OBJECTS) if why else None

    def _incomplete(self, ready: list[Pod]) -> Waiting:
        name, size, member, lacking = self._spec.name, self._spec.size, ready[0], self._quorum.less(ready)
        wake = ClusterEvent.OBJECTS | ClusterEvent.DEPARTURES  # a new member brings the others along
        if not size:
            why = f"gang {name} has no size: create its PodGroup, or set the annotation berth.dev/min-members"
            return Waiting(member, "WaitingForGang", why, wake)
        needs, present = f"gang {name} needs {size} members", size - lacking.total
        if lacking.total <= 0:
            role, missing = next((role, missing) for role, missing in lacking.roles if missing > 0)
            least = dict(self._spec.min_per_role)[role]
            needs, present = (
                f'gang {name} needs {least} member(s) of the task "{role}" (minTaskMember)',
                least - missing,
            )
        steady = f"{needs}, and has fewer that can be placed"
        return Waiting(member, "WaitingForGang", f"{needs}, and has {present} that can be placed", wake, steady)

    def _place_complete(self, members: list[Pod]) -> list[Decision]:
        placer, options = self._placer, self._placer.options
        if waiting := next(filter(None, map(placer.awaiting_a_victim_gang, members)), None):
            current = self._cluster.reservations
            return [replace(waiting, pod=member, reservation=current.get(member.uid)) for member in members]
        if over_quota := self._over_quota(members):
            return self._reclaim_quota(over_quota, members, "preemption", "gang")
        trials = GangTrials(self._spec, members, self._quorum, self._search)
        trial = trials.on_what_is_free(placer, keep=True)
        if trial.is_whole and trial.deallocates and not options.victims_leave:
            keys = {placed.pod.uid: placed.deallocated for placed in trial.placed}
            why = f"gang {self._spec.name} waits for a ResourceClaim to be deallocated."
            return [Unschedulable(member, why, deallocate=keys.get(member.uid, ())) for member in members]
        if trial.is_whole:
            return [*trial.placed, *map(self._surplus, trial.refused)]

        first = trial.refused[0]
        if isinstance(first, Waiting):  # a quota or a plugin, which no node would mend
            wake = first.wake | ClusterEvent.TIME if self._search.outdated else first.wake
            if first.reason == "OverQuota":
                return self._reclaim_quota(replace(first, wake=wake), members, "preemption")
            self._release("preemption")
            return _for_each(replace(first, wake=wake), members)
        why = f"{first.message.removesuffix('.')}. gang {self._spec.name}: {self._shortfall(trial)}."
        if trials.was_cut_short:
            why += " The search for another arrangement of its members was cut short."
        return self._make_way(members, trials, why)

    def _make_way(self, members: list[Pod], trials: GangTrials, why: str) -> list[Decision]:
        placer, options = self._placer, self._placer.options
        state = self._state()
        if state in (GangState.AWAITING_VICTIMS, GangState.AWAITING_MOVES):
            return [self._awaiting(member, state, why) for member in members]

        if decisions := self._preempt(members, trials, why):
            return decisions

        if state is GangState.DUE_TO_GATHER and not options.victims_leave:
            # Preemption finds the nodes that it would fit if their pods had ended. Nobody is deleted.
            may_end = VictimPolicy(SYSTEM_CRITICAL, self._spec.key, spares_daemons=True)
            trial = trials.displacing("gathering", placer.with_options(preempt=True, victims=may_end), keep=False)
            if trial.is_whole:
                return self._reserve(members, trial, f"{why} Nodes are being reserved for it.", gathering=True)

        self._release("preemption")
        if state is GangState.GATHERING:
            why += " Nodes are being reserved for it."
        return [Unschedulable(member, why, _ANY_TIME) for member in members]

    def _preempt(self, members: list[Pod], trials: GangTrials, why: str) -> list[Decision]:
        """No decisions, unless preemption makes the gang whole."""
        placer, options = self._placer, self._placer.options
        if not (options.preempt and self._spec.preempts):
            return []
        trial = trials.displacing("preemption", placer, keep=options.victims_leave)
        if not trial.is_whole and options.claimants and self._cluster.gangs:
            # The cheapest victims may have used up what their queue can spare, where a whole gang would have done.
            hosts = (member.node for gang in self._cluster.gangs.values() for member in gang.values())
            nodes = self._cluster.nodes.named(hosts) | placer.feasible_for_some(members)
            placer = placer.with_options(among={**options.among, "node(s) had no gang to take back from": nodes})
            trial = trials.displacing("preemption of gangs", placer, keep=options.victims_leave)
        if trial.is_whole and options.victims_leave:
            return [*trial.placed, *trial.refused]
        return self._reserve(members, trial, why, gathering=False) if trial.is_whole else []

    def _reclaim_quota(self, over_quota: Waiting, members: list[Pod], *or_release: Purpose) -> list[Decision]:
        """A gang that a guarantee covers takes back what other queues have borrowed of a parent's quota."""
        if self._placer.options.claimants and self._placer.options.preempt:
            why = over_quota.message + TAKING_BACK
            if self._awaits_victims():
                return [self._awaiting(member, GangState.AWAITING_VICTIMS, why) for member in members]
            if decisions := self._preempt(members, GangTrials(self._spec, members, self._quorum, self._search), why):
                return decisions
            over_quota = replace(over_quota, wake=_ANY_TIME)
        self._release(*or_release)
        return _for_each(over_quota, members)

    def _awaiting(self, member: Pod, state: GangState, why: str) -> Unschedulable:
        if state is GangState.AWAITING_MOVES:
            return Unschedulable(member, f"{why} Pods are being moved to make way.", _ANY_TIME)
        return Unschedulable(member, why, reservation=self._renew(member))

    def _shortfall(self, trial: GangTrial) -> str:
        said = f"only {len(trial.placed)} of the {self._quorum.missing} members that it needs fit"
        if keys := self._spec.required_keys:
            said += f" in one {' and one '.join(keys)}"
        lacking = self._quorum.less([placed.pod for placed in trial.placed])
        if roles := [f'{missing} of the task "{role}"' for role, missing in lacking.roles if missing > 0]:
            said += f", and it lacks {', '.join(roles)}"
        return said

    def _surplus(self, refusal: Unschedulable | Waiting) -> Decision:
        """The gang is whole without this member, which keeps a nomination only while its own victims are leaving."""
        own = self._cluster.reservations.get(refusal.pod.uid)
        if own is None or own.purpose not in ("preemption", "gang"):
            return refusal
        if isinstance(refusal, Unschedulable) and (renewed := self._reservations.renewed(own, self._placer.now)):
            self._reservations.add(renewed)
            return replace(refusal, wake=refusal.wake | ClusterEvent.DEPARTURES, reservation=renewed)
        self._reservations.lift([own])
        return refusal

    def _state(self) -> GangState:
        if self._awaits_victims():
            return GangState.AWAITING_VICTIMS
        if self._reservations.await_moves(self._pending):
            return GangState.AWAITING_MOVES
        if self._spec.key in self._reservations.gathering:
            return GangState.GATHERING
        if self._reservations.gathering or self._placer.now < self._rests_until():
            return GangState.RESTING
        return GangState.DUE_TO_GATHER

    def _awaits_victims(self) -> bool:
        """Not if so many of its nominations have been lost that it could not be whole."""
        nominations = [own for own in self._own_reservations() if own.purpose == "preemption"]
        usable = [own for own in nominations if self._placer.suits_shape(own.pod, own.node)]
        is_enough = self._quorum.less([own.pod for own in usable]).is_met
        return is_enough and any(self._reservations.renewed(own, self._placer.now) for own in usable)

    def _rests_until(self) -> float:
        """A minute after it came, and after the last gathering of any gang. The later its own was, the longer yet."""
        ends = {gang: end for gang, end in self._cluster.gathered_until.items() if end <= self._placer.now}
        until = max([min(pod.created for pod in self._pending), *ends.values()]) + REST_SECONDS
        if self._spec.key in ends:
            own_and_later = sum(end >= ends[self._spec.key] for end in ends.values())
            until += REST_SECONDS / own_and_later
        return until

    def _own_reservations(self) -> list[Reservation]:
        current = self._cluster.reservations
        return [current[pod.uid] for pod in self._pending if pod.uid in current]

    def _release(self, *purposes: Purpose) -> None:
        """Nobody is preempted, and no node kept empty, for a gang that will not be whole."""
        self._reservations.lift([own for own in self._own_reservations() if own.purpose in purposes])

    def _renew(self, member: Pod) -> Reservation | None:
        """A member whose own victims have gone keeps its node while the others wait for theirs."""
        own, now = self._cluster.reservations.get(member.uid), self._placer.now
        if own and own.purpose == "preemption":
            without_victims = Reservation.of("preemption", member, own.node, now, allocations=own.allocations)
            own = self._reservations.renewed(own, now) or without_victims
            self._reservations.add(own)
        return own

    def _reserve(self, members: list[Pod], trial: GangTrial, why: str, *, gathering: bool) -> list[Decision]:
        """Reserve the places that the trial found, and end the reservations that it used or took."""
        self._release("preemption")
        current, places = self._cluster.reservations, {placed.pod.uid: placed for placed in trial.placed}
        decisions: list[Decision] = []
        for placed in trial.placed:
            self._reservations.lift([current[name] for name in placed.ends if name in current])
        lost = lost_gangs((victim for placed in trial.placed for victim in placed.victims), self._cluster)
        nominate = partial(nomination_for, cluster=self._cluster, now=self._placer.now, lost=lost)
        for member in members:
            if placed_member := places.get(member.uid):
                reservation = self._gathering(placed_member) if gathering else nominate(placed_member)
                self._reservations.add(reservation)
                decisions.append(Unschedulable(member, why, _ANY_TIME, reservation, placed_member.ends))
            else:
                decisions.append(Unschedulable(member, why, _ANY_TIME))
        return decisions

    def _gathering(self, placed: Placed) -> Reservation:
        pod, node, now = placed.pod, placed.node, self._placer.now
        # Pods that came after the gang may come and go without a sign that the older ones ever will.
        came_at = min(member.created for member in self._pending)
        awaits = tuple(victim.uid for victim in placed.victims if victim.created <= came_at)
        reservation = Reservation.of("gang", pod, node, now, allocations=placed.allocations)
        expires = now + self._spec.gather_seconds if self._spec.gather_seconds else reservation.expires
        preempts = self._spec.preempts and pod.preempts and bool(self._placer.profiles.of(pod).post_filter)
        return replace(reservation, awaits=awaits, expires=expires, preempts=preempts)


def _for_each(waiting: Waiting, members: list[Pod]) -> list[Decision]:
    return [replace(waiting, pod=member) for member in members]
