"""What the executor does to nodes: taints at the API server, and orders and removals through the provider."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from berth.cluster.nodes import NodeWriter
from berth.cluster.replies import RequestOutcome
from berth.disruption.commands import ChangeMark, GroupState, NodeCommand, Order, Remove, Result
from berth.estimator.live.resizer import Resizer
from berth.estimator.pools import Pool
from berth.model.node import Node
from berth.model.starting_nodes import is_starting
from berth.store.engine_view import EngineView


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
            states[key] = GroupState(members, started, views[key].failure)
        return states

    def _has_started(self, member: Node, pool: Pool) -> bool:
        cluster = self._view.engine.cluster
        lacks_drivers = pool.awaits_driver(cluster, member) or pool.unpublished_slices(cluster, member)
        return member.ready and not (member.cordoned or lacks_drivers or is_starting(member, pool.promise))

    async def perform(self, command: NodeCommand) -> Result:
        if isinstance(command, ChangeMark):
            reply = await self._writer.change_mark(command.node, command.old, command.new)
            return Result(reply.outcome, "" if reply.ok else reply.message)
        assert self._resizer, "without a provider, a step only drains"
        await self._resizer.refresh()
        if isinstance(command, Order):
            if view := self._resizer.views.get(command.group):
                return await self._resizer.order(view, command.count)
            return Result(RequestOutcome.REFUSED, "the provider no longer has the group")
        if not (node := self._view.replica.of(Node).get(command.node)):
            return Result()
        return await (self._resizer.remove(node) if isinstance(command, Remove) else self._resizer.withdraw(node))
