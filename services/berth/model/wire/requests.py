"""A pod's effective requests, by kube-scheduler's arithmetic.

Sums are kept in thousandths and rounded once at the end, so two requests of half a byte make one byte.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import lru_cache

from msgspec import json

from berth.model.bulk import InternTable
from berth.model.errors import BadInput, suggestion
from berth.model.pod import CPU, EPHEMERAL_STORAGE, MEMORY, Requests
from berth.model.quantity import Quantity, from_millis, millis
from berth.model.wire.pod_schema import Container, ContainerStatus, PodSpec, PodStatus, Resources

Millis = dict[str, int]

_SCORED_IF_MISSING = {CPU: 100, MEMORY: 200 * 2**20 * 1000}
_STANDARD = (CPU, MEMORY, EPHEMERAL_STORAGE)

_known = InternTable[Requests]()  # each under itself, and under its spellings
intern_requests = _known.__getitem__
_encode = json.Encoder().encode


def requests_of(spec: PodSpec, status: PodStatus | None) -> Requests:
    if len(spec.containers) > 1 or spec.init_containers or spec.resources or spec.overhead:
        return _any_pod(spec, status)
    requests, limits = (resources := spec.containers[0].resources).requests, resources.limits
    if limits:
        requests = limits | requests
    if status and (status.container_statuses or status.resources) and not _runs_with(requests, status):
        return _any_pod(spec, status)
    try:
        return _one_container(*requests.items())
    except BadInput:
        return _any_pod(spec, status)  # which names the field


def _runs_with(requests: dict[str, Quantity], status: PodStatus) -> bool:
    """Whether the status only repeats the requests of the pod's one container, as it does but during a resize."""
    reports: tuple[PodStatus | ContainerStatus, ...] = status, *status.container_statuses
    for report in reports:
        if report.resources and not report.resources.requests == report.allocated_resources == requests:
            return False
    return not _resize_is_infeasible(status)


@lru_cache(maxsize=4096)
def _one_container(*requests: tuple[str, Quantity]) -> Requests:
    """What `_add_up` gives for the commonest pod, in a fifth of the time."""
    cpu, memory, asked = 100, 200 * 2**20, []
    for resource, quantity in sorted(requests):
        units = from_millis(resource, millis(quantity))
        if resource == CPU:
            cpu = units
        elif resource == MEMORY:
            memory = units
        else:
            _check_name(resource)
        if units:
            asked.append((resource, units))
    return Requests(tuple(asked), cpu, memory)


def _any_pod(spec: PodSpec, status: PodStatus | None) -> Requests:
    """Worked out once for all pods that agree in what `_add_up` reads."""
    parts: list[object] = [spec.resources, spec.overhead, len(spec.containers)]
    for container in spec.containers + spec.init_containers:
        parts.append((container.name, container.resources, container.restart_policy))
    if status:
        parts += _resize_is_infeasible(status), status.resources, status.allocated_resources
        for actual in status.container_statuses + status.init_container_statuses:
            parts.append((actual.name, actual.resources, actual.allocated_resources))
    spelling = _encode(parts)
    return _known.get(spelling) or _known.add(spelling, _add_up(spec, status))


def _add_up(spec: PodSpec, status: PodStatus | None) -> Requests:
    containers = _requests(spec.containers, "spec.containers")
    inits = _requests(spec.init_containers, "spec.initContainers")
    sidecars = [container.sidecar for container in spec.init_containers]
    pod_level = _pod_level(spec.resources, most_at_once(containers, inits, sidecars, {})) if spec.resources else {}
    overhead = _millis(spec.overhead or {}, "spec.overhead")
    held = _held_by_pod(status) if status else None
    infeasible = status is not None and _resize_is_infeasible(status)
    if status and held is None:
        containers = [
            _resized(container, asked, status, infeasible)
            for container, asked in zip(spec.containers, containers, strict=True)
        ]
        inits = [
            _resized(container, asked, status, infeasible) if container.sidecar else asked
            for container, asked in zip(spec.init_containers, inits, strict=True)
        ]
    if pod_level and status and status.resources:
        granted = _granted(status)
        pod_level = _at_pod_level(granted if infeasible else _max(pod_level, granted))

    def total(if_missing: Millis) -> Millis:
        of_containers = most_at_once(containers, inits, sidecars, if_missing)
        if held is not None:
            of_containers = held if infeasible else _max(of_containers, held)
        return _sum(of_containers | pod_level, overhead)

    real = total({})
    scored = total({name: amount for name, amount in _SCORED_IF_MISSING.items() if not (pod_level and name in real)})
    requests = tuple((name, from_millis(name, amount)) for name, amount in sorted(real.items()) if amount)
    scored_cpu, scored_memory = from_millis(CPU, scored.get(CPU, 0)), from_millis(MEMORY, scored.get(MEMORY, 0))
    return intern_requests(Requests(requests, scored_cpu, scored_memory))


