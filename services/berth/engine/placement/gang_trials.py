"""Trying a gang on the cluster. It takes five parts:

    gang_capacity   counts what each domain could take at most, which rules most of them out
    gang_domains    puts the others in order, the tightest first
    gang_packing    places the members in one domain, one after another
    gang_search     looks for another arrangement, if that failed and another might not
    gang_harm       compares the victims of whole trials

Victims leave at once, so that each member sees what the others have freed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from itertools import chain, islice
from operator import itemgetter

from msgspec.structs import replace

from berth.engine.framework.timeslice import Search
from berth.engine.framework.victim_policy import VictimPolicy
from berth.engine.placement.displaceable import NO_POD
from berth.engine.placement.gang_capacity import Capacity
from berth.engine.placement.gang_domains import Confinement, Domains, scopes_of
from berth.engine.placement.gang_harm import MEMBERS_COMPARED, largest_gang, total_harm, victims_of
from berth.engine.placement.gang_members import Members
from berth.engine.placement.gang_packing import Arrangement, GangTrial, Packing
from berth.engine.placement.gang_search import ArrangementSearch, Effort
from berth.engine.placement.gang_spec import GangSpec, Quorum
from berth.engine.placement.placer import Placer
from berth.engine.placement.queue_victims import reservations_open_to
from berth.model.pod import Pod
from berth.model.reservation import Reservation

_ANY_POD = VictimPolicy(2**63)
_FAILED = GangTrial([], [], is_whole=False)


class GangTrials:
    """Only a whole trial is ever kept, and outside a simulation only if it deallocates no claim. Raises OutOfTime."""

    def __init__(self, spec: GangSpec, members: Sequence[Pod], quorum: Quorum, search: Search) -> None:
        self.spec, self.pods, self.quorum, self.search = spec, members, quorum, search
        self.was_cut_short = False  # some arrangements were never tried

    def on_what_is_free(self, placer: Placer, *, keep: bool) -> GangTrial:
        """With as many members as fit. If it is not whole, it is the trial that came nearest."""
        return self._without_own_reservations(placer.with_options(preempt=False), self._on_what_is_free, keep=keep)

    def displacing(self, stage: str, placer: Placer, *, keep: bool) -> GangTrial:
        """With victims for the members that it needs. Nobody is a victim for a topology that is merely preferred."""
        return self._without_own_reservations(placer, partial(self._displacing, stage), keep=keep)

    def _on_what_is_free(self, placer: Placer) -> GangTrial:
        """Another pod's reservation is taken only if no domain would do without."""
        stage = _Stage("free", self, placer.with_options(take_reservations=False), placer, None)
        if (trial := stage.largest()).is_whole:
            return trial
        if self._may_use_what_is_reserved(placer):
            stage = _Stage("reserved", self, placer, placer, NO_POD)
            if (trial := stage.largest()).is_whole:
                return trial
        return stage.nearest()

    def _may_use_what_is_reserved(self, placer: Placer) -> bool:
        if any(pod.unfenced for pod in self.pods):
            return True
        if not (placer.options.take_reservations and placer.cluster.reserved):
            return False
        highest = max(self.pods, key=lambda pod: pod.priority)
        return bool(
            placer.reservations.gathering or reservations_open_to(highest, placer.cluster, placer.options.claimants)
        )

    def _displacing(self, name: str, placer: Placer) -> GangTrial:
        victims = placer.options.victims or VictimPolicy(max(pod.priority for pod in self.pods))
        if placer.cluster.shares.has_guarantees and not placer.options.victims:
            victims = _ANY_POD  # a queue takes back what it has lent, whatever the priority
        if not (placer.cluster.has_pods_below(victims.below) or placer.cluster.reserved):
            return _FAILED  # it would only repeat the trial on what is free
        displaced = VictimPolicy(victims.below, spares_daemons=victims.spares_daemons)

        def cheapest(name: str, placer: Placer) -> GangTrial:
            return _Stage(name, self, placer, placer.with_options(preempt=False), displaced).cheapest()

        cluster = placer.cluster
        if placer.options.victims or len(self.pods) > MEMBERS_COMPARED or cluster.gangs.keys() <= {self.spec.key}:
            return cheapest(name, placer)
        return self._on_a_lost_gangs_nodes_if_cheaper(name, placer, cheapest)

    def _on_a_lost_gangs_nodes_if_cheaper(
        self, name: str, placer: Placer, cheapest: Callable[[str, Placer], GangTrial]
    ) -> GangTrial:
        """A gang that is lost for a late member may leave room for the early ones too, which spares their victims."""
        cluster, anywhere = placer.cluster, partial(cheapest, name, placer)
        victims = self.search.step(("victims", name), partial(victims_of, anywhere, cluster))
        if victims is None:
            return _FAILED
        if len(lost := largest_gang(victims)) in (0, len(victims)):
            return anywhere()
        hosts = [cluster.residents[member.uid].node for member in lost if member.uid in cluster.residents]
        nodes = cluster.nodes.named(hosts) | placer.feasible_for_some(self.pods)
        narrowed = placer.with_options(among={**placer.options.among, "node(s) would cost more victims": nodes})
        there = partial(cheapest, f"{name} of one gang", narrowed)
        fewer = self.search.step(("fewer victims", name), partial(victims_of, there, cluster))
        is_cheaper = fewer is not None and total_harm(fewer, cluster) < total_harm(victims, cluster)
        return trial if is_cheaper and (trial := there()).is_whole else anywhere()

    def _without_own_reservations(self, placer: Placer, run: Callable[[Placer], GangTrial], *, keep: bool) -> GangTrial:
        """Or else members would stand in each other's way. Each is offered the node that was reserved for it."""
        with placer.cluster.what_if() as changes:
            own = self._lift_own(placer)
            hints = {uid: reservation.node for uid, reservation in own.items()} | dict(placer.options.hints)
            trial = run(placer.with_options(hints=hints, victims_leave=True, use_own_reservation=False))
            for refusal in trial.refused:
                if refusal.pod.uid in own:
                    placer.reservations.add(own[refusal.pod.uid])  # its node may be starting, or its victims leaving
            if trial.is_whole and keep and (placer.options.victims_leave or not trial.deallocates):
                changes.keep()
        placed = [
            replace(decision, ends=(*decision.ends, own[decision.pod.uid].name))
            if decision.pod.uid in own
            else decision
            for decision in trial.placed
        ]
        return trial._replace(placed=placed)

    def _lift_own(self, placer: Placer) -> dict[str, Reservation]:
        """By UID."""
        current, own = placer.cluster.reservations, {}
        for pod in self.pods if current else ():
            if (placer.options.use_own_reservation or pod.uid in current) and (
                held := placer.reservations.lift_own(pod)
            ):
                own[pod.uid] = held
        return own


