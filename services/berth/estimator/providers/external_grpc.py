"""A client of Cluster Autoscaler's `externalgrpc` cloud providers.

To delete a node twice may lower the target size twice, and the cloud then takes a machine of its own choice. An
instance's state is optional, so it cannot be relied on to show the first deletion. The sizes can: while a group has
more instances than its target size, one of them is going, and berth neither deletes another nor gives one back.
"""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Collection, Sequence
from typing import NamedTuple

import grpc
from google.protobuf.timestamp_pb2 import Timestamp

from berth.cluster.replies import RequestOutcome
from berth.disruption.commands import Result
from berth.estimator.providers import externalgrpc_pb2 as pb
from berth.estimator.providers.externalgrpc_pb2_grpc import CloudProviderStub
from berth.estimator.providers.provider import ProvidedGroup, ProviderDown
from berth.model.errors import BadInput
from berth.model.groups import NodeGroup, instance_of
from berth.model.node import Node
from berth.model.selectors import HOSTNAME, NOTHING
from berth.model.strict import convert
from berth.model.wire.groups import Template

log = logging.getLogger(__name__)

_READ_SECONDS, _WRITE_SECONDS = 10, 30
_DESCRIPTION_SECONDS = 600.0  # for which a template and a price are kept
_GROUPS_AT_ONCE = 8
# After these, the provider may have acted, or may yet.
_IN_DOUBT = grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED
# Go servers pass on any error of the cloud as one of these, even a time-out in the middle of a deletion.
_UNEXPLAINED = grpc.StatusCode.UNKNOWN, grpc.StatusCode.INTERNAL


class _Description(NamedTuple):
    template: Node | None = None
    price: float | None = None
    fresh_until: float = 0.0


class _Sizes(NamedTuple):
    """Of a group, with one of its nodes in mind."""

    target: int
    staying: int  # the instances that are not known to be going
    has_the_node: bool  # and the provider does not show it as going


