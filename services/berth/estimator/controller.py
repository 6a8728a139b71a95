"""The estimator's standing work: plan for refused pods, hold the plan's room, and perhaps order its nodes."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import Counter

import msgspec
from prometheus_client import Gauge

from berth.cluster.client import MERGE_PATCH, ApiClient, resource_path
from berth.cluster.discovery import Discovery
from berth.cluster.events import EventQueue
from berth.cluster.port import PodEvent
from berth.cluster.replies import RequestOutcome
from berth.engine.placement.outages import prevents_resizing
from berth.estimator.answer import Estimate
from berth.estimator.goals import Goals
from berth.estimator.pools import BOOT_SECONDS, Pool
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
from berth.questions.world import World
from berth.rpc.settings import Settings
from berth.store import slots
from berth.store.follower import LogFollower
from berth.store.replica import Replica
from berth.store.store import Actor
from berth.telemetry.trouble import Trouble

log = logging.getLogger(__name__)

PLANNED = Gauge("berth_planned_nodes", "Nodes that the current scale-up plan would add.", ["group"])

_LOOK_SECONDS = 1.0


class ScaleUpController:
    def __init__(
        self, settings: Settings, follower: LogFollower, actor: Actor, events: EventQueue, api: ApiClient | None
    ) -> None:
        """With `api`, MachineDeployments are resized."""
        self._settings, self._follower, self._actor, self._events, self._api = settings, follower, actor, events, api
        self._store = follower.store
        self._groups_set_aside = Trouble(stops_scheduling=False)
        self._told: dict[str, str] = {}  # by UID: the group that its event named
        self._short_since: dict[
            str, tuple[int, float]
        ] = {}  # by group: its members when it last grew or was ordered to

    async def run(self) -> None:
        planned_for: object = None
        began = time.monotonic()
        while True:
            await asyncio.sleep(_LOOK_SECONDS + time.monotonic() - began)  # it works at most half of the time
            await self._follower.loaded()
            began = time.monotonic()
            note, replica = await self._store.note(slots.NOTE), self._follower.replica
            refused = [replica.pods[uid] for uid, each in replica.refusals.items() if each.reason == "Unschedulable"]
            state = replica.epoch, replica.position, int(time.time() / 60)
            if state != planned_for and (refused or note):
                try:
                    planned_for = state if await self._round(replica, refused, note) else None
                except BadInput as error:
                    log.error("cannot plan: %s", error)
                    planned_for = state

    async def _round(self, replica: Replica, refused: list[Pod], note: bytes) -> bool:
        """Whether the plan was published. It is not if a node joined meanwhile."""
        objects = [each for each in replica.contents() if not (isinstance(each, Pod) and each.pending)]
        promised = {each.group.key: each.nodes for each in slots.decode_slots(note)}
        refused.sort(key=lambda pod: (pod.created, pod.key))
        estimate = await asyncio.to_thread(self._estimate, objects, refused, promised)
        if estimate.groups_set_aside:
            self._groups_set_aside.report("node_groups", "; ".join(estimate.groups_set_aside), seconds=120)
        else:
            self._groups_set_aside.clear()
        plan, pods = estimate.plan, {pod.uid: pod for pod in refused}
        held: dict[str, list[str]] = {}
        for uid, node in plan.assignments.items():
            held.setdefault(node, []).append(uid)
        by_age = sorted(plan.nodes, key=lambda name: not plan.nodes[name].ordered)
        published = [
            slots.Slots(x.group, [held.get(name, []) for name in by_age if plan.nodes[name].pool is x])
            for x in estimate.pools
        ]
        if not await self._store.swap_note(self._actor, slots.NOTE, note, slots.encode_slots(published)):
            return False
        # Room on nodes that are here already, but are still starting or are waiting for the others, can be held now.
        expires = time.time() + slots.HOLD_SECONDS
        present = [(pods[uid], node) for uid, node in plan.assignments.items() if node not in plan.nodes]
        reservations = [
            Reservation(name=x.uid, pod=x, node=node, purpose="scale-up", expires=expires) for x, node in present
        ]
        if reservations and (plan.nodes or any(pool.booting for pool in estimate.pools)):
            await self._store.write(self._actor, replica.epoch, map(slots.reserving, reservations))
        helped = {pods[uid].uid: plan.nodes[node].pool for uid, node in plan.assignments.items() if node in plan.nodes}
        for uid, pool in helped.items():
            if self._told.get(uid) != pool.name:
                self._events.add(
                    PodEvent(
                        pods[uid], "ScaleUpPlanned", "Scaling", f"A new node of group {pool.name} would run the pod"
                    )
                )
        self._told = {uid: pool.name for uid, pool in helped.items()}
        added = Counter(plan.added.values())
        for pool in estimate.pools:
            PLANNED.labels(pool.name).set(added[pool])
            if added[pool] and await self._order(pool, added[pool]):
                said = f"pod triggered scale-up: {pool.name} by {added[pool]} (max: {pool.group.max_size})"
                for uid in (uid for uid, each in helped.items() if each is pool):
                    self._events.add(PodEvent(pods[uid], "TriggeredScaleUp", "Scaling", said))
        return True

    def _estimate(self, objects: list[Object], pods: list[Pod], promised: dict[str, list[list[str]]]) -> Estimate:
        reader = Reader()
        reader.add_model(iter(objects), "the cluster")
        if self._settings.node_groups:
            reader.read_path(self._settings.node_groups)
        world = World(reader, self._settings.config)
        for group in list(world.cluster.objects(NodeGroup).values()):
            if self._is_stuck(group, sum(map(group.owns, world.cluster.nodes)), world.now):
                world.cluster.apply(
                    msgspec.structs.replace(group, failure="the nodes that were ordered have not joined")
                )
        return Estimate(world, Goals(limits=amounts(self._settings.limits), promised=promised), pods, None)

    def _is_stuck(self, group: NodeGroup, members: int, now: float) -> bool:
        if members >= group.target_size or self._short_since.get(group.key, (-1, 0.0))[0] != members:
            self._short_since[group.key] = members if members < group.target_size else -1, now
        return now - self._short_since[group.key][1] > BOOT_SECONDS

    async def _order(self, pool: Pool, count: int) -> bool:
        group = pool.group
        if self._api is None or group.selector is not None or self._follower.replica.paused(SCALING):
            return False
        if prevents_resizing(self._follower.replica.of(Outage).values()):
            return False
        return await resize(self._api, group, max(group.target_size, len(pool.members)) + count)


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
