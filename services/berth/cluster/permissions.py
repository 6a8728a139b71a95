"""What berth must be allowed to do, and which of it the API server denies."""

from __future__ import annotations

import asyncio
import contextlib
from typing import NamedTuple

import msgspec

from berth.cluster.client import ApiClient
from berth.cluster.discovery import Discovery
from berth.cluster.epoch_lease import lease_name
from berth.cluster.extras import extra_resources
from berth.cluster.replies import ApiError
from berth.model.kinds import MACHINE_DEPLOYMENTS, SOURCES

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_DEVICES = "resource.k8s.io"


class Permission(NamedTuple):
    service: str
    verb: str
    group: str
    resource: str


_WATCHED = sorted({(source.group, source.plural) for source in SOURCES if source.built_in or source.group == _DEVICES})
# Those that every cluster has.
_LISTED_FOR_QUESTIONS = [
    (extra.group, extra.plural)
    for extra in extra_resources()
    if ("." not in extra.group or extra.group.endswith(".k8s.io")) and (extra.group, extra.plural) not in _WATCHED
]
PERMISSIONS = [
    *(Permission("watcher", verb, group, plural) for group, plural in _WATCHED for verb in ("list", "watch")),
    *(Permission("watcher", "list", group, plural) for group, plural in _LISTED_FOR_QUESTIONS),
    *(Permission("watcher", verb, "coordination.k8s.io", "leases") for verb in ("get", "create", "patch")),
    Permission("watcher", "patch", "", "pods/status"),
    Permission("binder", "create", "", "pods/binding"),
    Permission("binder", "get", "", "pods"),
    Permission("binder", "delete", "", "pods"),
    Permission("binder", "patch", "", "pods/status"),
    Permission("binder", "patch", "", "persistentvolumes"),
    Permission("binder", "patch", "", "persistentvolumeclaims"),
    *(Permission("binder", verb, _DEVICES, "resourceclaims") for verb in ("get", "create", "patch", "update")),
    *(Permission("binder", verb, _DEVICES, "resourceclaims/status") for verb in ("patch", "update")),
    *(Permission("binder", verb, _DEVICES, "resourceclaims/binding") for verb in ("patch", "update")),  # from 1.36
    Permission("binder", "get", _DEVICES, "deviceclasses"),
    Permission("binder", "create", "events.k8s.io", "events"),
    Permission("estimator", "create", "events.k8s.io", "events"),
    *(Permission("estimator", verb, "", "nodes") for verb in ("get", "patch")),
    Permission("estimator", "list", "", "pods"),
    Permission("estimator", "create", "", "pods/eviction"),
    Permission("rebalancer", "create", "", "pods/eviction"),
    Permission("rebalancer", "patch", "", "nodes"),
]
_FOR_CLUSTER_API = [
    *(Permission("estimator", verb, "cluster.x-k8s.io", "machinedeployments/scale") for verb in ("get", "patch")),
    *(Permission("estimator", verb, "cluster.x-k8s.io", "machines") for verb in ("list", "patch")),
]


async def _for_optional_kinds(api: ApiClient) -> list[Permission]:
    """For those that this cluster has."""
    discovery, needed = Discovery(api), []
    for source in SOURCES:
        if source.has_a_status_of_ours and (versions := await discovery.serving(source)):
            resource = f"{source.plural}/status"
            with contextlib.suppress(ApiError):  # `doctor` names a kind that cannot be read anyway
                if source.kind == "PodGroup" and not await discovery.has(versions[0], resource):
                    resource = source.plural
            needed.append(Permission("watcher", "patch", source.group, resource))
    return needed + (_FOR_CLUSTER_API if await discovery.serving(MACHINE_DEPLOYMENTS) else [])


async def denied(api: ApiClient, lease_namespace: str, cluster_name: str) -> list[Permission]:
    """Raises ApiError."""

    async def allowed(permission: Permission) -> bool:
        resource, _, subresource = permission.resource.partition("/")
        asked = {"verb": permission.verb, "group": permission.group, "resource": resource, "subresource": subresource}
        if resource == "leases":
            asked |= {"namespace": lease_namespace, "name": lease_name(cluster_name)}
        reply = await api.send("POST", _REVIEWS, msgspec.json.encode({"spec": {"resourceAttributes": asked}}))
        if not reply.ok:
            raise ApiError(_REVIEWS, reply, "write")
        return bool(msgspec.json.decode(reply.body)["status"]["allowed"])

    needed = [*PERMISSIONS, *await _for_optional_kinds(api)]
    answers = await asyncio.gather(*map(allowed, needed))
    return [permission for permission, answer in zip(needed, answers, strict=True) if not answer]
