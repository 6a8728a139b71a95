"""Shares out the devices for a pod's extended resources among its containers.

Containers that run side by side each have a request of their own. An init container borrows the requests of those that
start after it, as it does their resources, so the claim asks for no more than the pod's effective request.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import field

from berth.cluster.claim_json import JsonObject
from berth.model.quantity import Quantity, amount
from berth.model.wire.base import Wire
from berth.model.writes import ExtendedResource


class _Resources(Wire):
    requests: dict[str, Quantity] = {}


class _Container(Wire):
    name: str
    restart_policy: str = ""
    resources: _Resources = field(default_factory=_Resources)


class _Spec(Wire):
    containers: tuple[_Container, ...]
    init_containers: tuple[_Container, ...] = ()


class PodContainers(Wire):
    spec: _Spec


class SharedOut(NamedTuple):
    requests: list[JsonObject]  # for the claim's spec
    mappings: list[JsonObject]  # for the pod's status


class _Request(NamedTuple):
    name: str
    devices: int
    container_index: int


def share_out(pod: PodContainers, resources: Sequence[ExtendedResource]) -> SharedOut:
    shared = SharedOut([], [])
    for index, resource in enumerate(resources):
        requests, users = _requests_for(pod.spec, resource, f"unshared-request-{index}")
        for request in requests:
            exactly = {
                "deviceClassName": resource.device_class,
                "allocationMode": "ExactCount",
                "count": request.devices,
            }
            shared.requests.append({"name": request.name, "exactly": exactly})
        for container, request_name in users:
            shared.mappings.append(
                {"containerName": container, "resourceName": resource.name, "requestName": request_name}
            )
    return shared


def _requests_for(
    spec: _Spec, resource: ExtendedResource, name_for_the_rest: str
) -> tuple[list[_Request], list[tuple[str, str]]]:
    """The requests, and pairs of a container's name and that of a request which it uses."""
    containers = (*spec.init_containers, *spec.containers)
    requests: list[_Request] = []
    users: list[tuple[str, str]] = []
    borrowers: list[tuple[int, int]] = []  # the index of each init container, and how many devices it wants
    for index, container in enumerate(containers):
        asked = container.resources.requests
        if not (wanted := amount(resource.name, asked.get(resource.name, 0))):
            continue
        if index < len(spec.init_containers) and container.restart_policy != "Always":
            borrowers.append((index, wanted))
        else:
            name = f"container-{index}-request-{sorted(asked).index(resource.name)}"  # as kube-scheduler names it
            requests.append(_Request(name, wanted, index))
            users.append((container.name, name))
    if (rest := resource.count - sum(request.devices for request in requests)) > 0:
        requests.append(_Request(name_for_the_rest, rest, len(containers)))
    for index, wanted in borrowers:
        idle = [request for request in requests if request.container_index > index]
        users += [(containers[index].name, request.name) for request in _enough_of(idle, wanted)]
    return requests, users


def _enough_of(requests: list[_Request], wanted: int) -> list[_Request]:
    """The smallest one that will do alone, or else the largest few."""
    ascending = sorted(requests, key=lambda request: request.devices)
    chosen: list[_Request] = []
    while wanted > 0 and ascending:
        request = next((request for request in ascending if request.devices >= wanted), ascending[-1])
        ascending.remove(request)
        chosen.append(request)
        wanted -= request.devices
    return chosen
