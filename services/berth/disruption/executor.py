"""Does what an `Execution` asks for: in the store, at the API server, and through a `NodeAccess`."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from prometheus_client import Counter

from berth.cluster.port import ClusterPort
from berth.cluster.replies import Reply, RequestOutcome
from berth.disruption import reserving
from berth.disruption.commands import (
    Command,
    Evict,
    GroupState,
    NodeCommand,
    Observed,
    Release,
    Reserve,
    Result,
)
from berth.disruption.execution import Execution
from berth.disruption.reserving import Confirm, Confirmed, Outdated
from berth.disruption.step import Move, Step, Timeouts
from berth.model.controls import ACTIONS
from berth.model.draining import Mark
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.reservation import Reservation, replacement_name
from berth.store.engine_view import EngineView
from berth.store.leadership import LEASE_SECONDS
from berth.store.store import Actor, EpochOver, Proposal
from berth.telemetry import tracing

log = logging.getLogger(__name__)

EVICTED = Counter("berth_evictions", "Evictions that were asked for.", ["strategy", "outcome"])

_LOOK_SECONDS = 0.25


class NodeAccess(Protocol):
    """For the steps that add or remove nodes."""

    @property
    def has_provider(self) -> bool: ...

    def group_states(self, keys: Sequence[str]) -> Mapping[str, GroupState]: ...

    async def perform(self, command: NodeCommand) -> Result: ...


class Executor:
    def __init__(
        self,
        view: EngineView,
        actor: Actor,
        cluster: ClusterPort,
        on_evicted: Callable[[Move, Step], None],
        nodes: NodeAccess | None = None,
        timeouts: Timeouts | None = None,
    ) -> None:
        self._view, self._actor, self._cluster, self._on_evicted = view, actor, cluster, on_evicted
        self._nodes, self._timeouts = nodes, timeouts or Timeouts()
        self._has_provider = bool(nodes and nodes.has_provider)

    def begin(self, step: Step) -> Execution:
        return Execution(step, self._timeouts, self._observe(), time.time(), has_provider=self._has_provider)

    def resume(self, node: str, mark: Mark) -> Execution:
        seen, now = self._observe(), time.time()
        return Execution.resuming(node, mark, self._timeouts, seen, now, has_provider=self._has_provider)

    async def run(
        self, execution: Execution, confirm: Confirm = reserving.confirm, on_progress: Callable[[], None] = lambda: None
    ) -> None:
        """Until the execution ends. Raises StoreDown, and then its marks may still be on the nodes."""
        reserved: list[Reservation] = []  # for the latest wave
        new_node_groups = sorted(set(execution.step.add.values()))
        while not execution.has_ended:
            if execution.step.remove:
                await self._make_sure_of_the_store()
            command = execution.next(self._observe(new_node_groups), time.time())
            on_progress()
            if command:
                result = await self._perform(command, execution.step, confirm, reserved)
                execution.report(command, result, self._observe(), time.time())
            elif not execution.has_ended:
                await asyncio.sleep(_LOOK_SECONDS)

    async def _make_sure_of_the_store(self) -> None:
        """A drain lasts minutes. It goes on only while this process leads, and its replica is kept up to date."""
        follower = self._view.follower
        if self._actor.role and not await follower.store.lead(self._actor, LEASE_SECONDS):
            raise EpochOver(f"another {self._actor.role} leads")
        status = await follower.store.status()
        if not (follower.current and status.open and status.epoch == self._view.replica.epoch):
            raise EpochOver("the store is being built anew")

    def _observe(self, node_groups: Sequence[str] = ()) -> Observed:
        replica = self._view.replica
        return Observed(
            epoch=replica.epoch,
            nodes=replica.of(Node),
            pods=replica.pods,
            assumed_on={uid: assumption.node for uid, assumption in replica.assumptions.items()},
            paused=[action for action in ACTIONS if replica.paused(action)],
            groups=self._nodes.group_states(node_groups) if self._nodes and node_groups else {},
        )

    async def _perform(self, command: Command, step: Step, confirm: Confirm, reserved: list[Reservation]) -> Result:
        match command:
            case Reserve():
                return await self._reserve(command, step, confirm, reserved)
            case Evict():
                return await self._evict(command, step)
            case Release():
                await self._release(command.pods, reserved)
                return Result()
        assert self._nodes, "only a step with nodes asks for this"
        return await self._nodes.perform(command)

    async def _reserve(self, command: Reserve, step: Step, confirm: Confirm, reserved: list[Reservation]) -> Result:
        view, started = self._view, time.time()
        checks: list[Confirmed | Outdated] = []  # one for each try at the commit

        def propose() -> Proposal:
            check = confirm(command.groups, view.engine, view.replica.pods, time.time())
            checks.append(check)
            return Proposal(check.ends, check.reservations) if isinstance(check, Confirmed) else Proposal()

        conflicts = await view.commit(self._actor, propose)
        check = checks[-1]
        if isinstance(check, Confirmed):
            reserved[:] = check.reservations
            result, concerned = Result(wave=check.wave), check.wave
        else:
            result = Result(RequestOutcome.DEFERRED if check.by_a_budget else RequestOutcome.REFUSED, check.why)
            concerned = command.groups[:1]
            log.info("cannot move: %s", check.why, extra=_log_fields(concerned[0][0], step))
        for move in (move for group in concerned for move in group):
            attributes = {**span_attributes(move, step.strategy), "berth.conflicts": conflicts}
            tracing.record("reserve for replacement", [move.pod], started, attributes=attributes, error=result.why)
        return result

    async def _evict(self, command: Evict, step: Step) -> Result:
        move, started = command.move, time.time()
        reply = await self._cluster.evict(move.pod, dry_run=command.dry_run)
        name, error = "evict (dry run)" if command.dry_run else "evict", "" if reply.ok else reply.outcome.value
        tracing.record(name, [move.pod], started, attributes=span_attributes(move, step.strategy), error=error)
        if not command.dry_run:
            EVICTED.labels(step.strategy, reply.outcome.value).inc()
        if not reply.ok:
            log.warning("eviction failed: %s", reply.message, extra=_log_fields(move, step))
            return Result(RequestOutcome.DEFERRED if _may_pass(reply) else reply.outcome, reply.message)
        if not command.dry_run:
            log.info("evicted", extra=_log_fields(move, step))
            self._on_evicted(move, step)
        return Result()

    async def _release(self, staying: Sequence[Pod], reserved: Sequence[Reservation]) -> None:
        """What was reserved for pending pods rests on every eviction, so it ends too."""
        ends = [replacement_name(pod) for pod in staying]
        ends += [reservation.name for reservation in reserved if reservation.purpose != "rebalance"]
        await self._view.commit(self._actor, lambda: Proposal(ends=ends))


def _may_pass(refusal: Reply) -> bool:
    """Whether a budget is spent for now, or the pod has gone by itself, which the store will soon show."""
    return "DisruptionBudget" in refusal.causes or refusal.status in (404, 409)


def span_attributes(move: Move, strategy: str) -> tracing.Attributes:
    return {"berth.strategy": strategy, "k8s.node.name": move.source, "berth.target": move.target}


def _log_fields(move: Move, step: Step) -> dict[str, str]:
    return {"pod": move.pod.key, "uid": move.pod.uid, "strategy": step.strategy}
