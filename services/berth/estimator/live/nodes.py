"""What the executor does to nodes: taints at the API server, and orders and removals through the provider."""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from functools import partial

from berth.cluster.nodes import NodeWriter
from berth.cluster.replies import ApiError, RequestOutcome
from berth.disruption.commands import ChangeMark, GroupState, NodeCommand, Order, Remove, Result
from berth.estimator.live.resizer import Resizer
from berth.estimator.pools import Pool
from berth.model.node import Node
from berth.store.engine_view import EngineView

log = logging.getLogger(__name__)


class LiveNodes:
    def __init__(self, view: EngineView, writer: NodeWriter, resizer: Resizer | None) -> None:
        self._view, self._writer, self._resizer = view, writer, resizer
        self.pools: dict[str, Pool] = {}  # by the key of each group that a step orders from

    @property
    def has_provider(self) -> bool:
        return self._resizer is not None

    def group_states(self, keys: Sequence[str]) -> Mapping[str, GroupState]:
        views = self._resizer.views if self._resizer else {}
        nodes, states = self._view.replica.of(Node), {}
        for key in views.keys() & keys:
            members = [member.name for member in views[key].members if member.name in nodes]
            started = [name for name in members if self._has_started(nodes[name], self.pools[key])]
            states[key] = GroupState(started, views[key].failure)
        return states

    def _has_started(self, member: Node, pool: Pool) -> bool:
        return member.ready and not (member.cordoned or pool.is_starting(self._view.engine.cluster, member))

    async def perform(self, command: NodeCommand) -> Result:
        if isinstance(command, ChangeMark):
            reply = await self._writer.change_mark(command.node, command.old, command.new)
            if not (reply.ok or command.new):
                log.warning("cannot take the taint off %s: %s", command.node, reply.message)
            return Result(reply.outcome, "" if reply.ok else reply.message)
        assert self._resizer, "without a provider, a step only drains"
        await self._resizer.refresh()
        if isinstance(command, Order):
            if view := self._resizer.views.get(command.group):
                return await self._resizer.order(view, command.count)
            return Result(RequestOutcome.REFUSED, "the provider no longer has the group")
        if not (node := self._view.replica.of(Node).get(command.node)):
            return Result()
        if isinstance(command, Remove):
            return await self._resizer.remove(node, partial(self._make_sure_it_is_empty, node.name))
        return await self._resizer.withdraw(node)

    async def _make_sure_it_is_empty(self, node: str) -> Result:
        """At the API server: the store's pods may be far behind, and a taint stops neither a toleration nor a bind."""
        try:
            present = await self._writer.pods_on(node)
        except ApiError as error:
            return Result(RequestOutcome.DEFERRED, str(error))
        known = self._view.replica.pods
        for uid, key in present.items():
            if not (uid in known and known[uid].belongs_to_its_node):
                return Result(RequestOutcome.DEFERRED, f"{key} is on it")
        return Result()
