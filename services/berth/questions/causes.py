"""The causes of a pod's state that the filters do not show. Those of a pending pod follow from the `Forecast`."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property, partial

from berth.controllers.adapters.batch import KUEUE_QUEUE
from berth.model.controls import BINDS, PREEMPTION, SCALING, Controls
from berth.model.decision import Decision, Placed, Unschedulable, Waiting, without_preemption
from berth.model.pod import Pod
from berth.model.reservation import Reservation
from berth.questions.answers import Cause
from berth.questions.forecast import Forecast
from berth.questions.gang_causes import reserved_for_a_gang
from berth.questions.node_health import why_dead
from berth.questions.queue_causes import QueueCauses, how_it_preempts
from berth.questions.schedulers import KUBE_SCHEDULER, Schedulers
from berth.questions.world import World

UNSCHEDULABLE, SCHEDULABLE, RESOURCE_QUOTA = "Unschedulable", "Schedulable", "ResourceQuota"
_KUEUE_GATE = "kueue.x-k8s.io/admission"
_PATIENCE_SECONDS = 60  # a scheduler at work has tried a pod by then


def paused_actions(world: World) -> tuple[str, ...]:
    return tuple(action for controls in world.cluster.objects(Controls).values() for action in controls.paused)


class Causes:
    def __init__(self, world: World, *, served: bool, asked_about: Sequence[Pod] = ()) -> None:
        """`served`: the cluster is a running berth's. Extenders are called for the pods that are `asked_about`."""
        self._world, self.served = world, served
        self._schedulers, self._paused = Schedulers(world), paused_actions(world)
        self.forecast = Forecast(world, self._schedulers, asked_about)
        self._gang_causes: dict[Hashable, list[Cause]] = {}

    def of(self, pod: Pod) -> Iterator[Cause]:
        """The most decisive first. A pending pod has at least one, and a pod that runs well has none."""
        if pod.finished:
            yield _how_it_ended(pod)
        elif pod.terminating:
            effect = "it holds its capacity until it has gone" if pod.node_name else "no scheduler will place it"
            yield Cause("Terminating", f"it {'was preempted' if pod.preempted else 'is being deleted'}, and {effect}")
        if pod.node_name and not pod.finished:
            yield from self._on_its_node(pod)
        elif pod.uid in self.forecast.refused:
            yield Cause(RESOURCE_QUOTA, f"its controller could not make it: {self.forecast.refused[pod.uid]}")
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
        queued = self.forecast.in_queue.get(pod.uid)
        if queued is None or isinstance(queued, Placed) or pod.uid in self._world.cluster.reservations:
            return
        if isinstance(queued, Unschedulable) or queued.reason == "OverQuota":
            party = [pod, *(other for other in self.forecast.decided_with(pod) if other is not pod)]
            yield from self._queue_causes.limits(party, partial(self.forecast.decide_at, pod))
        yield from self._queue_causes.place_in_line(pod)

    def _blocking(self, pod: Pod, *, is_ours: bool) -> Iterator[Cause]:
        alone = self.forecast.alone(pod)
        if isinstance(alone, Waiting) and not self._reclaims_quota(pod, alone):
            yield _held_back(pod, alone)
            return
        queued = self.forecast.in_queue.get(pod.uid, alone)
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
        return may and isinstance(self.forecast.in_queue.get(pod.uid), Placed)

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
        if pool := self.forecast.on_coming_nodes.get(pod.uid):
            counts = [(pool.ordered, "ordered"), (len(pool.starting), "starting")]
            coming = ", ".join(f"{count} {state}" for count, state in counts if count)
            of_pool = f' in the pool "{pool.name}"' if pool.name else ""
            yield Cause("NodesOnTheirWay", f"it fits once the nodes on their way{of_pool} are ready ({coming})")
        if isinstance(alone, Placed):
            then = without_preemption(queued.message)
            ahead = self.forecast.first_placed.get(alone.node)
            such_as = f", such as {ahead.key}," if ahead else ""
            yield Cause("BehindInQueue", f"pods ahead of it in the queue{such_as} take what is free. Then: {then}")
        else:
            yield from self._reserved_for_a_gang(alone.pod)
            yield Cause(UNSCHEDULABLE, alone.message)
        if SCALING in self._paused and not pool:
            yield Cause("Paused", "scaling is paused, so no node is ordered for it; `berth resume scaling` ends that")

    def _reserved_for_a_gang(self, pod: Pod) -> list[Cause]:
        if not self._world.cluster.reservations:
            return []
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

    @cached_property
    def _queue_causes(self) -> QueueCauses:
        return QueueCauses(self._world, self.forecast.queue)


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
