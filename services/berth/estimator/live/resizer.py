"""The provider's node groups as plans are to see them, and every request that is made of the provider."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import NamedTuple

from msgspec.structs import replace
from prometheus_client import Counter, Gauge

from berth.cluster.replies import RequestOutcome
from berth.disruption.commands import Result
from berth.engine.placement.outages import prevents_resizing
from berth.estimator.live.backoff import Orders, Reason
from berth.estimator.providers.provider import ProvidedGroup, Provider, ProviderDown
from berth.model.controls import SCALING
from berth.model.draining import Mark, mark_of
from berth.model.groups import NodeGroup
from berth.model.node import Node
from berth.model.outage import Outage
from berth.store.follower import LogFollower
from berth.telemetry.trouble import Trouble

log = logging.getLogger(__name__)

ORDERED = Counter("berth_nodes_ordered", "Nodes that the provider has agreed to add.", ["group"])
REMOVED = Counter("berth_nodes_removed", "Nodes that the provider has agreed to remove.", ["group"])
FAILURES = Counter("berth_node_group_failures", "Times that a node group failed to grow.", ["group", "reason"])
BACKED_OFF = Gauge("berth_node_group_backed_off", "1 while a node group is passed over after a failure.", ["group"])

_CANCEL_AGAIN_SECONDS = 60.0
_NOT_NOW = Result(RequestOutcome.DEFERRED, "scaling is paused, or the groups cannot be read")


class GroupView(NamedTuple):
    """A group at one moment. An order names the view that it was planned on, and is not placed if that is outdated."""

    provided: NodeGroup
    planned: NodeGroup  # its target size has only what is coming, and it has no room to grow while it backs off
    members: list[Node]
    size: int  # what an order adds to
    coming: int = 0
    failure: str = ""
    is_changing: bool = False


class Resizer:
    def __init__(
        self, provider: Provider, follower: LogFollower, *, refresh_seconds: float, provision_seconds: float
    ) -> None:
        self._provider, self._follower = provider, follower
        self._refresh_seconds, self._provision_seconds = refresh_seconds, provision_seconds
        self.views: Mapping[str, GroupView] = {}  # by key; replaced whole, so a planning thread may keep it
        self.is_known = False  # whether the provider answered last time
        self._is_complete = False  # and for every group
        self._orders: dict[str, Orders] = {}
        self._cancelled_at: dict[str, float] = {}
        self._refreshed_for: object = None
        self._fresh_until = 0.0
        self._lock = asyncio.Lock()  # one request at a time, since each reads a size and then writes it
        self._unreachable, self._backing_off = Trouble(stops_scheduling=False), Trouble(stops_scheduling=False)

    @property
    def may_resize(self) -> bool:
        replica = self._follower.replica
        return self.is_known and not (replica.paused(SCALING) or prevents_resizing(replica.of(Outage).values()))

    async def refresh(self) -> None:
        """It asks the provider only if a group or its members may have changed, or the last answer is old."""
        async with self._lock:
            replica = self._follower.replica
            groups, nodes = list(replica.of(NodeGroup).values()), list(replica.of(Node).values())
            state = groups, [(node.name, node.provider_id, node.annotations, mark_of(node)) for node in nodes]
            if state == self._refreshed_for and time.monotonic() < self._fresh_until:
                return
            self._refreshed_for, self._fresh_until = state, time.monotonic() + self._refresh_seconds
            await self._read(groups, nodes)
            for key, view in self.views.items():
                await self._cancel_what_will_not_come(view, self._orders[key])

    async def _read(self, groups: Collection[NodeGroup], nodes: Collection[Node]) -> None:
        try:
            provided = await self._provider.groups(groups, nodes)
        except ProviderDown as error:
            self.is_known = self._is_complete = False
            self._unreachable.report("provider", f"no node is added or removed: the provider says {error}")
            return
        unreadable = [f"{found.group.name} ({found.error})" for found in provided if found.is_unreadable]
        self.is_known, self._is_complete = True, not unreadable
        if unreadable:
            self._unreachable.report("provider", f"the provider cannot read group {', '.join(unreadable)}")
        else:
            self._unreachable.clear()
        for key in self.views.keys() - {found.group.key for found in provided}:
            BACKED_OFF.remove(self.views[key].provided.name)
        self.views = {found.group.key: self._view(found, nodes) for found in provided}
        self._report_back_offs()

    def _view(self, found: ProvidedGroup, nodes: Collection[Node]) -> GroupView:
        group, now = found.group, time.time()
        orders = self._orders.setdefault(group.key, Orders(self._provision_seconds))
        if found.is_unreadable:
            return GroupView(group, replace(group, failure=found.error), [], 0, failure=found.error)
        members = [node for node in nodes if group.owns(node)]
        staying = sum(node.name not in found.leaving and mark_of(node) is not Mark.REMOVING for node in members)
        if reason := orders.observe(staying, group.target_size, now, found.failed, found.error):
            self._count_failure(group, reason)
        size, failure = max(group.target_size, staying), orders.failure(now) or group.failure
        room = 0 if failure else max(0, group.max_size - size)
        planned = replace(
            group,
            min_size=group.min_size + len(members) - staying,
            target_size=len(members) + orders.coming,
            max_size=len(members) + orders.coming + room,
            failure=group.failure or ("" if orders.coming else failure),  # with one, plans expect no node at all
        )
        return GroupView(group, planned, members, size, orders.coming, failure, found.is_changing)

    async def _cancel_what_will_not_come(self, view: GroupView, orders: Orders) -> None:
        """Or it might come after all, when another group has taken its pods."""
        key, now = view.provided.key, time.monotonic()
        everything = bool(orders.overdue and not orders.coming)
        if not (everything or orders.failed):
            self._cancelled_at.pop(key, None)
        elif self.may_resize and now >= self._cancelled_at.get(key, -math.inf) + _CANCEL_AGAIN_SECONDS:
            self._cancelled_at[key], self._fresh_until = now, 0.0
            result = await self._provider.cancel(view.provided, view.members, only_failed=not everything)
            if not result.ok:
                log.warning("cannot cancel the failed orders of group %s: %s", key, result.why)

    async def order(self, view: GroupView, count: int) -> Result:
        group = view.provided
        async with self._lock:
            if not self.may_resize:
                return _NOT_NOW
            if view.failure or view.size + count > group.max_size:
                return Result(RequestOutcome.REFUSED, view.failure or "it would be above its maximum size")
            self._fresh_until = 0.0
            result = await self._provider.grow(group, view.size + count)
        if result.ok:
            ORDERED.labels(group.name).inc(count)
            log.info("ordered %d node(s) of group %s", count, group.key)
        elif result.outcome is not RequestOutcome.DEFERRED:
            self._orders[group.key].back_off(result.why, time.time())
            self._count_failure(group, "refused")
        return result

    async def remove(self, node: Node, last_check: Callable[[], Awaitable[Result]]) -> Result:
        """Its turn may be minutes in coming, so the checks are made then."""
        async with self._lock:
            if not (group := self.group_of(node)):
                outcome = RequestOutcome.REFUSED if self._is_complete else RequestOutcome.DEFERRED
                return Result(outcome, "it is in none of the provider's groups")
            if not (checked := await last_check()).ok:
                return checked
            if not self.may_resize:
                return _NOT_NOW
            self._fresh_until = 0.0
            result = await self._provider.remove(group, node)
        if result.ok:
            REMOVED.labels(group.name).inc()
        return result

    async def withdraw(self, node: Node) -> Result:
        async with self._lock:
            if group := self.group_of(node):
                return await self._provider.withdraw(group, node)
        return Result() if self._is_complete else Result(RequestOutcome.DEFERRED, "the groups cannot be read")

    def group_of(self, node: Node) -> NodeGroup | None:
        return next((view.provided for view in self.views.values() if view.provided.owns(node)), None)

    def _count_failure(self, group: NodeGroup, reason: Reason) -> None:
        FAILURES.labels(group.name, reason).inc()
        log.warning("group %s backs off: %s", group.key, self._orders[group.key].failure(time.time()))

    def _report_back_offs(self) -> None:
        failures = {key: self._orders[key].failure(time.time()) for key in self.views}
        for key, view in self.views.items():
            BACKED_OFF.labels(view.provided.name).set(bool(failures[key]))
        if told := [f"group {key} backs off: {why}" for key, why in failures.items() if why]:
            self._backing_off.report("node_group_backoff", "; ".join(told))
        else:
            self._backing_off.clear()
