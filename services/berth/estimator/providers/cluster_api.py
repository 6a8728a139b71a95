"""Resizes Cluster API's MachineDeployments, in the cluster that berth serves.

To remove one machine takes two writes: an annotation that makes it the first to go, and one replica less. berth may die
between them, and a second decrement would take a machine that has pods. So the replicas are never lowered *by* one.
They are set to the number of machines that are to stay, which is the same however often it is done.
"""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Collection, Sequence
from typing import NamedTuple

import msgspec

from berth.cluster.client import MERGE_PATCH, ApiClient, resource_path
from berth.cluster.discovery import Discovery
from berth.cluster.reading import decode
from berth.cluster.replies import ApiError, RequestOutcome
from berth.disruption.commands import Result
from berth.estimator.providers.provider import ProvidedGroup
from berth.model.groups import MACHINE_OWNER, NodeGroup
from berth.model.kinds import MACHINE_DEPLOYMENTS
from berth.model.machines import of_other_clusters
from berth.model.node import Node
from berth.model.wire.base import Metadata, Wire

DELETE_FIRST, _BY_BERTH = "cluster.x-k8s.io/delete-machine", "berth"
_DEPLOYMENT_LABEL, _SET_LABEL = "cluster.x-k8s.io/deployment-name", "cluster.x-k8s.io/set-name"
_DEPLOYMENTS = MACHINE_DEPLOYMENTS.plural
_SECONDS = 10


class _NodeRef(Wire):
    name: str = ""


class _MachineStatus(Wire):
    node_ref: _NodeRef | None = None
    phase: str = ""
    failure_message: str = ""


class _Machine(Wire):
    metadata: Metadata
    status: _MachineStatus = msgspec.field(default_factory=_MachineStatus)

    @property
    def node(self) -> str:
        return self.status.node_ref.name if self.status.node_ref else ""

    @property
    def annotated_by(self) -> str | None:
        return (self.metadata.annotations or {}).get(DELETE_FIRST)

    @property
    def has_failed(self) -> bool:
        return not self.node and (self.status.phase == "Failed" or bool(self.status.failure_message))

    @property
    def is_being_made(self) -> bool:
        """One that is Provisioned runs. It may have pods, on a node that Cluster API has failed to match with it."""
        return not self.node and self.status.phase not in ("Provisioned", "Running")


class _Machines(Wire):
    items: list[_Machine] = []


class _ScaleSpec(Wire):
    replicas: int = 0


class _Scale(Wire):
    metadata: Metadata
    spec: _ScaleSpec = msgspec.field(default_factory=_ScaleSpec)


class _Deployment(NamedTuple):
    """A MachineDeployment, as the API server has it now."""

    replicas: int
    version: str
    machines: list[_Machine]  # not those that are being deleted
    departing_nodes: set[str]  # of those

    @property
    def is_shrinking(self) -> bool:
        return self.replicas < len(self.machines)


