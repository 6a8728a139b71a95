"""What becomes of a pod that fits nowhere. It takes the first of these that works:

1. Victims were chosen for it before and are still leaving, so it renews its nomination and waits.
2. It fits on a node that is reserved for a gang, and may use that meanwhile (`backfill`). It is placed there.
3. It fits without the reservations that it outranks, so it takes as few of those as it needs, and is placed.
4. A PostFilter plugin finds victims on some node. It gets a nomination there: a reservation that names them. Once that
   is committed the binder deletes them (`binder/preemptions.py`). Their leaving wakes the pod, and `Placer.place` tries
   the reserved node first. In a simulation they leave at once instead.

Otherwise it is unschedulable. Where queues have guarantees, `queue_victims` says whom it outranks, in 3 and in 4.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

from msgspec.structs import replace

from berth.engine.framework.evaluation import Evaluation, PreemptionTerms
from berth.engine.framework.plugin import PluginFailed
from berth.engine.framework.post_filter import PostFilter
from berth.engine.framework.timeslice import UNBOUNDED, Search
from berth.engine.framework.victim_policy import VictimPolicy
from berth.engine.placement.assuming import assume
from berth.engine.placement.backfill import ways_to_backfill
from berth.engine.placement.nominations import nomination_for
from berth.engine.placement.options import Options
from berth.engine.placement.queue_victims import entitlements_of, heeds_queues, reservations_open_to, victim_policies
from berth.engine.placement.quota_reclaim import may_reclaim_quota
from berth.engine.placement.reservations import MANY_RESERVATIONS, Reservations
from berth.engine.placement.victim_gangs import with_their_gangs
from berth.engine.state.budgets import budgets_of, unreadable_budgets
from berth.engine.state.queue_tree import Claimants
from berth.model.decision import ClusterEvent, Decision, Placed, Preemption, Unschedulable, Waiting
from berth.model.outage import Outage
from berth.model.reservation import Reservation

_BEST = "the best preemption"  # the name of the search's last step; each of the others has a node's
_BORROWERS = "among borrowers"  # the part of the search that comes first


class NoPreemption(NamedTuple):
    why: str  # empty if none was looked for


def find_preemption(
    evaluation: Evaluation, search: Search = UNBOUNDED, victims: VictimPolicy | None = None, claimants: Claimants = None
) -> Preemption | NoPreemption:
    """The first PostFilter plugin's answer. Nothing changes. Raises PluginFailed and OutOfTime."""
    cycle = evaluation.cycle
    *preferred, widest = [victims] if victims else victim_policies(cycle.pod, cycle.cluster, cycle.now, claimants)
    if not (victims or cycle.pod.preempts):
        return _ask_plugins(evaluation, widest, PreemptionTerms(None, search))
    for policy in preferred:
        found = _ask_plugins(evaluation, policy, PreemptionTerms(policy, search.part(_BORROWERS)))
        if isinstance(found, Preemption):
            return found
        evaluation, extender_results = evaluation.again(), evaluation.extender_results  # dry runs spoil its columns
        evaluation.extender_results = extender_results
    return _ask_plugins(evaluation, widest, PreemptionTerms(widest, search))


def _ask_plugins(evaluation: Evaluation, policy: VictimPolicy, terms: PreemptionTerms) -> Preemption | NoPreemption:
    evaluation.preemption, reasons = terms, []
    for plugin in evaluation.profile.post_filter if evaluation.cycle.nodes else ():
        try:
            answer = cast(PostFilter, plugin).post_filter(evaluation)
        except PluginFailed:
            raise
        except Exception as error:
            raise PluginFailed(plugin.name, error) from error
        if not isinstance(answer, Preemption):
            reasons.append(answer)
            continue
        lost = with_their_gangs(answer.victims, evaluation.cycle.cluster)
        if any(map(policy.spares, answer.victims)):
            reasons.append(f"{plugin.name} chose a member of the pod's own gang.")
        elif not all(map(policy.allows, lost[len(answer.victims) :])):
            reasons.append(f"{plugin.name} chose a member of a gang that can neither spare it nor be preempted whole.")
        elif not policy.affords(lost):
            reasons.append(f"{plugin.name} chose victims that their queue's guarantee covers.")
        else:
            return Preemption(answer.node, lost)
    return NoPreemption(" ".join(reasons))


