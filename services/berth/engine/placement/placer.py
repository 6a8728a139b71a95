"""The scheduling cycle for one pod."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from berth.engine.framework.evaluation import Evaluation
from berth.engine.framework.plugin import Cycle, PluginFailed
from berth.engine.framework.profile import Profile, Profiles
from berth.engine.framework.timeslice import UNBOUNDED, Search, Timeslice
from berth.engine.framework.verdict import Verdict
from berth.engine.placement.outages import awaited_kind, unreadable_budgets
from berth.engine.placement.reservations import Reservations
from berth.engine.state.cluster import Cluster
from berth.engine.state.nodes import Nodes
from berth.model.decision import ClusterEvent, Decision, ExtenderResults, Placed, Preemption, Unschedulable, Waiting
from berth.model.outage import Outage
from berth.model.pod import Pod
from berth.model.reservation import Hold, Reservation

PREEMPTION_HOLD_SECONDS = 600.0  # renewed at each try, for as long as victims are leaving

Confinement = tuple[str, Verdict]  # who keeps the pod to some nodes, and to which


@dataclass(frozen=True, kw_only=True, eq=False)
class Options:
    extender_results: Mapping[str, ExtenderResults] = field(default_factory=dict)  # by UID
    hints: Mapping[str, str] = field(default_factory=dict)  # by UID: a node to take if it is feasible
    only_hints: bool = False  # or else no node at all
    closed: Sequence[str] = ()  # nodes that take no pod
    preempt: bool = True
    victims_leave: bool = False  # at once, as in a simulation; otherwise their room is reserved
    score_records: bool = False  # keep the record of each choice
    timeslice: Timeslice | None = None
    search: Search | None = None  # for a gang's members, which are parts of its search


class Placer:
    def __init__(self, cluster: Cluster, profiles: Profiles, now: float, options: Options) -> None:
        self.cluster, self.profiles, self.now, self.options = cluster, profiles, now, options
        self.reservations = Reservations(cluster)
        self._refusals: dict[Hashable, Unschedulable] = {}
        self._refused_at = -1
        self._outages = cluster.objects(Outage)

    def varied(self, options: Options) -> Placer:
        twin = copy.copy(self)
        twin.options, twin._refusals = options, {}
        return twin

    def search_for(self, pod: Pod) -> Search:
        if self.options.search:
            return self.options.search.part(pod.uid)
        return self.options.timeslice.search(pod) if self.options.timeslice else UNBOUNDED

    def evaluate(self, pod: Pod, profile: Profile, confinement: Confinement | None = None) -> Evaluation:
        evaluation = Evaluation(Cycle(pod, self.cluster, self.now), profile, self.options.extender_results.get(pod.uid))
        if confinement:
            evaluation.restrict(*confinement)
        if self.options.closed:
            evaluation.restrict("", self.cluster.nodes.remember(_closed, self.options))
        return evaluation

    def blocking_reason(self, pod: Pod, profile: Profile) -> Waiting | None:
        """What holds the pod back before any node is looked at."""
        try:
            if gate := profile.gate(pod):
                return Waiting(pod, "SchedulingGated", gate, ClusterEvent(0))
        except PluginFailed as failure:
            return Waiting(pod, "SchedulerError", str(failure), ClusterEvent.TIME)
        if pod.unsupported:
            return Waiting(pod, "Unsupported", "; ".join(pod.unsupported), ClusterEvent(0))
        if self._outages and (why := awaited_kind(pod, self.cluster, hard_default_spread=profile.spreads_by_default)):
            return Waiting(pod, "WaitingForKind", why, ClusterEvent.OBJECTS)
        if self.cluster.shares.queues and (objection := self.cluster.shares.objection(pod)):
            return Waiting(pod, "OverQuota", objection, ClusterEvent.DEPARTURES | ClusterEvent.OBJECTS)
        return None

    def place(self, pod: Pod, confinement: Confinement | None = None) -> Decision:
        """Raises OutOfTime, with the cluster as it was."""
        profile = self.profiles.of(pod)
        if waiting := self.blocking_reason(pod, profile):
            return waiting
        try:
            if self.cluster.reserved:
                with self.cluster.what_if() as trial:  # so that a plugin that fails cannot lose a reservation
                    decision = self._place_among_reservations(pod, profile, confinement)
                    trial.keep()
                return decision
            return self._place(pod, profile, confinement, None)
        except PluginFailed as failure:
            return Waiting(pod, "SchedulerError", str(failure), ClusterEvent.TIME)

    def _place(self, pod: Pod, profile: Profile, confinement: Confinement | None, own: Reservation | None) -> Decision:
        ordinary = not (confinement or own)
        if ordinary and self._refused_at == self.cluster.revision:
            refusal = self._refusals.get(self._likeness(pod, profile))
            if refusal:
                return Unschedulable(pod, refusal.message, refusal.wake)
        evaluation = self.evaluate(pod, profile, confinement)
        wished = own.node if own else self.options.hints.get(pod.uid) or pod.nominated_node
        if wished and evaluation.allows(wished):
            return self._assume(evaluation, wished)
        if self.options.only_hints:
            return Unschedulable(pod, f"{wished} does not take it")
        if (node := evaluation.best()) is not None:
            return self._assume(evaluation, node)
        decision = self._make_room(evaluation, confinement, own)
        if ordinary and isinstance(decision, Unschedulable) and not decision.reservation:
            self._remember(decision, profile)
        return decision

    def _likeness(self, pod: Pod, profile: Profile) -> Hashable:
        """Equal for pods that must be refused alike, so that a thousand hopeless replicas cost one evaluation."""
        if pod.claims or pod.nominated_node or pod.uid in self.options.extender_results or not profile.only_own_filters:
            return pod.uid
        rules = pod.shape, pod.demand, pod.disks, pod.owner, pod.count_finished, pod.priority, pod.preempts
        return profile, pod.namespace, rules, *pod.labels.items()

    def _remember(self, refusal: Unschedulable, profile: Profile) -> None:
        if self._refused_at != self.cluster.revision:
            self._refusals, self._refused_at = {}, self.cluster.revision
        self._refusals[self._likeness(refusal.pod, profile)] = refusal

    def _place_among_reservations(self, pod: Pod, profile: Profile, confinement: Confinement | None) -> Decision:
        own, in_doubt = self.reservations.lift_own(pod), self.cluster.unfenced.get(pod.uid, ())
        for resident in in_doubt:  # only one of its binds can land, so it is not in its own way
            self.cluster.move(resident, -1)
        decision = self._place(pod, profile, confinement, own)
        for resident in in_doubt:
            self.cluster.move(resident, 1)
        if own is None:
            return decision
        if isinstance(decision, Placed) or (isinstance(decision, Unschedulable) and decision.reservation):
            return replace(decision, ends=(own.name, *decision.ends))
        if own.purpose == "preemption" and isinstance(decision, Unschedulable):
            return replace(decision, ends=(own.name,))  # its victims have gone, and still it does not fit
        self.reservations.add(own)
        return decision

    def _assume(self, evaluation: Evaluation, node: str) -> Placed | Waiting:
        cycle, profile = evaluation.cycle, evaluation.profile
        holds: tuple[Hold, ...] = ()
        name = ""
        try:
            for reserver in evaluation.view.steps.reservers:
                name = reserver.name
                holds += tuple(reserver.reserve(cycle, node))
            for permit in profile.permit:
                name = permit.name
                if reason := permit.permit(cycle, node):
                    return Waiting(cycle.pod, "NotPermitted", f"{name}: {reason}", ClusterEvent.TIME)
        except Exception as error:
            raise PluginFailed(name, error) from error
        # A hinted node was scored when it was first chosen.
        scored = self.options.score_records and (node != self.options.hints.get(cycle.pod.uid) or cycle.pod.gang)
        score_record = evaluation.score_record(node) if scored else None
        self.cluster.assume(cycle.pod, node, holds)
        return Placed(cycle.pod, node, holds, (), (), score_record)

    def _make_room(self, evaluation: Evaluation, confinement: Confinement | None, own: Reservation | None) -> Decision:
        """For a pod that fits nowhere: take room that is only reserved, or else preempt."""
        pod, profile = evaluation.cycle.pod, evaluation.profile
        message, wake = evaluation.message(), evaluation.wake()
        if pod.count_finished:
            wake |= ClusterEvent.TIME
        if self._outages:
            wake |= ClusterEvent.OBJECTS
        if not self.options.victims_leave and (awaited := self._awaited(pod, own)):
            self.reservations.add(awaited)
            message += " preemption: not eligible due to a terminating pod on the nominated node."
            return Unschedulable(pod, message, wake | ClusterEvent.DEPARTURES, awaited)
        outranked, search = self.reservations.outranked_by(pod), self.search_for(pod)
        evaluate = partial(self.evaluate, pod, profile, confinement)
        if not outranked:
            room = self._preemption(evaluation, evaluate, search)
        else:
            with self.cluster.what_if():
                self.reservations.lift(outranked)
                node = (evaluation := evaluate()).best()
                room = Preemption(node, ()) if node else self._preemption(evaluation, evaluate, search)
        if (
            isinstance(room, Preemption)
            and room.victims
            and self._only_unfenced_pods_are_in_the_way(evaluate, room.node)
        ):
            room = "not eligible while the room that it needs is only held."
        if isinstance(room, Preemption):
            return self._take(pod, profile, room, outranked, message)
        message += f" preemption: {room}" if room else ""
        if self.cluster.unfenced.keys() - {pod.uid}:
            message += " Room is held for pods that cannot be fenced: see the watcher's log."
        return Unschedulable(pod, message, wake | ClusterEvent.TIME if search.outdated else wake)

    def _only_unfenced_pods_are_in_the_way(self, evaluate: Callable[[], Evaluation], node: str) -> bool:
        """Their room is most often held for just a moment, which is no reason to delete a pod."""
        if not self.cluster.unfenced:
            return False
        with self.cluster.what_if():
            for resident in self.cluster.residents_on(node):
                if resident.reserved and resident.pod.unfenced:
                    self.cluster.move(resident, -1)
            return evaluate().allows(node)

    def _awaited(self, pod: Pod, own: Reservation | None) -> Reservation | None:
        """The pod's reservation, renewed, if victims that were chosen for it have not gone yet."""
        if own and own.purpose == "preemption":
            node, residents = own.node, self.cluster.residents
            victims = [residents[each.uid].pod for each in own.victims if each.uid in residents]
        else:  # Redis may have been lost since
            node = pod.nominated_node
            lower = (each for each in self.cluster.pods_on(node) if each.priority < pod.priority)
            victims = [each for each in lower if each.terminating and each.preempted]
        return self.nomination(pod, node, tuple(victims)) if victims and node in self.cluster.nodes.rows else None

    def nomination(self, pod: Pod, node: str, victims: tuple[Pod, ...]) -> Reservation:
        expires = self.now + PREEMPTION_HOLD_SECONDS
        return Reservation(name=pod.uid, pod=pod, node=node, purpose="preemption", expires=expires, victims=victims)

    def _preemption(
        self, evaluation: Evaluation, evaluate: Callable[[], Evaluation], search: Search
    ) -> Preemption | str:
        """If room that an earlier try found is gone, the search looks at that node again, and keeps its other notes."""
        if not self.options.preempt:
            return ""
        if self._outages and (problem := unreadable_budgets(self.cluster)):
            return f"not possible while {problem}."
        looked_at_again: set[str] = set()
        while True:
            evaluation.search = search
            room = search.step("the best room", partial(preemption, evaluation))
            if not search.resumed or isinstance(room, str) or room.node in looked_at_again:
                return room
            if self._still_makes_room(room, evaluate):
                return room
            looked_at_again.add(room.node)
            search.forget("the best room", room.node)
            evaluation = evaluate()

    def _still_makes_room(self, room: Preemption, evaluate: Callable[[], Evaluation]) -> bool:
        with self.cluster.what_if():
            for victim in room.victims:
                resident = self.cluster.remove_pod(victim.uid)
                if resident is None or resident.node != room.node:
                    return False
            return evaluate().allows(room.node)

    def _take(self, pod: Pod, profile: Profile, room: Preemption, lower: list[Reservation], message: str) -> Decision:
        at_once = self.options.victims_leave or not room.victims
        with self.cluster.what_if() as trial:
            for victim in room.victims:
                self.cluster.remove_pod(victim.uid)
            self.reservations.lift(lower)
            taken = tuple(self.reservations.restore(lower, lambda: self.evaluate(pod, profile).allows(room.node)))
            if at_once:
                evaluation = self.evaluate(pod, profile)
                if not evaluation.allows(room.node):  # an extender or a PostFilter plugin chose too few victims
                    return Unschedulable(pod, message)
                decision = self._assume(evaluation, room.node)
                if isinstance(decision, Waiting):
                    return decision
                trial.keep()
                return replace(decision, ends=taken, victims=room.victims)
        self.reservations.lift([self.cluster.reservations[name] for name in taken])
        reservation = self.nomination(pod, room.node, room.victims)
        self.reservations.add(reservation)
        message += f" preemption: found a potential placement for pod on node {room.node},"
        return Unschedulable(
            pod, f"{message} preempting {len(room.victims)} victims", ClusterEvent.ANYTHING, reservation, taken
        )


def _closed(nodes: Nodes, options: Options) -> Verdict:
    return Verdict.reject(nodes.named(options.closed), "node(s) were set aside")


def preemption(evaluation: Evaluation) -> Preemption | str:
    """The first PostFilter plugin's room for a pod that fits nowhere, or why there is none."""
    reasons = []
    for plugin in evaluation.profile.post_filter if evaluation.cycle.nodes else ():
        try:
            answer = plugin.post_filter(evaluation)
        except PluginFailed:
            raise
        except Exception as error:
            raise PluginFailed(plugin.name, error) from error
        if isinstance(answer, Preemption) and any(map(evaluation.cycle.pod.shares_gang_with, answer.victims)):
            answer = f"{plugin.name} chose a member of the pod's own gang."
        if isinstance(answer, Preemption):
            return answer
        reasons.append(answer)
    return " ".join(reasons)