class ClusterApi:
    def __init__(self, api: ApiClient) -> None:
        self._api, self._discovery = api, Discovery(api)
        self._grown: set[str] = set()

    async def groups(self, in_cluster: Collection[NodeGroup], nodes: Collection[Node]) -> Sequence[ProvidedGroup]:
        foreign = of_other_clusters(in_cluster, nodes)
        ours = (group for group in in_cluster if group.selector is None and group.scalable and group.key not in foreign)
        return [await self._provided(group, list(filter(group.owns, nodes))) for group in ours]

    async def _provided(self, group: NodeGroup, members: Sequence[Node]) -> ProvidedGroup:
        failed: list[_Machine] = []
        if group.target_size > len(members) and self._is_of_this_cluster(group, len(members)):
            with contextlib.suppress(ApiError):  # then the order fails by its time-out
                failed = [machine for machine in (await self._read(group)).machines if machine.has_failed]
        why = (failed[0].status.failure_message or f"Machine {failed[0].metadata.name} has failed") if failed else ""
        machine_sets = {member.annotations[MACHINE_OWNER] for member in members}
        return ProvidedGroup(group, len(failed), why, is_changing=len(machine_sets) > 1)

    def _is_of_this_cluster(self, group: NodeGroup, members: int) -> bool:
        """The machines of another cluster's group never join this one, and are not berth's to cancel."""
        return members > 0 or group.key in self._grown

    async def grow(self, group: NodeGroup, size: int) -> Result:
        self._grown.add(group.key)
        return await _result_of(self._set_replicas(group, size, group.version))

    async def cancel(self, group: NodeGroup, members: Collection[Node], *, only_failed: bool) -> Result:
        async def take_back() -> Result:
            deployment = await self._read(group)
            known = deployment.departing_nodes | {machine.node for machine in deployment.machines}
            if unknown := [member.name for member in members if member.name not in known]:
                # As after a restore, which loses each Machine's status. They would all seem not to have joined.
                return Result(RequestOutcome.REFUSED, f"no Machine of {group.key} has the node {unknown[0]}")
            unwanted = [
                machine
                for machine in deployment.machines
                if machine.has_failed or (machine.is_being_made and not only_failed)
            ]
            room = max(0, len(deployment.machines) - group.min_size)
            if only_failed and not unwanted[:room]:
                return Result()
            return await self._delete(group, deployment, unwanted[:room])

        return await _result_of(take_back()) if self._is_of_this_cluster(group, len(members)) else Result()

    async def remove(self, group: NodeGroup, node: Node) -> Result:
        async def delete() -> Result:
            deployment = await self._read(group)
            if node.name in deployment.departing_nodes:
                return Result()
            machines = [machine for machine in deployment.machines if machine.node == node.name]
            if not machines:
                return Result(RequestOutcome.REFUSED, f"no Machine of {group.key} has the node")
            if deployment.replicas > len(deployment.machines):
                return Result(RequestOutcome.DEFERRED, f"{group.key} is growing")
            if len(deployment.machines) <= group.min_size:
                return Result(RequestOutcome.REFUSED, f"{group.key} is at its minimum size")
            return await self._delete(group, deployment, machines)

        return await _result_of(delete())

    async def withdraw(self, group: NodeGroup, node: Node) -> Result:
        async def keep() -> Result:
            deployment = await self._read(group)
            annotated = [
                machine
                for machine in deployment.machines
                if machine.node == node.name and machine.annotated_by == _BY_BERTH
            ]
            # Once the replicas are lower, another machine would go in its place.
            if node.name in deployment.departing_nodes or (annotated and deployment.is_shrinking):
                return Result(RequestOutcome.REFUSED, "its Machine is being deleted")
            for machine in annotated:
                await self._annotate(group, machine, None)
            return Result()

        return await _result_of(keep())

    async def _delete(self, group: NodeGroup, deployment: _Deployment, unwanted: Sequence[_Machine]) -> Result:
        if len({machine.metadata.labels.get(_SET_LABEL) for machine in deployment.machines}) > 1:
            return Result(RequestOutcome.REFUSED, f"{group.key} is being rolled out, so another machine might go")
        if deployment.is_shrinking:
            was_asked_before = all(machine.annotated_by is not None for machine in unwanted)
            return Result() if was_asked_before else Result(RequestOutcome.DEFERRED, f"{group.key} is shrinking")
        staying = [machine for machine in deployment.machines if machine not in unwanted]
        if foreign := [machine for machine in staying if machine.annotated_by not in (None, _BY_BERTH)]:
            return Result(RequestOutcome.REFUSED, f"Machine {foreign[0].metadata.name} is annotated to go first")
        # In this order, so that some machine is annotated whenever an earlier request's replicas may land late.
        for machine in unwanted:
            if machine.annotated_by is None:
                await self._annotate(group, machine, _BY_BERTH)
        for machine in staying:
            if machine.annotated_by:  # by a request that got no further
                await self._annotate(group, machine, None)
        replicas = max(len(staying), min(group.min_size, deployment.replicas))
        return await self._set_replicas(group, replicas, deployment.version)

    async def _read(self, group: NodeGroup) -> _Deployment:
        """The replicas first, so that a write with their version fails if they changed while machines were listed."""
        scale = decode(group.key, await self._send(group.namespace, _DEPLOYMENTS, group.name, "scale"), _Scale)
        listed = await self._send(group.namespace, "machines", selector=f"{_DEPLOYMENT_LABEL}={group.name}")
        machines = decode(f"the Machines of {group.key}", listed, _Machines).items
        return _Deployment(
            replicas=scale.spec.replicas,
            version=scale.metadata.resource_version,
            machines=[machine for machine in machines if not machine.metadata.deletion_timestamp],
            departing_nodes={machine.node for machine in machines if machine.metadata.deletion_timestamp},
        )

    async def _annotate(self, group: NodeGroup, machine: _Machine, value: str | None) -> None:
        """With its version, since a machine that was to be cancelled may have got its node meanwhile."""
        metadata = {"resourceVersion": machine.metadata.resource_version, "annotations": {DELETE_FIRST: value}}
        await self._send(group.namespace, "machines", machine.metadata.name, patch={"metadata": metadata})

    async def _set_replicas(self, group: NodeGroup, replicas: int, version: str) -> Result:
        patch = {"metadata": {"resourceVersion": version}, "spec": {"replicas": replicas}}
        await self._send(group.namespace, _DEPLOYMENTS, group.name, "scale", patch=patch)
        return Result()

    async def _send(self, namespace: str, *resource: str, patch: object = None, selector: str = "") -> bytes:
        """A GET or a PATCH, in the first version that works. Raises ApiError."""
        method, body = ("PATCH", msgspec.json.encode(patch)) if patch else ("GET", None)
        query = {"labelSelector": selector} if selector else None
        errors: list[ApiError] = []
        for api_version in await self._discovery.serving(MACHINE_DEPLOYMENTS) or MACHINE_DEPLOYMENTS.known_versions:
            path = resource_path(api_version, resource[0], namespace, *resource[1:])
            reply = await self._api.send(method, path, body, query=query, content_type=MERGE_PATCH, seconds=_SECONDS)
            if reply.ok:
                return reply.body
            errors.append(ApiError(path, reply, "write" if patch else "read"))
            if reply.outcome is RequestOutcome.REFUSED and reply.status != 404:
                break  # as it would be in any version
        raise min(errors, key=lambda error: error.reply.outcome is not RequestOutcome.UNKNOWN)


async def _result_of(requests: Awaitable[Result]) -> Result:
    try:
        return await requests
    except ApiError as error:
        is_outdated = error.reply.status == 409
        return Result(RequestOutcome.DEFERRED if is_outdated else error.reply.outcome, str(error))
