"""Carries plans out: reserve the new home, then evict."""

from __future__ import annotations

import asyncio
import logging
import time

from prometheus_client import Counter, Gauge

from berth.answers.question import Question
from berth.answers.what_if import replacement
from berth.answers.world import World
from berth.cluster.events import EventQueue
from berth.cluster.port import ClusterPort, Event
from berth.cluster.replies import Outcome
from berth.manifests.reader import Reader
from berth.model.controls import EVICTIONS
from berth.model.errors import BadInput
from berth.model.objects import Object
from berth.model.reservation import Reservation
from berth.rebalancer.answer import plan_for
from berth.rebalancer.planning import Move
from berth.rpc.settings import Settings
from berth.store.engine_view import EngineView
from berth.store.store import Actor, Proposal

log = logging.getLogger(__name__)

PLANNED = Gauge("berth_planned_evictions", "Evictions in the latest plan.")
EVICTED = Counter("berth_evictions", "Evictions that were asked for.", ["strategy", "outcome"])

HOLD_SECONDS = 300.0


class Evicting:
    def __init__(
        self, settings: Settings, view: EngineView, actor: Actor, cluster: ClusterPort, events: EventQueue
    ) -> None:
        self._settings, self._view, self._actor, self._cluster, self._events = settings, view, actor, cluster, events
        self._leaving: dict[str, float] = {}  # by UID: until when to wait for it

    async def run(self) -> None:
        while True:
            await asyncio.sleep(self._settings.plan_seconds)
            await self._view.follower.loaded()
            if self._is_settling():
                continue
            try:
                groups = await asyncio.to_thread(self._plan, list(self._view.replica.contents()))
            except BadInput as error:
                log.error("cannot plan: %s", error)
                continue
            PLANNED.set(sum(map(len, groups)))
            for group in groups if self._settings.evict else ():
                if not self._view.replica.paused(EVICTIONS):
                    await self._carry_out(group)

    def _is_settling(self) -> bool:
        """Pods that are between homes count twice or not at all, so a new plan would overshoot."""
        replica = self._view.replica
        self._leaving = {
            uid: until for uid, until in self._leaving.items() if uid in replica.pods and until > time.time()
        }
        return bool(self._leaving) or any(each.purpose == "rebalance" for each in replica.of(Reservation).values())

    def _plan(self, objects: list[Object]) -> list[list[Move]]:
        settings, reader = self._settings, Reader()
        reader.add_model(iter(objects), "the cluster")
        if settings.policy:
            reader.read_path(settings.policy)
        elif "TelemetryPolicy" not in reader.found:
            return []
        question = Question(served=True, other_schedulers=settings.other_schedulers, call_extenders=True)
        return plan_for(World(reader, settings.config, question)).moves

    async def _carry_out(self, group: list[Move]) -> None:
        held: list[Reservation] | None = None

        def reserve() -> Proposal:
            nonlocal held
            held = self._reservations(group)
            return Proposal(reservations=held or ())

        await self._view.commit(self._actor, reserve)
        if held is None:
            return  # the cluster has moved on since the plan
        # So that a budget cannot stop a gang half way.
        agreed = len(group) == 1 or all([(await self._cluster.evict(x.pod, dry_run=True)).ok for x in group])
        unused = [_name(move) for move in group if not (agreed and await self._evict(move))]
        if unused:
            await self._view.commit(self._actor, lambda: Proposal(ends=unused))

    def _reservations(self, group: list[Move]) -> list[Reservation] | None:
        """None unless the pods are still where they were, and their new homes still take them."""
        engine, pods, held = self._view.engine, self._view.replica.pods, []
        if not all((pod := pods.get(x.pod.uid)) and pod.node_name == x.source and not pod.terminating for x in group):
            return None
        with engine.cluster.what_if():
            for move in group:
                engine.cluster.remove_pod(move.pod.uid)
            for move in (move for move in group if move.target):
                if not engine.judge(new := replacement(move.pod), time.time()).allows(move.target):
                    return None
                engine.cluster.assume(new, move.target)
                if new.owner and new.scheduler_name in engine.profiles.by_name:
                    expires = time.time() + HOLD_SECONDS
                    held.append(
                        Reservation(name=_name(move), pod=new, node=move.target, purpose="rebalance", expires=expires)
                    )
        return held

    async def _evict(self, move: Move) -> bool:
        """False if the pod certainly stays."""
        reply, about = (
            await self._cluster.evict(move.pod),
            {"pod": move.pod.key, "uid": move.pod.uid, "strategy": move.strategy},
        )
        EVICTED.labels(move.strategy, reply.outcome.value).inc()
        if reply.ok:
            self._leaving[move.pod.uid] = time.time() + HOLD_SECONDS
            said = f"Evicted from {move.source} by {move.strategy}" + (
                f"; its new home is {move.target}" if move.target else ""
            )
            self._events.add(Event(move.pod, "Rebalanced", "Evicting", said))
            log.info("evicted", extra=about)
        else:
            log.warning("eviction failed: %s", reply.message, extra=about)
        return reply.outcome in (Outcome.DONE, Outcome.UNKNOWN)


def _name(move: Move) -> str:
    return f"for the replacement of {move.pod.uid}"
