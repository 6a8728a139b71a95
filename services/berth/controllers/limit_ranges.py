"""LimitRanges: the defaults that they give a container, and the pods that they refuse."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from msgspec import field
from msgspec.structs import replace

from berth.model.quantity import Quantity, amounts, millis
from berth.model.wire.base import Resource, Wire
from berth.model.wire.pod_schema import Container, PodSpec, Resources
from berth.model.wire.requests import most_at_once


class Limit(Wire):
    unread = ""

    type: str = ""
    max: dict[str, Quantity] = {}
    min: dict[str, Quantity] = {}
    default: dict[str, Quantity] = {}
    default_request: dict[str, Quantity] = {}
    max_limit_request_ratio: dict[str, Quantity] = {}


class LimitRangeSpec(Wire):
    limits: tuple[Limit, ...] = ()


class LimitRangeJson(Resource):
    spec: LimitRangeSpec = field(default_factory=LimitRangeSpec)


def with_defaults(spec: PodSpec, limits: Sequence[Limit]) -> PodSpec:
    return replace(
        spec,
        containers=tuple(_container_with_defaults(container, limits) for container in spec.containers),
        init_containers=tuple(_container_with_defaults(container, limits) for container in spec.init_containers),
    )


def _container_with_defaults(container: Container, limits: Sequence[Limit]) -> Container:
    """Of several defaults for one resource, the first holds."""
    written = container.resources
    resources = Resources(written.limits | written.requests, written.limits)
    for limit in (limit for limit in limits if limit.type == "Container"):
        resources.requests = limit.min | limit.max | limit.default | limit.default_request | resources.requests
        resources.limits = limit.max | limit.default | resources.limits
    return replace(container, resources=resources)


def limits_of(spec: PodSpec) -> dict[str, int]:
    """The pod's effective limits."""
    containers = [amounts(container.resources.limits) for container in spec.containers]
    inits = [amounts(container.resources.limits) for container in spec.init_containers]
    total = most_at_once(containers, inits, [container.sidecar for container in spec.init_containers], {})
    limits = {**total, **amounts(spec.resources.limits if spec.resources else {})}
    overhead = amounts(spec.overhead or {})
    return {resource: amount + overhead.get(resource, 0) for resource, amount in limits.items() if amount}


def objections(spec: PodSpec, requests: Mapping[str, int], limits: Sequence[Limit]) -> Iterator[str]:
    """Why the API server refuses a pod that has got its defaults. `requests` are the pod's effective ones."""
    for container in (*spec.init_containers, *spec.containers):
        own_limits = amounts(container.resources.limits)
        own_requests = own_limits | amounts(container.resources.requests)
        for resource, most in own_limits.items():
            if own_requests[resource] > most:
                limit = container.resources.limits[resource]
                yield f'container "{container.name}" requests more {resource} than its limit of {limit}'
        for rule in (limit for limit in limits if limit.type == "Container"):
            yield from _violations(rule, own_requests, own_limits)
    for rule in (limit for limit in limits if limit.type == "Pod"):
        yield from _violations(rule, requests, limits_of(spec))


def claim_objection(size: int, limits: Sequence[Limit]) -> str:
    """Why the API server refuses a volume claim of this size, if it does."""
    storage = {"storage": size}
    rules = (limit for limit in limits if limit.type == "PersistentVolumeClaim")
    return next((violation for rule in rules for violation in _violations(rule, storage, storage)), "")


def _violations(rule: Limit, requests: Mapping[str, int], limits: Mapping[str, int]) -> Iterator[str]:
    for resource, least in amounts(rule.min).items():
        if requests.get(resource, 0) < least:
            yield f"minimum {resource} usage per {rule.type} is {rule.min[resource]}, by a LimitRange"
    for resource, most in amounts(rule.max).items():
        if resource not in limits or max(limits[resource], requests.get(resource, 0)) > most:
            yield f"maximum {resource} usage per {rule.type} is {rule.max[resource]}, by a LimitRange"
    for resource, ratio in rule.max_limit_request_ratio.items():
        if not limits.get(resource) or 1000 * limits[resource] > millis(ratio) * requests.get(resource, 0):
            yield f"{resource} max limit to request ratio per {rule.type} is {ratio}, by a LimitRange"
