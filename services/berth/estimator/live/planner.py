"""Plans on a copy of the live cluster, in a thread, with the node groups as the provider has them."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from berth.cluster.client import ApiClient
from berth.cluster.kubernetes import pod_path
from berth.engine.state.cluster import Cluster
from berth.estimator.answer import Estimate
from berth.estimator.extender_calls import ExtenderCalls
from berth.estimator.goals import Goals
from berth.estimator.live.backoff import Orders
from berth.estimator.live.resizer import GroupView, Resizer
from berth.estimator.proof import REFUSED_BY_A_PLUGIN
from berth.extenders.payloads import pod_json
from berth.manifests.reader import Reader
from berth.model.errors import BadInput
from berth.model.groups import NodeGroup
from berth.model.node_pools import NodePool
from berth.model.objects import Object
from berth.model.pod import Pod
from berth.model.quantity import amounts
from berth.questions.moving import Mover
from berth.questions.world import World
from berth.rpc.settings import Settings
from berth.store.changes import Refused
from berth.store.replica import Replica

_EXTENDER_SECONDS = 3.0  # in each round, so that a slow extender holds up only the pods that it manages


class Snapshot(NamedTuple):
    objects: Sequence[Object]  # without the pending pods
    refused: list[Pod]  # those that need a node, the oldest first
    views: Mapping[str, GroupView]  # empty without a provider

    @classmethod
    def of(cls, replica: Replica, resizer: Resizer | None) -> Snapshot:
        objects = [obj for obj in replica.contents() if not (isinstance(obj, Pod) and obj.pending)]
        return cls(objects, refused_pods(replica), resizer.views if resizer else {})


def refused_pods(replica: Replica) -> list[Pod]:
    refused = (replica.pods[uid] for uid, refusal in replica.refusals.items() if _needs_a_node(refusal))
    return sorted(refused, key=lambda pod: (pod.created, pod.key))


def _needs_a_node(refusal: Refused) -> bool:
    """A pod whose extender is down does not. Asking that extender again would only delay the other pods' plan."""
    refused_by_a_plugin = refusal.reason in REFUSED_BY_A_PLUGIN and not refusal.message.startswith("extender ")
    return refusal.reason == "Unschedulable" or refused_by_a_plugin


class Planner:
    """Make it on the event loop. Its methods are for other threads."""

    def __init__(self, settings: Settings, api: ApiClient | None) -> None:
        self._settings, self._api, self._loop = settings, api, asyncio.get_running_loop()
        self._others_orders: dict[str, Orders] = {}  # of the groups that berth only gives advice on

    def world(self, snapshot: Snapshot) -> World:
        reader = Reader()
        reader.add_model(iter(snapshot.objects), "the cluster")
        if self._settings.node_groups:
            reader.read_path(self._settings.node_groups)
        world = World(reader, self._settings.config)
        cluster, declared = world.cluster, dict(world.cluster.objects(NodeGroup))
        for key, view in snapshot.views.items():
            cluster.apply(_described(view.planned, declared.pop(key, None)))
        for group in declared.values():
            if self._settings.provider == "externalgrpc":  # no plan may rest on what cannot be ordered
                cluster.delete(NodeGroup, group.key)
            elif self._is_stuck(group, cluster, world.now):
                cluster.apply(replace(group, failure="the nodes that were ordered have not joined"))
        for name in list(cluster.objects(NodePool)) if self._settings.provider else ():
            cluster.delete(NodePool, name)
        return world

    def _is_stuck(self, group: NodeGroup, cluster: Cluster, now: float) -> bool:
        orders = self._others_orders.setdefault(group.key, Orders(self._settings.provision_seconds))
        orders.observe(sum(map(group.owns, cluster.nodes)), group.target_size, now)
        return bool(orders.overdue and not orders.coming)

    def scale_up(self, snapshot: Snapshot, promised: Mapping[str, Sequence[Sequence[str]]]) -> Estimate:
        world, goals = self.world(snapshot), Goals(limits=amounts(self._settings.limits), promised=promised)
        with self.extenders(world) as extenders:
            return Estimate(world, goals, snapshot.refused, extenders)

    def helped_by_moves(self, snapshot: Snapshot, uids: Collection[str]) -> set[str]:
        """Those of these refused pods for which the rebalancer's policy would make room."""
        assert self._settings.policy
        reader = Reader()
        reader.add_model(iter([*snapshot.objects, *snapshot.refused]), "the cluster")
        try:
            reader.read_path(self._settings.policy)
            mover = Mover(World(reader, self._settings.config), served=True)
            if not mover.is_enabled:
                return set()
        except BadInput:  # which the rebalancer reports
            return set()
        helped = mover.moves_for([pod for pod in snapshot.refused if pod.uid in uids])
        return {placed.pod.uid for group in helped for placed in group.placed}

    @contextlib.contextmanager
    def extenders(self, world: World, seconds: float = _EXTENDER_SECONDS) -> Iterator[ExtenderCalls | None]:
        async def manifest_of(pod: Pod) -> object:
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._manifest_of(pod), self._loop))

        if not world.config.extenders:
            yield None
            return
        with ExtenderCalls(world.config.extenders, manifest_of, world.warnings, seconds) as calls:
            yield calls

    async def _manifest_of(self, pod: Pod) -> object:
        """The whole pod, as the workers show it to an extender, so that both get the same answer."""
        reply = await self._api.send("GET", pod_path(pod), seconds=5) if self._api else None
        return msgspec.Raw(reply.body) if reply and reply.ok else pod_json(pod)


def _described(provided: NodeGroup, declared: NodeGroup | None) -> NodeGroup:
    """The provider has the sizes and the members. A NodeGroup of the same name may say the rest."""
    if declared is None:
        return provided
    return replace(
        provided,
        selector=declared.selector,
        price=provided.price if declared.price is None else declared.price,
        priority=declared.priority,
        template=declared.template or provided.template,
        slices=declared.slices,
    )
