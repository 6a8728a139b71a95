"""The causes of a pod's state that the filters do not show.

Whether a pod fits is only one of the reasons that it may wait for. So each pending pod is planned three times: alone,
with the whole queue, and, if that leaves it out, with the nodes that are on their way. Each plan is made once for all
pods, and only when a cause needs it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property, partial

from msgspec.structs import replace

from berth.controllers.adapters.batch import KUEUE_QUEUE
from berth.engine.placement.basic_groups import is_independent
from berth.engine.placement.options import Options
from berth.model.controls import BINDS, PREEMPTION, SCALING, Controls
from berth.model.decision import (
    ClusterEvent,
    Decision,
    ExtenderResults,
    Placed,
    Unschedulable,
    Waiting,
    without_preemption,
)
from berth.model.pod import GangKey, Pod
from berth.model.reservation import Reservation
from berth.questions.answers import Cause
from berth.questions.gang_causes import reserved_for_a_gang
from berth.questions.node_health import why_dead
from berth.questions.node_pools import Pool, find_pools, join_coming_nodes
from berth.questions.queue_causes import QueueCauses, how_it_preempts
from berth.questions.quota_refusals import refused_by_quotas
from berth.questions.schedulers import KUBE_SCHEDULER, Schedulers
from berth.questions.world import World

UNSCHEDULABLE, SCHEDULABLE, RESOURCE_QUOTA = "Unschedulable", "Schedulable", "ResourceQuota"
# Of pending pods and nodes. Beyond that a search for each pod's victims takes seconds, so equivalent pods share one.
MOST_PAIRS_PREEMPTING_IN_TURN = 2_000_000
_KUEUE_GATE = "kueue.x-k8s.io/admission"
_PATIENCE_SECONDS = 60  # a scheduler at work has tried a pod by then


def paused_actions(world: World) -> tuple[str, ...]:
    return tuple(action for controls in world.cluster.objects(Controls).values() for action in controls.paused)


class Causes:
    def __init__(self, world: World, *, served: bool, asked_about: Sequence[Pod] = ()) -> None:
        """`served`: the cluster is a running berth's. Extenders are called for the pods that are `asked_about`."""
        self._world, self.served = world, served
        self._schedulers, self._paused = Schedulers(world), paused_actions(world)
        self._refused = refused_by_quotas(
            world, (workload for workload in world.input.inventory.workloads if workload.active)
        )
        self._alone_by_key: dict[Hashable, dict[str, Decision]] = {}
        self._gang_causes: dict[Hashable, list[Cause]] = {}
        self._gangs: defaultdict[GangKey | None, list[Pod]] = defaultdict(list)
        for pod in world.pending:
            if not (pod.terminating or pod.uid in self._refused or is_independent(pod, world.cluster)):
                self._gangs[pod.gang_key].append(pod)
        self._in_a_gang = {pod.uid for members in self._gangs.values() for pod in members}
        with_gangs = {pod.uid: pod for pod in asked_about if pod.pending}
        for gang in {pod.gang_key for pod in asked_about if pod.uid in self._in_a_gang}:
            with_gangs |= {member.uid: member for member in self._gangs[gang]}
        self.extender_results: dict[str, ExtenderResults] = world.extender_results(list(with_gangs.values()))

    def decided_with(self, pod: Pod) -> list[Pod]:
        """The pending members of its gang, or else the pod alone."""
        return self._gangs[pod.gang_key] if pod.uid in self._in_a_gang else [pod]

    def of(self, pod: Pod) -> Iterator[Cause]:
        """The most decisive first. A pending pod has at least one, and a pod that runs well has none."""
        if pod.finished:
            yield _how_it_ended(pod)
        elif pod.terminating:
            effect = "it holds its capacity until it has gone" if pod.node_name else "no scheduler will place it"
            yield Cause("Terminating", f"it {'was preempted' if pod.preempted else 'is being deleted'}, and {effect}")
        if pod.node_name and not pod.finished:
            yield from self._on_its_node(pod)
        elif pod.uid in self._refused:
            yield Cause(RESOURCE_QUOTA, f"its controller could not make it: {self._refused[pod.uid]}")
        elif pod.pending and not pod.terminating:
            yield from self._while_pending(pod)

    def _on_its_node(self, pod: Pod) -> Iterator[Cause]:
        node = self._world.cluster.nodes.get(pod.node_name)
        if node is None:
            yield Cause("NodeNotFound", f'its nodeName is "{pod.node_name}", and there is no such node')
        elif state := why_dead(node):
            yield Cause("DeadNode", f"its node {node.name} is {state}")
        reasons = [reason for reason in dict.fromkeys((*pod.init_reasons, *pod.reasons)) if reason != "Completed"]
        if reasons and not (pod.ready or pod.terminating):
            yield Cause("NotRunning", f"it has been scheduled, and the kubelet reports {', '.join(reasons)}")

    def _while_pending(self, pod: Pod) -> Iterator[Cause]:
        name = pod.scheduler_name
        is_ours, exists = name in self._schedulers.ours, self._schedulers.exists(name)
        # In files a pod that names no scheduler is the usual way to ask what berth would do.
        is_anothers = exists and not is_ours and (self.served or name != KUBE_SCHEDULER)
        if not exists:
            yield Cause("UnknownScheduler", self._schedulers.why_unknown(name))
        if not is_anothers and BINDS in self._paused:
            yield Cause("Paused", "binds are paused; `berth resume binds` ends that")
        blocking = list(self._blocking(pod, is_ours=not is_anothers))
        yield from blocking
        if is_anothers:
            said = f", which last said: {pod.condition[1]}" if pod.condition and pod.condition[1] else ""
            yield Cause("OtherScheduler", f'berth leaves it to the scheduler "{name}"{said}')
        elif exists and not blocking and BINDS not in self._paused:
            yield self._fitting(pod)
        if exists and blocking and not is_anothers and self._world.cluster.shares.queues:
            yield from self._in_its_queue(pod)

    def _in_its_queue(self, pod: Pod) -> Iterator[Cause]:
        queued = self._in_queue.get(pod.uid)
        if queued is None or isinstance(queued, Placed) or pod.uid in self._world.cluster.reservations:
            return
        if isinstance(queued, Unschedulable) or queued.reason == "OverQuota":
            party = [pod, *(other for other in self.decided_with(pod) if other is not pod)]
            yield from self._queue_causes.limits(party, partial(self._decide_at, pod))
        yield from self._queue_causes.place_in_line(pod)

    def _blocking(self, pod: Pod, *, is_ours: bool) -> Iterator[Cause]:
        alone = self._alone(pod)
        if isinstance(alone, Waiting) and not self._reclaims_quota(pod, alone):
            yield _held_back(pod, alone)
            return
        queued = self._in_queue.get(pod.uid, alone)
        victims = queued.victims if isinstance(queued, Placed) else ()
        reservation = self._world.cluster.reservations.get(pod.uid)
        if is_ours and PREEMPTION in self._paused and (victims or (reservation and reservation.victims)):
            yield Cause("Paused", "it needs to preempt, and preemption is paused; `berth resume preemption` ends that")
        if reservation:
            yield self._reserved(reservation)
        elif isinstance(queued, Placed):
            yield from self._once_placed(queued, alone)
        else:
            yield from self._left_out(pod, queued, alone)

    def _reclaims_quota(self, pod: Pod, alone: Waiting) -> bool:
        may = self._world.engine.placer(self._world.now).may_overcome(alone)
        return may and isinstance(self._in_queue.get(pod.uid), Placed)

    def _reserved(self, reservation: Reservation) -> Cause:
        how = "and other pods are moved to make way" if reservation.by_moves else f"for a {reservation.purpose}"
        message = f"{reservation.node} is reserved for it, {how}"
        if leaving := [pod.key for pod in self._world.cluster.pods_on(reservation.node) if pod.terminating]:
            message += f"; {len(leaving)} pod(s) there are still terminating, such as {leaving[0]}"
        return Cause("Reserved", message)

    def _once_placed(self, placed: Placed, alone: Decision) -> Iterator[Cause]:
        node = self._world.cluster.nodes.get(placed.node)
        if node and (state := why_dead(node)):
            yield Cause("DeadNode", f"it would be bound to {node.name}, which is {state}")
        if placed.victims:
            yield Cause("NeedsPreemption", how_it_preempts(placed, self._world))
        elif not isinstance(alone, Placed):
            yield Cause("WaitingForPods", "it fits only after other pending pods have been placed")

    def _left_out(self, pod: Pod, queued: Unschedulable | Waiting, alone: Decision) -> Iterator[Cause]:
        if pool := self._on_coming_nodes.get(pod.uid):
            counts = [(pool.ordered, "ordered"), (len(pool.starting), "starting")]
            coming = ", ".join(f"{count} {state}" for count, state in counts if count)
            of_pool = f' in the pool "{pool.name}"' if pool.name else ""
            yield Cause("NodesOnTheirWay", f"it fits once the nodes on their way{of_pool} are ready ({coming})")
        if isinstance(alone, Placed):
            then = without_preemption(queued.message)
            ahead = self._first_placed.get(alone.node)
            such_as = f", such as {ahead.key}," if ahead else ""
            yield Cause("BehindInQueue", f"pods ahead of it in the queue{such_as} take what is free. Then: {then}")
        else:
            yield from self._reserved_for_a_gang(alone.pod)
            yield Cause(UNSCHEDULABLE, alone.message)
        if SCALING in self._paused and not pool:
            yield Cause("Paused", "scaling is paused, so no node is ordered for it; `berth resume scaling` ends that")

    def _reserved_for_a_gang(self, pod: Pod) -> list[Cause]:
        key = self._world.engine.equivalence_key(pod), pod.gang_key
        if key not in self._gang_causes:
            self._gang_causes[key] = list(reserved_for_a_gang(self._world, pod))
        return self._gang_causes[key]

    def _fitting(self, pod: Pod) -> Cause:
        if pod.condition and pod.condition[1]:
            return Cause(SCHEDULABLE, f"it fits now; its scheduler last said: {pod.condition[1]}")
        if pod.created and not pod.condition and self._world.now - pod.created > _PATIENCE_SECONDS:
            message = f'it fits, but no scheduler has tried it in over a minute; is "{pod.scheduler_name}" running?'
            return Cause("NotTried", message)
        return Cause(SCHEDULABLE, "it fits, and only waits for its turn")

    # ---- the three plans ----

    def _plan(self, pods: Sequence[Pod], *, preempt: bool, at: float = 0.0) -> dict[str, Decision]:
        """By UID. Nothing changes."""
        world = self._world
        options = Options(extender_results=self.extender_results, preempt=preempt, victims_leave=True)
        with world.cluster.what_if():
            return {decision.pod.uid: decision for decision in world.engine.plan(pods, at or world.now, options)}

    def _decide_at(self, pod: Pod, at: float) -> Decision:
        """Alone, with preemption. For a gang, with the victims of all its members."""
        decisions = self._plan(self.decided_with(pod), preempt=True, at=at)
        victims = tuple(victim for one in decisions.values() if isinstance(one, Placed) for victim in one.victims)
        return replace(own, victims=victims) if isinstance(own := decisions[pod.uid], Placed) else own

    def _alone(self, pod: Pod) -> Decision:
        """Without preemption."""
        engine = self._world.engine
        waiting = engine.placer(self._world.now).blocking_reason(pod, engine.profiles.of(pod))
        return waiting or self._shared_plan(pod, self._alone_by_key, preempt=False)

    def _shared_plan(self, pod: Pod, by_key: dict[Hashable, dict[str, Decision]], *, preempt: bool) -> Decision:
        """Equivalent pods share a decision, which is kept in `by_key`. So its `pod` may be another."""
        engine, cluster = self._world.engine, self._world.cluster
        key: Hashable = pod.uid
        if pod.uid in self._in_a_gang:
            key = pod.gang_key
        elif not (pod.uid in cluster.reservations or pod.uid in self.extender_results or pod.unfenced):
            key = engine.equivalence_key(pod), pod.priority, pod.preempts, pod.active_deadline
        if key not in by_key:
            by_key[key] = self._plan(self.decided_with(pod), preempt=preempt)
        decisions = by_key[key]
        return decisions.get(pod.uid) or next(iter(decisions.values()))

    @cached_property
    def _queue(self) -> list[Pod]:
        """The pods that some scheduler will try."""
        existing = (pod for pod in self._world.pending if not (pod.terminating or pod.uid in self._refused))
        return [pod for pod in existing if self._schedulers.exists(pod.scheduler_name)]

    @cached_property
    def _queue_causes(self) -> QueueCauses:
        return QueueCauses(self._world, self._queue)

    @cached_property
    def _in_queue(self) -> dict[str, Decision]:
        world, pods = self._world, self._queue
        if len(pods) * len(world.cluster.nodes) <= MOST_PAIRS_PREEMPTING_IN_TURN:
            return self._plan(pods, preempt=True)
        decisions = {pod.uid: replace(self._alone(pod), pod=pod) for pod in pods}
        hopeful = [pod for pod in pods if pod.gang or _may_be_placed_later(decisions[pod.uid])]
        with world.cluster.what_if():
            options = Options(extender_results=self.extender_results, preempt=False, victims_leave=True)
            decisions |= {decision.pod.uid: decision for decision in world.engine.plan(hopeful, world.now, options)}
            left_out = [decision.pod for decision in decisions.values() if isinstance(decision, Unschedulable)]
            if preempting := self._preempting_alone(left_out):
                world.warnings.append(
                    "the queue is long, so pods that need to preempt may be counting on the same victims"
                )
        return decisions | preempting

    def _preempting_alone(self, pods: list[Pod]) -> dict[str, Decision]:
        """By UID: those that would be placed if they were the only ones to preempt."""
        by_key: dict[Hashable, dict[str, Decision]] = {}
        decisions = {pod.uid: self._shared_plan(pod, by_key, preempt=True) for pod in pods}
        return {pod.uid: replace(decisions[pod.uid], pod=pod) for pod in pods if isinstance(decisions[pod.uid], Placed)}

    @cached_property
    def _first_placed(self) -> dict[str, Pod]:
        """By node."""
        placed = [decision for decision in self._in_queue.values() if isinstance(decision, Placed)]
        return {decision.node: decision.pod for decision in reversed(placed)}

    @cached_property
    def pools(self) -> list[Pool]:
        return find_pools(self._world)

    @cached_property
    def _on_coming_nodes(self) -> dict[str, Pool]:
        """By UID: the pods that are left out today and would not be then, each with the pool that makes it so."""
        growing = [pool for pool in self.pools if pool.starting or (pool.ordered and pool.template)]
        if not growing:
            return {}
        cluster, today = self._world.cluster, self._in_queue.values()
        left_out = [decision.pod for decision in today if not isinstance(decision, Placed)]
        with cluster.what_if():
            for placed in (decision for decision in today if isinstance(decision, Placed)):
                cluster.assume(placed.pod, placed.node, placed.allocations)
                for victim in placed.victims:
                    cluster.remove_pod(victim.uid)
            pool_of = join_coming_nodes(self._world, growing, most=len(left_out))
            later = [
                decision for decision in self._plan(left_out, preempt=False).values() if isinstance(decision, Placed)
            ]
        # A new node can also open an old one, to the rest of a gang or under a spread rule.
        helping = next((pool_of[placed.node] for placed in later if placed.node in pool_of), growing[0])
        return {placed.pod.uid: pool_of.get(placed.node, helping) for placed in later}


def _may_be_placed_later(alone: Decision) -> bool:
    return isinstance(alone, Placed) or bool(alone.wake & ClusterEvent.ARRIVALS)


def _held_back(pod: Pod, waiting: Waiting) -> Cause:
    if _KUEUE_GATE in pod.gates:
        queue = f' from the queue "{pod.labels[KUEUE_QUEUE]}"' if KUEUE_QUEUE in pod.labels else ""
        return Cause(waiting.reason, f"Kueue has not admitted it{queue}: {waiting.message}")
    return Cause(waiting.reason, waiting.message)


def _how_it_ended(pod: Pod) -> Cause:
    details = [reason for reason in dict.fromkeys((*pod.reasons, *pod.init_reasons)) if reason != "Completed"]
    details += [f"exit code {code}" for code in dict.fromkeys((*pod.exit_codes, *pod.init_exit_codes)) if code]
    details += ["preempted by the scheduler"] if pod.preempted else []
    how = f" ({', '.join(details)})" if details else ""
    return Cause(pod.phase, f"it has ended{how}; it takes no capacity, and will not be scheduled again")