class ExternalGrpc:
    def __init__(self, channel: grpc.aio.Channel) -> None:
        self._stub = CloudProviderStub(channel)
        self._descriptions: dict[str, _Description] = {}
        self._deleted: dict[str, set[str]] = {}  # by group: listed instances that the provider has agreed to delete
        self._turns = asyncio.Semaphore(_GROUPS_AT_ONCE)

    async def groups(self, in_cluster: Collection[NodeGroup], nodes: Collection[Node]) -> Sequence[ProvidedGroup]:
        try:
            await self._stub.Refresh(pb.Empty(), timeout=_READ_SECONDS)
            listed = (await self._stub.NodeGroups(pb.Empty(), timeout=_READ_SECONDS)).node_groups
        except grpc.aio.AioRpcError as error:
            raise ProviderDown(_told(error)) from None
        by_instance = {instance_of(node): node for node in nodes}
        return await asyncio.gather(*(self._group(group, by_instance) for group in listed))

    async def _group(self, listed: pb.NodeGroup, nodes: dict[str, Node]) -> ProvidedGroup:
        """One that cannot be read is no reason to leave the others alone."""
        try:
            async with self._turns:
                target_size, instances = await self._target_size(listed.id), await self._instances(listed.id)
                members = [nodes[instance] for instance in instances if instance in nodes]
                description = await self._describe(listed.id, members)
        except grpc.aio.AioRpcError as error:
            return ProvidedGroup(NodeGroup(name=listed.id, selector=NOTHING), error=_told(error), is_unreadable=True)
        group = NodeGroup(
            name=listed.id,
            min_size=listed.min_size,
            max_size=listed.max_size,
            target_size=target_size,
            selector=NOTHING,
            instances=frozenset(instances),
            template=description.template,
            price=description.price,
        )
        self._deleted[listed.id] = deleted = self._deleted.get(listed.id, set()) & instances.keys()
        errors = [found.status.error for key, found in instances.items() if _has_failed(found) and key not in nodes]
        leaving = frozenset(node.name for node in members if _is_going(instances[instance_of(node)]))
        why = ": ".join(filter(None, (errors[0].code, errors[0].message))) if errors else ""
        return ProvidedGroup(group, len(errors), why, leaving, is_changing=_staying(instances, deleted) > target_size)

    async def grow(self, group: NodeGroup, size: int) -> Result:
        try:
            if await self._target_size(group.name) != group.target_size:
                return Result(RequestOutcome.DEFERRED, "its size has changed")
        except grpc.aio.AioRpcError as error:
            return Result(RequestOutcome.DEFERRED, _told(error))
        request = pb.ResizeRequest(id=group.name, delta=size - group.target_size)
        return await _result_of(self._stub.NodeGroupIncreaseSize(request, timeout=_WRITE_SECONDS))

    async def cancel(self, group: NodeGroup, members: Collection[Node], *, only_failed: bool) -> Result:
        async def take_back() -> None:
            instances, joined = await self._instances(group.name), set(map(instance_of, members))
            deleted = self._deleted.get(group.name, set())
            unwanted = [
                pb.ExternalGrpcNode(provider_id=instance.id, name=instance.id)
                for key, instance in instances.items()
                if key not in joined and key not in deleted
                if (_has_failed(instance) if only_failed else _is_being_made(instance))
            ]
            staying, target = _staying(instances, deleted), await self._target_size(group.name)
            if not only_failed and (delta := max(staying, group.min_size) - target) < 0:
                request = pb.ResizeRequest(id=group.name, delta=delta)
                await self._stub.NodeGroupDecreaseTargetSize(request, timeout=_WRITE_SECONDS)
                target += delta
            if staying <= target and (unwanted := unwanted[: max(0, target - group.min_size)]):
                await self._delete(group, unwanted)

        return await _result_of(take_back())

    async def remove(self, group: NodeGroup, node: Node) -> Result:
        try:
            sizes = await self._sizes_now(group, node)
        except grpc.aio.AioRpcError as error:
            return Result(RequestOutcome.DEFERRED, _told(error))
        if not sizes.has_the_node or instance_of(node) in self._deleted.get(group.name, ()):
            return Result()
        if sizes.staying > sizes.target:
            return Result(RequestOutcome.DEFERRED, f"{group.name} is shrinking")
        if sizes.target <= group.min_size:
            return Result(RequestOutcome.REFUSED, f"{group.name} is at its minimum size")
        return await _result_of(self._delete(group, [_as_message(node)]))

    async def withdraw(self, group: NodeGroup, node: Node) -> Result:
        """The protocol has no such call, so this only looks."""
        try:
            sizes = await self._sizes_now(group, node)
        except grpc.aio.AioRpcError as error:
            return Result(RequestOutcome.DEFERRED, _told(error))
        if not sizes.has_the_node or sizes.staying > sizes.target:
            return Result(RequestOutcome.REFUSED, "its instance may be being deleted")
        self._deleted.get(group.name, set()).discard(instance_of(node))
        return Result()

    async def _delete(self, group: NodeGroup, nodes: list[pb.ExternalGrpcNode]) -> None:
        request = pb.NodeGroupDeleteNodesRequest(id=group.name, nodes=nodes)
        await self._stub.NodeGroupDeleteNodes(request, timeout=_WRITE_SECONDS)
        self._deleted.setdefault(group.name, set()).update((node.provider_id or node.name).lower() for node in nodes)

    async def _target_size(self, group: str) -> int:
        return (await self._stub.NodeGroupTargetSize(pb.GroupRequest(id=group), timeout=_READ_SECONDS)).target_size

    async def _instances(self, group: str) -> dict[str, pb.Instance]:
        """Keyed as `instance_of` names them."""
        response = await self._stub.NodeGroupNodes(pb.GroupRequest(id=group), timeout=_READ_SECONDS)
        return {instance.id.lower(): instance for instance in response.instances}

    async def _sizes_now(self, group: NodeGroup, node: Node) -> _Sizes:
        """Not from the provider's cache, which may be older than a deletion."""
        await self._stub.Refresh(pb.Empty(), timeout=_READ_SECONDS)
        instances, key = await self._instances(group.name), instance_of(node)
        return _Sizes(
            target=await self._target_size(group.name),
            staying=_staying(instances, self._deleted.get(group.name, set()) - {key}),
            has_the_node=key in instances and not _is_going(instances[key]),
        )

    async def _describe(self, group: str, members: Sequence[Node]) -> _Description:
        """Both calls are optional. If one fails, its last answer stands."""
        template, price, fresh_until = self._descriptions.get(group, _Description())
        if time.monotonic() < fresh_until:
            return self._descriptions[group]
        is_settled = True
        try:
            template = await self._template(group)
        except BadInput as error:
            log.warning("the provider's template of group %s is left out: %s", group, error)
        except grpc.aio.AioRpcError as error:
            is_settled = error.code() not in _IN_DOUBT
        sample = members[0] if members else template
        try:
            price = await self._price(sample) if sample else None
        except grpc.aio.AioRpcError as error:
            is_settled &= error.code() not in _IN_DOUBT
        fresh_until = time.monotonic() + _DESCRIPTION_SECONDS if is_settled else 0.0
        self._descriptions[group] = _Description(template, price, fresh_until)
        return self._descriptions[group]

    async def _template(self, group: str) -> Node | None:
        response = await self._stub.NodeGroupTemplateNodeInfo(pb.GroupRequest(id=group), timeout=_READ_SECONDS)
        node = response.node_bytes if response.HasField("node_bytes") else response.node_info
        return template_of(node, group) if node.ByteSize() else None

    async def _price(self, node: Node) -> float | None:
        start = Timestamp(seconds=int(time.time()))
        end = Timestamp(seconds=start.seconds + 3600)
        request = pb.PricingNodePriceRequest(
            node=_as_message(node), start_time=start, end_time=end, start_timestamp=start, end_timestamp=end
        )
        price = (await self._stub.PricingNodePrice(request, timeout=_READ_SECONDS)).price
        return price if 0 < price < math.inf else None  # a provider that knows no prices may answer 0


