"""The live estimator. Whenever the cluster has changed and pods are refused, it goes through one round:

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
from typing import NamedTuple

import msgspec
from msgspec.structs import replace
from prometheus_client import Gauge

from berth.cluster.client import MERGE_PATCH, ApiClient, resource_path
from berth.cluster.discovery import Discovery
from berth.cluster.events import EventQueue
from berth.cluster.kubernetes import pod_path
from berth.cluster.port import PodEvent
from berth.cluster.replies import RequestOutcome
from berth.engine.placement.outages import prevents_resizing
from berth.estimator.answer import Estimate
from berth.estimator.extender_calls import ExtenderCalls
from berth.estimator.goals import Goals
from berth.estimator.pools import Pool
from berth.estimator.proof import REFUSED_BY_A_PLUGIN
from berth.extenders.payloads import pod_json
from berth.manifests.reader import Reader
from berth.model.controls import SCALING
from berth.model.errors import BadInput
from berth.model.groups import NodeGroup
from berth.model.kinds import MACHINE_DEPLOYMENTS
from berth.model.objects import Object
from berth.model.outage import Outage
from berth.model.pod import Pod
from berth.model.quantity import amounts
from berth.model.reservation import Reservation
from berth.model.starting_nodes import BOOT_SECONDS
from berth.questions.world import World
from berth.rpc.settings import Settings
from berth.store import slots
from berth.store.changes import Refused
from berth.store.engine_view import EngineView
from berth.store.planned_reservations import planned_reservations
from berth.store.store import Actor, Proposal
from berth.telemetry import tracing
from berth.telemetry.trouble import Trouble

log = logging.getLogger(__name__)

PLANNED = Gauge("berth_planned_nodes", "Nodes that the current scale-up plan would add.", ["group"])

_LOOK_SECONDS = 1.0
_EXTENDER_SECONDS = 3.0  # in each round, so that a slow extender holds up only the pods that it manages


class _Progress(NamedTuple):
    members: int
    at: float  # when the group came to have so many


class ScaleUpController:
    def __init__(
        self, settings: Settings, view: EngineView, actor: Actor, events: EventQueue, api: ApiClient | None
    ) -> None:
        """`api` is None unless berth serves a Kubernetes cluster."""
        self._settings, self._view, self._actor, self._events, self._api = settings, view, actor, events, api
        self._store = view.follower.store
        self._groups_set_aside = Trouble(stops_scheduling=False)
        self._announced: dict[str, str] = {}  # by UID: the group that its event named
        self._last_progress: dict[str, _Progress] = {}  # by group, while it has nodes on their way

    async def run(self) -> None:
        planned_for: object = None
        began = time.monotonic()
        while True:
            await asyncio.sleep(_LOOK_SECONDS + time.monotonic() - began)  # it works at most half of the time
            await self._view.follower.loaded()
            began, replica = time.monotonic(), self._view.replica
            state = replica.epoch, replica.position, int(time.time() / 60)
            if state != planned_for:
                try:
                    planned_for = state if await self.round() else None
                except BadInput as error:
                    log.error("cannot plan: %s", error)
                    planned_for = state

    async def round(self) -> bool:
        """False if the plan is out of date, because a node has joined meanwhile."""
        started, note, replica = time.time(), await self._store.note(slots.NOTE), self._view.replica
        refused = [replica.pods[uid] for uid, refusal in replica.refusals.items() if _needs_a_node(refusal)]
        if not (refused or note):
            return True
        refused.sort(key=lambda pod: (pod.created, pod.key))
        objects = [obj for obj in replica.contents() if not (isinstance(obj, Pod) and obj.pending)]
        promised = {waiting.group.key: waiting.nodes for waiting in slots.decode_slots(note)}
        estimate = await asyncio.to_thread(self._estimate, objects, refused, promised, asyncio.get_running_loop())
        if estimate.groups_set_aside:
            self._groups_set_aside.report("node_groups", "; ".join(estimate.groups_set_aside), seconds=120)
        else:
            self._groups_set_aside.clear()

        if not await self._store.swap_note(self._actor, slots.NOTE, note, slots.encode_slots(_slots_of(estimate))):
            return False
        await self._view.commit(self._actor, lambda: self._reservations(estimate))

        plan, pods_for = estimate.plan, dict[Pool, list[Pod]]()
        for pod in refused:
            if node := plan.nodes.get(plan.assignments.get(pod.uid, "")):
                pods_for.setdefault(node.pool, []).append(pod)
        self._announce(pods_for, started)
        added = Counter(plan.added.values())
        for pool in estimate.pools:
            PLANNED.labels(pool.name).set(added[pool])
            if added[pool]:
                await self._order(pool, added[pool], pods_for.get(pool, []))
        return True

    def _estimate(
        self,
        objects: list[Object],
        pods: list[Pod],
        promised: dict[str, list[list[str]]],
        main_loop: asyncio.AbstractEventLoop,
    ) -> Estimate:
        """It runs in a thread, on a copy of the cluster."""
        config, reader = self._settings.config, Reader()
        reader.add_model(iter(objects), "the cluster")
        if self._settings.node_groups:
            reader.read_path(self._settings.node_groups)
        world = World(reader, config)
        for group in list(world.cluster.objects(NodeGroup).values()):
            if self._is_stuck(group, sum(map(group.owns, world.cluster.nodes)), world.now):
                world.cluster.apply(replace(group, failure="the nodes that were ordered have not joined"))
        goals = Goals(limits=amounts(self._settings.limits), promised=promised)
        if not config.extenders:
            return Estimate(world, goals, pods, None)

        async def manifest_of(pod: Pod) -> object:
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._manifest_of(pod), main_loop))

        with ExtenderCalls(config.extenders, manifest_of, world.warnings, _EXTENDER_SECONDS) as extenders:
            return Estimate(world, goals, pods, extenders)

    async def _manifest_of(self, pod: Pod) -> object:
        """The whole pod, as the workers show it to an extender, so that both get the same answer."""
        reply = await self._api.send("GET", pod_path(pod), seconds=5) if self._api else None
        return msgspec.Raw(reply.body) if reply and reply.ok else pod_json(pod)

    def _is_stuck(self, group: NodeGroup, members: int, now: float) -> bool:
        if members >= group.target_size:
            self._last_progress.pop(group.key, None)
            return False
        last = self._last_progress.get(group.key)
        if last is None or last.members != members:
            last = self._last_progress[group.key] = _Progress(members, now)
        return now - last.at > BOOT_SECONDS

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

    async def _order(self, pool: Pool, count: int, pods: list[Pod]) -> None:
        group, replica = pool.group, self._view.replica
        is_machine_deployment = group.selector is None
        if not (self._api and self._settings.provider and is_machine_deployment):
            return
        if replica.paused(SCALING) or prevents_resizing(replica.of(Outage).values()):
            return
        started = time.time()
        ordered = await resize(self._api, group, max(group.target_size, len(pool.members)) + count)
        attributes: tracing.Attributes = {"berth.node_group": pool.name, "berth.nodes": count}
        tracing.record("order nodes", pods, started, attributes=attributes, error="" if ordered else "not resized")
        if ordered:
            message = f"pod triggered scale-up: {pool.name} by {count} (max: {group.max_size})"
            for pod in pods:
                self._events.add(PodEvent(pod, "TriggeredScaleUp", "Scaling", message))


def _needs_a_node(refusal: Refused) -> bool:
    """A pod whose extender is down does not. Asking that extender again would only delay the other pods' plan."""
    refused_by_a_plugin = refusal.reason in REFUSED_BY_A_PLUGIN and not refusal.message.startswith("extender ")
    return refusal.reason == "Unschedulable" or refused_by_a_plugin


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
    by_pool = {pool: slots.Slots(pool.group, [], pool.template) for pool in estimate.pools}
    for name in sorted(plan.nodes, key=lambda name: not plan.nodes[name].ordered):
        by_pool[plan.nodes[name].pool].nodes.append(uids_on[name])
    return list(by_pool.values())


async def resize(api: ApiClient, group: NodeGroup, size: int) -> bool:
    """Whether the group's MachineDeployment was given the size."""
    # The version makes a repeat harmless: the order is placed only on the size that the plan saw.
    patch = msgspec.json.encode({"metadata": {"resourceVersion": group.version}, "spec": {"replicas": size}})
    for api_version in await Discovery(api).serving(MACHINE_DEPLOYMENTS) or MACHINE_DEPLOYMENTS.known_versions:
        path = resource_path(api_version, MACHINE_DEPLOYMENTS.plural, group.namespace, group.name, "scale")
        reply = await api.send("PATCH", path, patch, content_type=MERGE_PATCH, seconds=10)
        if reply.ok:
            return True
        log.warning("cannot resize %s as %s: %s", group.key, api_version, reply.message)
        if reply.outcome is RequestOutcome.REFUSED and reply.status != 404:
            break  # as it would be in any version
    return False