def most_at_once(containers: list[Millis], inits: list[Millis], sidecars: list[bool], if_missing: Millis) -> Millis:
    """The most that the containers need at one time. An init container runs beside the sidecars started before it."""
    started: Millis = {}
    peak: Millis = {}
    for asked, sidecar in zip(inits, sidecars, strict=True):
        in_use = _sum(started, if_missing | asked)
        peak = _max(peak, in_use)
        if sidecar:
            started = in_use
    return _max(peak, _sum(started, *(if_missing | asked for asked in containers)))


def _pod_level(resources: Resources, of_containers: Millis) -> Millis:
    """Pod-level requests. With pod-level limits they default to the containers' requests, or else to those limits."""
    defaults = _millis(resources.limits, "spec.resources.limits")
    if defaults:
        defaults |= {name: of_containers[name] for name in (CPU, MEMORY) if name in of_containers}
    return _at_pod_level(defaults | _millis(resources.requests, "spec.resources.requests"))


def _at_pod_level(amounts: Millis) -> Millis:
    return {name: amount for name, amount in amounts.items() if name in (CPU, MEMORY) or name.startswith("hugepages-")}


def _resize_is_infeasible(status: PodStatus) -> bool:
    """The node has refused what the spec now asks for, so the pod will never hold that."""
    for condition in status.conditions:
        if condition.type == "PodResizePending":
            return condition.reason == "Infeasible"
    return False


def _held_by_pod(status: PodStatus) -> Millis | None:
    """Newer kubelets report totals for the pod, which take the place of those of its containers."""
    if status.resources and status.resources.requests and status.allocated_resources:
        return _granted(status)
    return None


def _resized(container: Container, asked: Millis, status: PodStatus, infeasible: bool) -> Millis:
    """During a resize a container is charged the most that it has or wants."""
    for actual in status.container_statuses + status.init_container_statuses:
        if actual.name == container.name and actual.resources:
            return _granted(actual) if infeasible else _max(asked, _granted(actual))
    return asked


def _granted(status: PodStatus | ContainerStatus) -> Millis:
    """The larger of what it runs with and what the node has set aside for it."""
    running_with, allocated = status.resources.requests if status.resources else {}, status.allocated_resources or {}
    if allocated == running_with:
        return _millis(allocated, "status")
    return _max(_millis(running_with, "status"), _millis(allocated, "status"))


def _requests(containers: Iterable[Container], path: str) -> list[Millis]:
    """Each container's requests, which default to its limits."""
    return [
        _millis(container.resources.limits, f"{path}[{index}].resources.limits")
        | _millis(container.resources.requests, f"{path}[{index}].resources.requests")
        for index, container in enumerate(containers)
    ]


def _millis(quantities: Mapping[str, Quantity], path: str) -> Millis:
    parsed = {}
    for resource, quantity in quantities.items():
        try:
            _check_name(resource)
            parsed[resource] = millis(quantity)
        except BadInput as error:
            raise error.within(f"{path}.{resource}") from None
    return parsed


def _check_name(resource: str) -> None:
    if resource not in _STANDARD and "/" not in resource and not resource.startswith("hugepages-"):
        hint = suggestion(resource, _STANDARD) or "; an extended resource has a domain, as in nvidia.com/gpu"
        raise BadInput(f'unknown resource "{resource}"{hint}')


def _sum(first: Millis, *others: Millis) -> Millis:
    total = first.copy()
    for other in others:
        for name, amount in other.items():
            total[name] = total.get(name, 0) + amount
    return total


def _max(first: Millis, *others: Millis) -> Millis:
    most = first.copy()
    for other in others:
        for name, amount in other.items():
            if amount >= most.get(name, 0):
                most[name] = amount
    return most