def template_of(node: pb.Node, name: str) -> Node:
    """Raises BadInput."""
    written = {
        "allocatable": {key: amount.text for key, amount in (node.status.allocatable or node.status.capacity).items()},
        "labels": {key: value for key, value in node.metadata.labels.items() if key != HOSTNAME},
        "taints": [{"key": taint.key, "value": taint.value, "effect": taint.effect} for taint in node.spec.taints],
    }
    return convert(written, Template).node(name)


def _as_message(node: Node) -> pb.ExternalGrpcNode:
    return pb.ExternalGrpcNode(
        provider_id=node.provider_id, name=node.name, labels=node.labels, annotations=node.annotations
    )


def _is_being_made(instance: pb.Instance) -> bool:
    return instance.status.state == pb.Instance.CREATING


def _has_failed(instance: pb.Instance) -> bool:
    return _is_being_made(instance) and bool(instance.status.error.code)


def _is_going(instance: pb.Instance) -> bool:
    return instance.status.state == pb.Instance.DELETING


def _staying(instances: dict[str, pb.Instance], deleted: set[str]) -> int:
    return sum(not (key in deleted or _is_going(instance)) for key, instance in instances.items())


async def _result_of(write: Awaitable[object]) -> Result:
    try:
        await write
    except grpc.aio.AioRpcError as error:
        may_have_acted = error.code() in _IN_DOUBT + _UNEXPLAINED
        return Result(RequestOutcome.UNKNOWN if may_have_acted else RequestOutcome.REFUSED, _told(error))
    return Result()


def _told(error: grpc.aio.AioRpcError) -> str:
    return f"{error.code().name}: {(error.details() or 'no reason was given')[:300]}"
