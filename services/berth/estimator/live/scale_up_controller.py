"""The live scale-up. Whenever the cluster has changed and pods are refused, it goes through one round:

1. Plan a scale-up for the refused pods, on a copy of the cluster, asking the extenders.
2. Publish which pods each new node is for (`slots`). The watcher reserves the node for them as it joins.
3. Reserve what the plan uses of nodes that exist, so that it is still free when the others have joined.
4. Tell each pod, in an event and in its trace.
5. With a provider, order the nodes.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace
from prometheus_client import Gauge

from berth.cluster.events import EventQueue
from berth.cluster.port import PodEvent
from berth.cluster.replies import RequestOutcome
from berth.estimator.answer import Estimate
from berth.estimator.live.head_start import HeadStart
from berth.estimator.live.planner import Planner, Snapshot, refused_pods
from berth.estimator.live.resizer import GroupView, Resizer
from berth.estimator.pools import Pool
from berth.model.controls import BINDS, EVICTIONS
from berth.model.errors import BadInput
from berth.model.groups import NodeGroup
from berth.model.pod import Pod
from berth.model.reservation import Reservation
from berth.model.selectors import NOTHING
from berth.store import slots
from berth.store.engine_view import EngineView
from berth.store.planned_reservations import planned_reservations
from berth.store.store import Actor, Proposal
from berth.telemetry import tracing
from berth.telemetry.trouble import Trouble

log = logging.getLogger(__name__)

PLANNED = Gauge("berth_planned_nodes", "Nodes that the current scale-up plan would add.", ["group"])

_LOOK_SECONDS = 1.0


class ScaleUpController:
    def __init__(
        self,
        planner: Planner,
        view: EngineView,
        actor: Actor,
        events: EventQueue,
        resizer: Resizer | None = None,
        on_ordered: Callable[[Sequence[Pod]], None] | None = None,
        head_start: HeadStart | None = None,
    ) -> None:
        """`on_ordered` hears of the pods that nodes have been ordered for."""
        self._planner, self._view, self._actor, self._events = planner, view, actor, events
        self._resizer, self._on_ordered, self._head_start = resizer, on_ordered, head_start
        self._store = view.follower.store
        self._groups_set_aside = Trouble(stops_scheduling=False)
        self._announced: dict[str, str] = {}  # by UID: the group that its event named

    async def run(self) -> None:
        planned_for: object = None
        worked = 0.0
        while True:
            await asyncio.sleep(_LOOK_SECONDS + worked)  # it plans at most half of the time
            await self._view.follower.loaded()
            if self._resizer:
                await self._resizer.refresh()
            began, replica = time.monotonic(), self._view.replica
            groups = [view.planned for view in self._resizer.views.values()] if self._resizer else []
            state = replica.epoch, replica.position, int(time.time() / 60), groups
            if state != planned_for and (self._resizer is None or self._resizer.is_known):
                try:
                    planned_for = state if await self.round() else None
                except BadInput as error:
                    log.error("cannot plan: %s", error)
                    planned_for = state
            worked = time.monotonic() - began

    async def round(self) -> bool:
        """False if it is to be made again: a node has joined, a group was resized, or a pod waits for moves."""
        started, note = time.time(), await self._store.note(slots.NOTE)
        if not (note or refused_pods(self._view.replica)):
            return True
        snapshot = Snapshot.of(self._view.replica, self._resizer)
        promised = {coming.group.key: coming.nodes for coming in slots.decode_slots(note)}
        waiting = await self._left_to_the_rebalancer(snapshot, promised)
        snapshot = snapshot._replace(refused=[pod for pod in snapshot.refused if pod.uid not in waiting])
        estimate = await asyncio.to_thread(self._planner.scale_up, snapshot, promised)
        if estimate.groups_set_aside:
            self._groups_set_aside.report("node_groups", "; ".join(estimate.groups_set_aside), seconds=120)
        else:
            self._groups_set_aside.clear()

        if not await self._store.swap_note(self._actor, slots.NOTE, note, slots.encode_slots(_slots_of(estimate))):
            return False
        await self._view.commit(self._actor, lambda: self._reservations(estimate))

        plan, pods_for = estimate.plan, dict[Pool, list[Pod]]()
        for pod in snapshot.refused:
            if node := plan.nodes.get(plan.assignments.get(pod.uid, "")):
                pods_for.setdefault(node.pool, []).append(pod)
        self._announce(pods_for, started)
        added, is_current = Counter(plan.added.values()), not waiting
        for pool in estimate.pools:
            PLANNED.labels(pool.name).set(added[pool])
            if added[pool] and (view := snapshot.views.get(pool.group.key)):
                is_current &= await self._order(view, added[pool], pods_for.get(pool, []))
        return is_current

    async def _left_to_the_rebalancer(self, snapshot: Snapshot, promised: Mapping[str, list[list[str]]]) -> set[str]:
        if self._head_start is None or any(map(self._view.replica.paused, (BINDS, EVICTIONS))):
            return set()
        uids = {uid for nodes in promised.values() for pods in nodes for uid in pods}
        return await self._head_start.pods_that_wait(snapshot, uids)

    def _reservations(self, estimate: Estimate) -> Proposal:
        """Called again after each conflict, so it checks the plan against the cluster as it is now."""
        engine, replica, plan = self._view.engine, self._view.replica, estimate.plan
        cluster = engine.cluster
        ends = [void.name for void in estimate.void_reservations if cluster.reservations.get(void.name) == void]
        if not (plan.nodes or any(pool.booting for pool in estimate.pools)):
            return Proposal(ends=ends)  # nothing is to come, so the scheduler needs no help
        planned = [
            (replica.pods[uid], node)
            for uid, node in plan.assignments.items()
            if node not in plan.nodes and replica.waits(uid) and _may_reserve(cluster.reservations.get(uid), ends)
        ]
        with cluster.what_if():
            engine.reservations.lift([cluster.reservations[name] for name in ends])
            for pool in estimate.pools:
                for name in pool.booting:
                    if node := cluster.nodes.get(name):
                        pool.finish_starting(cluster, node)
            return Proposal(ends=ends, reservations=planned_reservations(engine, planned, time.time()))

    def _announce(self, pods_for: dict[Pool, list[Pod]], started: float) -> None:
        """An event and a span for each pod, unless the last plan had the same group for it."""
        for pool, pods in pods_for.items():
            news = [pod for pod in pods if self._announced.get(pod.uid) != pool.name]
            tracing.record("plan scale-up", news, started, attributes={"berth.node_group": pool.name})
            for pod in news:
                message = f"A new node of group {pool.name} would run the pod"
                self._events.add(PodEvent(pod, "ScaleUpPlanned", "Scaling", message))
        self._announced = {pod.uid: pool.name for pool, pods in pods_for.items() for pod in pods}

    async def _order(self, view: GroupView, count: int, pods: list[Pod]) -> bool:
        """False if it is to be tried again."""
        if not (self._resizer and self._resizer.may_resize):
            return True
        started, group = time.time(), view.provided
        result = await self._resizer.order(view, count)
        attributes: tracing.Attributes = {"berth.node_group": group.name, "berth.nodes": count}
        tracing.record("order nodes", pods, started, attributes=attributes, error="" if result.ok else "not resized")
        if result.outcome is RequestOutcome.DEFERRED:
            return False
        if result.ok:
            if self._on_ordered:
                self._on_ordered(pods)
            reason, message = "TriggeredScaleUp", f"pod triggered scale-up: {group.name} by {count}"
            message += f" (max: {group.max_size})"
        else:
            reason, message = "FailedScaleUp", f"Group {group.name} was not resized, and backs off: {result.why}"
        for pod in pods:
            self._events.add(PodEvent(pod, reason, "Scaling", message, warning=not result.ok))
        return True


def _may_reserve(current: Reservation | None, ends: list[str]) -> bool:
    """A reservation that the pod has got since the plan was made, for a preemption say, is not to be replaced."""
    return current is None or current.purpose == "gang" or current.name in ends


def _slots_of(estimate: Estimate) -> list[slots.Slots]:
    """For each group, the pods of each node to come. Those that were ordered earlier will join first."""
    plan = estimate.plan
    uids_on: dict[str, list[str]] = {name: [] for name in plan.nodes}
    for uid, node in plan.assignments.items():
        if node in uids_on:
            uids_on[node].append(uid)
    by_pool = {pool: slots.Slots(_known_on_arrival(pool.group), [], pool.template) for pool in estimate.pools}
    for name in sorted(plan.nodes, key=lambda name: not plan.nodes[name].ordered):
        by_pool[plan.nodes[name].pool].nodes.append(uids_on[name])
    return list(by_pool.values())


def _known_on_arrival(group: NodeGroup) -> NodeGroup:
    """A node has its labels when it joins, but may get its providerID only later."""
    return group if group.selector == NOTHING else replace(group, instances=None)