class _Stage:
    """The trials in which the same pods may be displaced. A whole trial that it returns is left in the cluster."""

    def __init__(
        self, name: str, trials: GangTrials, placer: Placer, for_spare: Placer, displaced: VictimPolicy | None
    ) -> None:
        self._trials, self._placer, self._for_spare, self._displaced = trials, placer, for_spare, displaced
        self._quorum, self._search = trials.quorum, trials.search.part(name, len(trials.pods))
        self._members = members = Members(trials.pods, placer)
        with_preferences = not (placer.options.preempt or placer.options.only_hints)
        self._scopes = scopes_of(trials.spec, members, placer, with_preferences=with_preferences)
        self._effort = Effort(len(members.all))
        self._failures: list[GangTrial] = []  # for the real quorum, with no preference in the way

    @cached_property
    def _capacity(self) -> Capacity:
        return Capacity(self._members, self._placer, self._displaced)

    @cached_property
    def _domains(self) -> Domains:
        return Domains(self._scopes, self._members, self._capacity, self._placer.cluster.nodes)

    def largest(self) -> GangTrial:
        """All members if they fit. Or else the domain that takes most, since the first settle it for the rest."""
        everyone, quorum = len(self._members.all), self._quorum
        if not self._scopes and (self._members.pack_in_any_order or quorum.missing == everyone):
            return self._attempt(quorum, Confinement((), everyone))
        all_of_it = quorum._replace(total=everyone) if quorum.missing < everyone else quorum
        trial = self._first_whole(all_of_it, self._domains.tightest_first(all_of_it))
        if trial.is_whole or all_of_it is quorum:
            return trial
        self._effort = Effort(everyone)
        if not self._scopes:
            return self._attempt(quorum, Confinement((), everyone))
        best, most = None, -1
        for confinement in self._domains.roomiest_first(quorum):
            if confinement.at_most > most:
                takes = self._search.step(("takes", confinement.name), partial(self._members_taken, confinement))
                if takes > most:
                    best, most = confinement, takes
        return self._attempt(quorum, best) if best else _FAILED

    def cheapest(self) -> GangTrial:
        """Where most is free already, few are displaced. Of the first such domains, the least harmful is taken."""
        free = Capacity(self._members, self._placer, None) if self._scopes else None
        confinements = self._domains.roomiest_first(self._quorum, free)
        first = list(islice(confinements, MEMBERS_COMPARED // len(self._members.all)))
        if len(first) > 1 and not self._placer.options.victims:
            first = self._least_harmful_first(first)
        return self._first_whole(self._quorum, chain(first, confinements))

    def _least_harmful_first(self, confinements: list[Confinement]) -> list[Confinement]:
        """Without those in which it would not be whole."""
        cluster, priced = self._placer.cluster, []
        for confinement in confinements:
            attempt = partial(self._attempt, self._quorum, confinement)
            victims = self._search.step(("victims", confinement.name), partial(victims_of, attempt, cluster))
            if victims is not None:
                priced.append((total_harm(victims, cluster), confinement))
        self._effort = Effort(len(self._members.all))
        return [confinement for _, confinement in sorted(priced, key=itemgetter(0))]

    def nearest(self) -> GangTrial:
        """Says why the gang does not fit. If counting has ruled out every domain, that takes a trial in the best."""
        if self._failures:
            return max(self._failures, key=lambda failure: len(failure.placed))
        return self._in_turn(self._quorum, self._domains.roomiest(), self._search.part("nearest"))

    def _first_whole(self, quorum: Quorum, confinements: Iterable[Confinement]) -> GangTrial:
        for confinement in confinements:
            trial = self._attempt(quorum, confinement)
            if trial.is_whole:
                return trial
            if self._members.pack_in_any_order and trial.refused[0].reason == "OverQuota":
                break  # as it would be in any domain
        self._trials.was_cut_short |= self._domains.were_cut_short and not self._placer.options.preempt
        return _FAILED

    def _members_taken(self, confinement: Confinement) -> int:
        with self._placer.cluster.what_if():
            trial = self._attempt(self._quorum, confinement)
        return len(trial.placed) if trial.is_whole else -1

    def _attempt(self, quorum: Quorum, confinement: Confinement) -> GangTrial:
        """Raises OutOfTime."""
        search = self._search.part(confinement.name, quorum)
        if (trial := self._in_turn(quorum, confinement, search)).is_whole:
            return trial
        if not (self._members.pack_in_any_order or self._placer.options.only_hints):
            arrangement, is_cut_short = search.step("arrangement", partial(self._arrangement, quorum, confinement))
            self._trials.was_cut_short |= is_cut_short and quorum is self._quorum and not self._placer.options.preempt
            if arrangement and (arranged := self._packed(quorum, confinement, search, arrangement)).is_whole:
                return arranged
        if quorum is self._quorum and confinement.is_widest:
            self._failures.append(trial)
        return trial

    def _in_turn(self, quorum: Quorum, confinement: Confinement, search: Search) -> GangTrial:
        """A failure is noted, so that a later slice of time need not repeat it."""
        trial: GangTrial | None = search.recall("in turn")
        if trial is None:
            trial = self._packed(quorum, confinement, search)
            if not trial.is_whole:
                search.note("in turn", trial)
        return trial

    def _packed(
        self, quorum: Quorum, confinement: Confinement, search: Search, arranged: Arrangement = ()
    ) -> GangTrial:
        with self._placer.cluster.what_if() as changes:
            packing = Packing(self._members, quorum, confinement, search.part(bool(arranged)))
            if (trial := packing.run(self._placer, self._for_spare, arranged)).is_whole:
                changes.keep()
        return trial

    def _arrangement(self, quorum: Quorum, confinement: Confinement) -> tuple[Arrangement, bool]:
        found = ArrangementSearch(self._members, self._capacity, self._placer, self._effort).find(quorum, confinement)
        return found, not found and self._effort.is_spent
