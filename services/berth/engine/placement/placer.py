"""The one way to put a pod on a node. The scheduler, the estimator and the rebalancer all come through `place`.

Only `runs` takes a short cut, for the pods to which nothing but the filters and the scores applies.

1. Something may hold the pod back before any node is looked at: a gate, a quota, a kind that cannot be read.
   If it is a quota that other queues have borrowed, the pod goes on, to take that back (`quota_reclaim`).
2. What is reserved for the pod itself is lifted, so that it is not in its own way.
3. The filters run, and a node is chosen: the one that was reserved or hinted if it still does, or else the best.
4. Reserve and Permit run, and the pod is assumed there (`assuming`).
5. If no node is feasible, a claim that is stranded elsewhere is deallocated, or else the `Preemptor` takes over.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from berth.engine.arrays import Mask
from berth.engine.framework.equivalence import equivalence_key
from berth.engine.framework.evaluation import Evaluation
from berth.engine.framework.plugin import STRANDED_CLAIMS, Cycle, PluginFailed
from berth.engine.framework.profile import Profile, Profiles
from berth.engine.framework.timeslice import UNBOUNDED, Search
from berth.engine.framework.verdict import Verdict
from berth.engine.placement.assuming import assume
from berth.engine.placement.options import Among, Choose, Options
from berth.engine.placement.outages import awaited_kind
from berth.engine.placement.preemption import Preemptor
from berth.engine.placement.quota_reclaim import QuotaReclaim, may_reclaim_quota, quota_objection
from berth.engine.placement.reservations import Reservations
from berth.engine.state.budgets import unreadable_budgets
from berth.engine.state.cluster import Cluster
from berth.engine.state.pod_claims import claims_of
from berth.model.decision import WAITING_FOR_CLAIM, ClusterEvent, Decision, Placed, Unschedulable, Waiting
from berth.model.outage import Outage
from berth.model.pod import Pod
from berth.model.reservation import Reservation
from berth.model.resource_claims import DEVICES, ResourceClaim

NONE_CHOSEN = "none of the feasible nodes was chosen"


class Relocation(NamedTuple):
    placed: list[Placed]  # the replacements, in the order in which they were placed; none if one was refused
    refusal: Unschedulable | Waiting | None = None


class Placer:
    def __init__(self, cluster: Cluster, profiles: Profiles, now: float, options: Options) -> None:
        self.cluster, self.profiles, self.now, self.options = cluster, profiles, now, options
        self.reservations = cluster.tracker(Reservations)
        self._outages = cluster.objects(Outage)
        # By equivalence key, so that a thousand hopeless replicas cost one evaluation. They hold for one revision.
        self._refusals: dict[Hashable, Unschedulable | Waiting] = {}
        self._refused_at = -1

    def with_options(self, **changes: Any) -> Placer:
        return Placer(self.cluster, self.profiles, self.now, dataclasses.replace(self.options, **changes))

    def place(self, pod: Pod, among: Among | None = None, choose: Choose | None = None) -> Decision:
        """Assume the pod on a node, or say why not. Raises OutOfTime, and then nothing has changed."""
        profile = self.profiles.of(pod)
        waiting = self.blocking_reason(pod, profile)
        if waiting and not self.may_overcome(waiting):
            own = self.cluster.reservations.get(pod.uid)
            if own and own.purpose == "preemption" and waiting.reason == "OverQuota":
                self.reservations.lift([own])  # nobody is preempted, and no node kept empty, for it
            return waiting
        try:
            if not (self.cluster.reserved or waiting):
                return self._place(pod, profile, among, choose, None)
            with self.cluster.what_if() as trial:  # so that a plugin that fails cannot lose a reservation
                decision = self._place_with_own_reservation(pod, profile, among, choose, waiting)
                trial.keep()
            return decision
        except PluginFailed as failure:
            return Waiting(pod, "SchedulerError", str(failure), ClusterEvent.TIME)

    def relocate(self, pods: Sequence[Pod], among: Among | None = None, choose: Choose | None = None) -> Relocation:
        """Take the pods off their nodes and place their replacements: all of them, or else nothing changes."""
        placed: list[Placed] = []
        placer = self.with_options(use_own_reservation=False)
        with self.cluster.what_if() as trial:
            for pod in pods:
                self.cluster.remove_pod(pod.uid)
            waiting = [pod.replacement() for pod in pods]
            while waiting:  # one may have to follow another
                decisions = [placer.place(pod, among, choose) for pod in waiting]
                placed += [decision for decision in decisions if isinstance(decision, Placed)]
                refusals = [decision for decision in decisions if not isinstance(decision, Placed)]
                if len(refusals) == len(waiting):
                    return Relocation([], refusals[0])
                waiting = [refusal.pod for refusal in refusals]
            trial.keep()
        return Relocation(placed)

    def blocking_reason(self, pod: Pod, profile: Profile) -> Waiting | None:
        """What holds the pod back before any node is looked at."""
        try:
            if (pod.gates or not profile.gates_only_by_scheduling_gates) and (gate := profile.gate(pod)):
                return Waiting(pod, "SchedulingGated", gate, ClusterEvent(0))
        except PluginFailed as failure:
            return Waiting(pod, "SchedulerError", str(failure), ClusterEvent.TIME)
        if pod.unsupported:
            return Waiting(pod, "Unsupported", "; ".join(pod.unsupported), ClusterEvent(0))
        if self._outages and (why := awaited_kind(pod, self.cluster, profile)):
            return Waiting(pod, "WaitingForKind", why, ClusterEvent.OBJECTS)
        if pod.resource_claims and (waiting := self._waiting_for_claims(pod, profile)):
            return waiting
        if self.cluster.shares.queues and (objection := quota_objection(pod, self.cluster)):
            return Waiting(pod, "OverQuota", objection, ClusterEvent.DEPARTURES | ClusterEvent.OBJECTS)
        return None

    def may_overcome(self, waiting: Waiting) -> bool:
        """Whether the pod waits for a quota, and may preempt for it."""
        if waiting.reason != "OverQuota" or not self.options.preempt or self.options.victims:
            return False
        can_preempt = self.profiles.of(waiting.pod).post_filter and not unreadable_budgets(self.cluster)
        return bool(can_preempt) and may_reclaim_quota(waiting.pod, self.cluster, self.options.claimants)

    def _waiting_for_claims(self, pod: Pod, profile: Profile) -> Waiting | None:
        if not profile.allocates_devices:
            why = f"spec.resourceClaims: the profile {profile.name} has the plugin {DEVICES} disabled"
            return Waiting(pod, "Unsupported", why, ClusterEvent(0))
        problem = claims_of(pod, self.cluster).problem
        return Waiting(pod, WAITING_FOR_CLAIM, problem, ClusterEvent.OBJECTS) if problem else None

    def feasible_for_some(self, pods: Sequence[Pod]) -> Mask:
        """The nodes that the filters allow for any of the pods. All of them if a plugin fails."""
        feasible = ~self.cluster.nodes.all
        try:
            for pod in {equivalence_key(pod, self.profiles.of(pod), self.cluster): pod for pod in pods}.values():
                feasible = feasible | Evaluation(Cycle(pod, self.cluster, self.now), self.profiles.of(pod)).feasible
        except PluginFailed:
            return self.cluster.nodes.all
        return feasible

    def suits_shape(self, pod: Pod, node: str) -> bool:
        """Whether the node is there, and its labels, taints and cordon let the pod on it."""
        row = self.cluster.nodes.rows.get(node)
        return row is not None and bool(self.nodes_for_shape(pod)[row])

    def nodes_for_shape(self, pod: Pod) -> Mask:
        """Those whose labels, taints and cordon let the pod on. None of them if a plugin fails."""
        try:
            return Evaluation(Cycle(pod, self.cluster, self.now), self.profiles.of(pod)).view.passes
        except PluginFailed:
            return ~self.cluster.nodes.all

    def awaiting_a_victim_gang(self, pod: Pod) -> Unschedulable | None:
        """The pod keeps its nomination for as long as a gang that it preempts whole is half deleted."""
        own = self.cluster.reservations.get(pod.uid)
        if not (own and own.victim_nodes and self.options.preempt) or self.options.victims_leave:
            return None
        gang = self.reservations.half_preempted(own)
        why = f"preemption: waiting for the rest of the gang {gang} to be deleted."
        return Unschedulable(pod, why, ClusterEvent.ANYTHING | ClusterEvent.TIME, own) if gang else None

    def search_for(self, pod: Pod) -> Search:
        if self.options.search:
            return self.options.search.part(pod.uid)
        return self.options.timeslice.search(pod) if self.options.timeslice else UNBOUNDED

    def _place_with_own_reservation(
        self, pod: Pod, profile: Profile, among: Among | None, choose: Choose | None, over_quota: Waiting | None
    ) -> Decision:
        """Lifts what is held for the pod itself, places it, and then ends its reservation or puts it back."""
        if waiting := self.awaiting_a_victim_gang(pod):
            return waiting
        own = self.reservations.lift_own(pod) if self.options.use_own_reservation else None
        unfenced = self.cluster.unfenced.get(pod.uid, ())  # only one of its binds can land
        for resident in unfenced:
            self.cluster.move(resident, -1)
        if over_quota:
            decision = self._reclaim_quota(over_quota, profile, among, choose, own)
        else:
            decision = self._place(pod, profile, among, choose, own)
        for resident in unfenced:
            self.cluster.move(resident, 1)
        if own is None:
            return decision
        if isinstance(decision, Placed):
            return replace(decision, ends=(own.name, *decision.ends))
        # It has a new reservation in place of the old, or it had a nomination that the preemptor did not renew.
        if isinstance(decision, Unschedulable) and (decision.reservation or own.purpose == "preemption"):
            return replace(decision, ends=(own.name, *decision.ends))
        if not (over_quota and own.purpose == "preemption"):
            self.reservations.add(own)
        return decision

    def _reclaim_quota(
        self, waiting: Waiting, profile: Profile, among: Among | None, choose: Choose | None, own: Reservation | None
    ) -> Decision:
        pod, cluster = waiting.pod, self.cluster
        if refusal := self.known_refusal(pod, among, own):
            return replace(refusal, pod=pod)
        place = partial(self.with_options(victims_leave=True)._place, pod, profile, among, choose, own)
        decision = QuotaReclaim(waiting, cluster, self.now, self.options.claimants).make_way(
            own, place, victims_leave=self.options.victims_leave
        )
        if isinstance(decision, Waiting):
            self._remember(decision, among, own)
        return decision

    def known_refusal(
        self, pod: Pod, among: Among | None = None, own: Reservation | None = None
    ) -> Unschedulable | Waiting | None:
        """That of an equivalent pod, if nothing has changed since."""
        if self._refused_at != self.cluster.revision or not self._is_ordinary(pod, among, own):
            return None
        return self._refusals.get(equivalence_key(pod, self.profiles.of(pod), self.cluster))

    def _remember(self, refusal: Unschedulable | Waiting, among: Among | None, own: Reservation | None) -> None:
        pod = refusal.pod
        if not self._is_ordinary(pod, among, own):
            return
        if self._refused_at != self.cluster.revision:
            self._refusals, self._refused_at = {}, self.cluster.revision
        self._refusals[equivalence_key(pod, self.profiles.of(pod), self.cluster)] = refusal

    def _place(
        self, pod: Pod, profile: Profile, among: Among | None, choose: Choose | None, own: Reservation | None
    ) -> Decision:
        options = self.options
        wished = own.node if own else options.hints.get(pod.uid) or pod.nominated_node
        if refusal := self.known_refusal(pod, among, own):
            return Unschedulable(pod, refusal.message, refusal.wake)
        evaluation = self._evaluate(pod, profile, among)
        if wished and not choose and evaluation.allows(wished):
            # After a conflict a pod is hinted the node that it had, whose scores have been recorded. A gang's members
            # are also hinted their reserved nodes, so theirs are always recorded anew.
            is_recorded = wished == options.hints.get(pod.uid) and not pod.gang
            return assume(evaluation, wished, record_scores=options.score_records and not is_recorded)
        if options.only_hints:
            return Unschedulable(pod, f"{wished} does not take it")
        if choose and evaluation.feasible.any():
            if (node := choose(evaluation)) is None or not evaluation.allows(node):
                return Unschedulable(pod, NONE_CHOSEN)
            return assume(evaluation, node, record_scores=options.score_records)
        if (node := evaluation.best()) is not None:
            return assume(evaluation, node, record_scores=options.score_records)
        if stranded := evaluation.cycle.state.get(STRANDED_CLAIMS):
            if not options.victims_leave:
                message = f"{evaluation.message()} deallocating ResourceClaim {', '.join(stranded)}."
                return Unschedulable(pod, message, deallocate=stranded)
            return self._place_after_deallocating(stranded, partial(self._place, pod, profile, among, choose, own))
        evaluate_again = partial(self._evaluate, pod, profile, among)
        decision = Preemptor(evaluation, evaluate_again, options, self.search_for(pod)).make_way(own)
        if isinstance(decision, Unschedulable) and not decision.reservation:
            self._remember(decision, among, own)
        return decision

    def _place_after_deallocating(self, keys: tuple[str, ...], place: Callable[[], Decision]) -> Decision:
        """As in a simulation, where the write takes no time."""
        with self.cluster.what_if() as trial:
            for key in keys:
                claim = self.cluster.objects(ResourceClaim)[key]
                self.cluster.apply(replace(claim, allocation=None, reserved_for=(), device_statuses=()))
            decision = place()
            if isinstance(decision, Placed):
                trial.keep()
        if isinstance(decision, Placed):
            return replace(decision, deallocated=(*keys, *decision.deallocated))
        return decision

    def _is_ordinary(self, pod: Pod, among: Among | None, own: Reservation | None) -> bool:
        """Whether nothing bears on this pod alone, so that it is refused as equivalent pods are."""
        if pod.active_deadline and self.reservations.gathering:
            return False  # it may backfill
        return not (among or own or pod.nominated_node or pod.unfenced or pod.uid in self.options.extender_results)

    def _evaluate(self, pod: Pod, profile: Profile, among: Among | None) -> Evaluation:
        options = self.options
        evaluation = Evaluation(Cycle(pod, self.cluster, self.now), profile, options.extender_results.get(pod.uid))
        if options.among or among:
            for reason, nodes in (*options.among.items(), *(among or {}).items()):
                evaluation.restrict(reason, Verdict.allow(nodes, reason, preemption_helps=False))
        return evaluation