class Preemptor:
    def __init__(
        self, evaluation: Evaluation, evaluate_again: Callable[[], Evaluation], options: Options, search: Search
    ) -> None:
        cycle = evaluation.cycle
        self._pod, self._cluster, self._now = cycle.pod, cycle.cluster, cycle.now
        self._evaluation, self._evaluate, self._options, self._search = evaluation, evaluate_again, options, search
        self._reservations = cycle.cluster.tracker(Reservations)
        self._message = evaluation.message()

    def make_way(self, own: Reservation | None) -> Decision:
        """`own` is the pod's reservation, which has been lifted. Raises PluginFailed and OutOfTime."""
        wake = self._wake()
        nomination = None if self._options.victims_leave else self._renewed_nomination(own)
        # On a node that has become unreachable, say, the victims may never finish leaving.
        if nomination and self._evaluation.resolvable()[self._cluster.nodes.rows[nomination.node]]:
            self._reservations.add(nomination)
            message = f"{self._message} preemption: not eligible due to a terminating pod on the nominated node."
            return Unschedulable(self._pod, message, wake | ClusterEvent.DEPARTURES, nomination)
        if own and self._awaits_moved_pods(own):
            message = f"{self._message} preemption: not eligible while pods are moved off {own.node} to make way."
            return Unschedulable(self._pod, message, wake | ClusterEvent.DEPARTURES)
        may_take = self._options.take_reservations and self._cluster.reserved and self._evaluation.resolvable().any()
        if may_take and (decision := self._backfill()):
            return decision
        outranked = reservations_open_to(self._pod, self._cluster, self._options.claimants) if may_take else []
        if on_one_node := self._enough_on_one_node(outranked):
            return self._place_or_nominate(Preemption(on_one_node[0].node, ()), on_one_node)
        found = self._find_without(outranked) if outranked else self._find(self._evaluation)
        if isinstance(found, Preemption) and found.victims and self._only_unfenced_pods_are_in_the_way(found.node):
            found = NoPreemption("not eligible, since only pods that cannot be fenced are in its way.")
        if isinstance(found, Preemption):
            return self._place_or_nominate(found, outranked)
        message = f"{self._message} preemption: {found.why}" if found.why else self._message
        if self._cluster.unfenced.keys() - {self._pod.uid}:
            message += " Capacity is held for pods that cannot be fenced: see the watcher's log."
        return Unschedulable(self._pod, message, wake)

    def _wake(self) -> ClusterEvent:
        wake = self._evaluation.wake()
        if self._pod.count_finished or self._search.outdated:
            wake |= ClusterEvent.TIME
        if self._cluster.objects(Outage):
            wake |= ClusterEvent.OBJECTS
        if self._pod.preempts and heeds_queues(self._pod, self._cluster) and self._evaluation.resolvable().any():
            wake |= self._wake_for_queues()
        return wake

    def _wake_for_queues(self) -> ClusterEvent:
        """A pod may become a possible victim by growing older, or because its queue gets more elsewhere."""
        cluster, pod = self._cluster, self._pod
        if not (cluster.has_pods_below(pod.priority) or entitlements_of(pod, cluster)):
            return ClusterEvent.DEPARTURES  # which may bring its queue below its guarantee
        return ClusterEvent.ANYTHING | (ClusterEvent.TIME if cluster.shares.tree.has_min_runtime else ClusterEvent(0))

    def _renewed_nomination(self, own: Reservation | None) -> Reservation | None:
        if own and own.purpose == "preemption":
            return self._reservations.renewed(own, self._now)
        # If Redis has been lost, the pod and its victims still show what was going on.
        pod, node = self._pod, self._pod.nominated_node
        if node not in self._cluster.nodes.rows:
            return None
        lower = (other for other in self._cluster.pods_on(node) if other.priority < pod.priority)
        victims = tuple(other for other in lower if other.terminating and other.preempted)
        return Reservation.of("preemption", pod, node, self._now, victims=victims) if victims else None

    def _awaits_moved_pods(self, own: Reservation) -> bool:
        """Or else a replacement would take the place of the pod that it was moved for, if it outranks that."""
        row = self._cluster.nodes.rows.get(own.node)
        return bool(self._reservations.still_leaving(own) and row is not None and self._evaluation.resolvable()[row])

    def _backfill(self) -> Decision | None:
        for gathered in ways_to_backfill(self._evaluation):
            with self._cluster.what_if() as trial:
                self._reservations.lift(gathered)
                evaluation = self._evaluate()
                if (node := evaluation.best()) is not None:
                    decision = assume(evaluation, node, record_scores=self._options.score_records)
                    self._cluster.load(gathered)
                    trial.keep()
                    return replace(decision, backfills=True) if isinstance(decision, Placed) else decision
            self._evaluation = self._evaluate()  # the old one's columns have changed meanwhile
        return None

    def _enough_on_one_node(self, outranked: list[Reservation]) -> list[Reservation]:
        """A short cut: those on the node of the least important, if the pod fits there without them."""
        if len(outranked) < MANY_RESERVATIONS:
            return []
        resolvable, rows = self._evaluation.resolvable(), self._cluster.nodes.rows
        nodes = (reservation.node for reservation in reversed(outranked))
        node = next((node for node in nodes if node in rows and resolvable[rows[node]]), "")
        on_node = [reservation for reservation in outranked if reservation.node == node]
        with self._cluster.what_if():
            self._reservations.lift(on_node)
            return on_node if on_node and self._evaluate().allows(node) else []

    def _find_without(self, reservations: list[Reservation]) -> Preemption | NoPreemption:
        with self._cluster.what_if():
            self._reservations.lift(reservations)
            evaluation = self._evaluate()
            node = evaluation.best()
            return Preemption(node, ()) if node else self._find(evaluation)

    def _find(self, evaluation: Evaluation) -> Preemption | NoPreemption:
        if not self._options.preempt:
            return NoPreemption("")
        if problem := unreadable_budgets(self._cluster):
            return NoPreemption(f"not possible while {problem}.")
        if self._quota_is_promised():
            return NoPreemption("not eligible, since its queue's quota is promised to pods that have preempted.")
        # A search that resumes may give a node from its notes, of a cluster that has changed since. That node then gets
        # a new dry run, and the best is chosen again. The notes on other nodes stay, or a long search might never end.
        search, redone = self._search, set[str]()
        while True:
            noted = search.recall(_BEST) is not None
            found, circumstances = search.step(_BEST, partial(self._best_and_circumstances, evaluation))
            if isinstance(found, NoPreemption) or not search.resumed or found.node in redone:
                return found
            is_stale = search.outdated and (not noted or circumstances != self._circumstances(found))
            if not is_stale and self._still_works(found):
                return found
            redone.add(found.node)
            search.forget(_BEST, found.node)
            search.part(_BORROWERS).forget(found.node)
            evaluation = self._evaluate()

    def _best_and_circumstances(self, evaluation: Evaluation) -> tuple[Preemption | NoPreemption, object]:
        found = find_preemption(evaluation, self._search, self._options.victims, self._options.claimants)
        return found, self._circumstances(found) if self._search.timeslice and isinstance(found, Preemption) else None

    def _circumstances(self, preemption: Preemption) -> object:
        """What else the choice of victims rested on: the node's pods, and how far the victims' budgets reach."""
        cluster, victims = self._cluster, preemption.victims
        allowed = [min(budget.allowed, len(victims)) for victim in victims for budget in budgets_of(victim, cluster)]
        return {resident.key for resident in cluster.residents_on(preemption.node)}, allowed

    def _still_works(self, preemption: Preemption) -> bool:
        residents = self._cluster.residents
        if not all(victim.uid in residents for victim in preemption.victims):
            return False
        on_node = [victim for victim in preemption.victims if residents[victim.uid].node == preemption.node]
        lost = with_their_gangs(on_node, self._cluster)
        if {victim.uid for victim in lost} != {victim.uid for victim in preemption.victims}:
            return False
        if not self._options.victims and heeds_queues(self._pod, self._cluster):
            *_, policy = victim_policies(self._pod, self._cluster, self._now, self._options.claimants)
            if not (all(map(policy.allows, lost)) and policy.affords(lost)):
                return False
        with self._cluster.what_if():
            for victim in lost:
                self._cluster.remove_pod(victim.uid)
            return self._evaluate().allows(preemption.node)

    def _quota_is_promised(self) -> bool:
        shares = self._cluster.shares
        if not shares.has_quota(self._pod) or may_reclaim_quota(self._pod, self._cluster):
            return False
        reservations = self._cluster.reservations.values()
        nominated = [reservation.pod for reservation in reservations if reservation.purpose == "preemption"]
        return bool(shares.objection(self._pod, beside=nominated))

    def _only_unfenced_pods_are_in_the_way(self, node: str) -> bool:
        """They most often hold their places for just a moment, which is no reason to delete a pod."""
        if not self._cluster.unfenced:
            return False
        with self._cluster.what_if():
            for resident in self._cluster.residents_on(node):
                if resident.reserved and resident.pod.unfenced:
                    self._cluster.move(resident, -1)
            return self._evaluate().allows(node)

    def _place_or_nominate(self, preemption: Preemption, outranked: list[Reservation]) -> Decision:
        """Place the pod as if its victims had gone. Unless they leave at once, only a nomination remains of that."""
        node, victims = preemption.node, preemption.victims
        at_once = self._options.victims_leave or not victims
        with self._cluster.what_if() as trial:
            for victim in victims:
                self._cluster.remove_pod(victim.uid)
            self._reservations.lift(outranked)
            taken = self._reservations.restore(outranked, lambda: self._evaluate().allows(node))
            ends = tuple(reservation.name for reservation in taken)
            placed: Placed | Waiting | None = None
            # It may still not fit if an extender chose the victims, since that is not asked again.
            if (evaluation := self._evaluate()).allows(node):
                placed = assume(evaluation, node, record_scores=at_once and self._options.score_records)
            if isinstance(placed, Waiting):
                return placed  # nobody is deleted for a pod that is not permitted
            if at_once and placed:
                trial.keep()
                return replace(placed, ends=ends, victims=victims)
            if at_once:
                return Unschedulable(self._pod, self._message)
        allocations = placed.allocations if placed else ()
        nomination = nomination_for(Placed(self._pod, node, allocations, victims=victims), self._cluster, self._now)
        self._reservations.lift(taken)
        self._reservations.add(nomination)
        found = f"found a potential placement for pod on node {node}, preempting {len(victims)} victims"
        return Unschedulable(self._pod, f"{self._message} preemption: {found}", ClusterEvent.ANYTHING, nomination, ends)
