"""ResourceQuotas, as the API server applies them to new pods and volume claims."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from berth.controllers.device_quotas import CLAIM_COUNT, DeviceUsage
from berth.controllers.limit_ranges import limits_of
from berth.controllers.schema import QuotaJson, ScopeRequirement
from berth.model.pod import CPU, EPHEMERAL_STORAGE, MEMORY, Pod
from berth.model.quantity import amount, amounts, spell
from berth.model.selectors import Requirement
from berth.model.storage import VolumeClaim
from berth.model.wire.pod_schema import PodSpec

Usage = Counter[str]  # by the names that a quota has under `hard`

_BY_CLASS = ".storageclass.storage.k8s.io/"
_CLAIMS = "persistentvolumeclaims"
_MUST_BE_STATED = {"cpu", "memory", "requests.cpu", "requests.memory", "limits.cpu", "limits.memory"}


@dataclass
class _Quota:
    name: str
    scopes: list[ScopeRequirement]
    hard: dict[str, int]
    used: Usage
    counted_objects: set[str]  # of workloads, such as count/jobs.batch. Only a status tells how many there are.


@dataclass
class _Charge:
    quota: _Quota
    usage: Usage


class Quotas:
    """The model of a pod has no limits, so `spec_of` gives its spec, or its template's, where that is known."""

    def __init__(
        self,
        written: Iterable[QuotaJson],
        pods: Iterable[Pod],
        claims: Iterable[VolumeClaim],
        spec_of: Callable[[Pod], PodSpec | None],
        devices: DeviceUsage,
    ) -> None:
        self._spec_of, self._devices = spec_of, devices
        self._written: dict[str, list[QuotaJson]] = {}
        for quota in written:
            self._written.setdefault(quota.metadata.namespace, []).append(quota)
        self._existing: dict[str, list[Pod | VolumeClaim]] = {namespace: [] for namespace in self._written}
        for objects in (pods, claims) if self._written else ():
            for obj in objects:
                if obj.namespace in self._existing:
                    self._existing[obj.namespace].append(obj)
        self._quotas: dict[str, list[_Quota]] = {}  # by namespace, once it has been asked about
        self._charges: dict[str, list[_Charge]] = {}  # by the UID of a pod that was admitted here

    def admit(self, new: Pod | VolumeClaim, spec: PodSpec | None = None) -> str:
        """Charge for the object, or say why it is refused."""
        if new.namespace not in self._written:
            return ""
        charges = self._charges_for(new, spec, self._quotas_in(new.namespace))
        for charge in charges:
            if objection := (spec and _unstated(charge.quota, spec)) or _excess(charge):
                return objection
        for charge in charges:
            charge.quota.used += charge.usage
        if isinstance(new, Pod):
            self._charges[new.uid] = charges
        return ""

    def admit_objects(self, namespace: str, resources: Sequence[str]) -> str:
        """Charge for one object of each resource, or say why one is refused."""
        usage = Counter(f"count/{resource}" for resource in resources)
        quotas = self._quotas_in(namespace) if namespace in self._written else []
        charges = [_Charge(quota, Counter({name: usage[name] for name in quota.counted_objects})) for quota in quotas]
        if objection := next(filter(None, map(_excess, charges)), ""):
            return objection
        for charge in charges:
            charge.quota.used += charge.usage
        return ""

    def release(self, pod: Pod) -> bool:
        """Whether that freed anything."""
        if pod.namespace not in self._written:
            return False
        charges = self._charges.pop(pod.uid, None)
        if charges is None:
            charges = self._charges_for(pod, self._spec_of(pod), self._quotas_in(pod.namespace))
        for charge in charges:
            charge.quota.used -= charge.usage
        return bool(charges)

    def applies_to(self, namespace: str) -> bool:
        return namespace in self._written

    def warnings(self) -> Iterator[str]:
        """Of the quotas that were used."""
        for namespace, quotas in self._quotas.items():
            for quota in quotas:
                others = sorted(name for name in quota.hard.keys() - quota.counted_objects if not _is_counted(name))
                if others:
                    yield f"ResourceQuota {namespace}/{quota.name}: berth does not count {', '.join(others)}"

    def _quotas_in(self, namespace: str) -> list[_Quota]:
        if namespace not in self._quotas:
            self._quotas[namespace] = [self._at_the_start(written) for written in self._written[namespace]]
        return self._quotas[namespace]

    def _at_the_start(self, written: QuotaJson) -> _Quota:
        """What the status does not tell is added up from the input."""
        spec = written.spec
        scopes = [*map(ScopeRequirement, spec.scopes), *spec.scope_selector.match_expressions]
        hard = {name: amount(_resource(name), quantity) for name, quantity in spec.hard.items()}
        stated = {name: amount(_resource(name), quantity) for name, quantity in written.status.used.items()}
        counted = {name for name in hard.keys() & stated.keys() if name.endswith((".apps", ".batch"))}
        quota = _Quota(written.metadata.name, scopes, hard, Counter(), counted)
        if not scopes:
            quota.used += self._devices.of_other_claims(written.metadata.namespace)
        for obj in self._existing[written.metadata.namespace] if hard.keys() - stated.keys() else ():
            for charge in self._charges_for(obj, self._spec_of(obj) if isinstance(obj, Pod) else None, [quota]):
                quota.used.update(charge.usage)
        quota.used = Counter({**quota.used, **stated})
        return quota

    def _charges_for(self, obj: Pod | VolumeClaim, spec: PodSpec | None, quotas: Sequence[_Quota]) -> list[_Charge]:
        if isinstance(obj, Pod):
            usage = _pod_usage(obj, spec) + self._devices.of_pod(obj)
            covering = [quota for quota in quotas if all(_has_scope(obj, spec, scope) for scope in quota.scopes)]
        else:
            usage = _claim_usage(obj)
            covering = [quota for quota in quotas if all(_claim_has_scope(obj, scope) for scope in quota.scopes)]
        return [_Charge(quota, Counter({name: usage[name] for name in quota.hard})) for quota in covering]


def _resource(name: str) -> str:
    """Whose units the amounts under this name have."""
    return name.rpartition(_BY_CLASS)[2].removeprefix("requests.").removeprefix("limits.")


def _is_counted(name: str) -> bool:
    known = (CLAIM_COUNT, CPU, MEMORY, EPHEMERAL_STORAGE, "pods", "count/pods", _CLAIMS, f"count/{_CLAIMS}")
    return name in known or name.startswith(("requests.", "limits.", "hugepages-")) or ".k8s.io/" in name


def _pod_usage(pod: Pod, spec: PodSpec | None) -> Usage:
    if pod.finished:
        return Counter({"count/pods": 1})
    usage = Counter({"pods": 1, "count/pods": 1})
    for resource, units in pod.demand.requests:
        usage[f"requests.{resource}"] = units
        if "/" not in resource:  # a quota on an extended resource has no effect without the prefix
            usage[resource] = units
    for resource, units in limits_of(spec).items() if spec else ():
        if resource in (CPU, MEMORY, EPHEMERAL_STORAGE):
            usage[f"limits.{resource}"] = units
    return usage


def _claim_usage(claim: VolumeClaim) -> Usage:
    usage = {_CLAIMS: 1, "requests.storage": claim.size}
    by_class = {f"{claim.storage_class}{_BY_CLASS}{name}": units for name, units in usage.items()}
    return Counter(usage | by_class | {f"count/{_CLAIMS}": 1})


def _has_scope(pod: Pod, spec: PodSpec | None, scope: ScopeRequirement) -> bool:
    match scope.scope_name:
        case "Terminating" | "NotTerminating":
            has_deadline = spec is not None and spec.active_deadline_seconds is not None
            return has_deadline == (scope.scope_name == "Terminating")
        case "BestEffort" | "NotBestEffort":
            return _is_best_effort(pod, spec) == (scope.scope_name == "BestEffort")
        case "PriorityClass":
            return Requirement("", scope.operator, scope.values).accepts(pod.priority_class or None)
        case "CrossNamespacePodAffinity":
            terms = (*pod.shape.affinity, *pod.shape.anti_affinity, *pod.shape.pod_preferences)
            return any(term.pods.namespace_selector or term.pods.namespaces != (pod.namespace,) for term in terms)
    return False


def _is_best_effort(pod: Pod, spec: PodSpec | None) -> bool:
    """It has neither a request nor a limit for CPU or memory. Its overhead does not count."""
    limits, overhead = (limits_of(spec), amounts(spec.overhead or {})) if spec else ({}, {})
    return all(max(pod.demand.of(name), limits.get(name, 0)) <= overhead.get(name, 0) for name in (CPU, MEMORY))


def _claim_has_scope(claim: VolumeClaim, scope: ScopeRequirement) -> bool:
    has_class = Requirement("", scope.operator, scope.values).accepts(claim.attributes_class or None)
    return scope.scope_name == "VolumeAttributesClass" and has_class


def _unstated(quota: _Quota, spec: PodSpec) -> str:
    """A quota on CPU or memory needs every container to state them, unless the pod does."""
    if spec.resources and (spec.resources.requests or spec.resources.limits):
        return ""
    missing = []
    for name in sorted(quota.hard.keys() & _MUST_BE_STATED):
        lacking = [
            container.name
            for container in (*spec.containers, *spec.init_containers)
            if _resource(name) not in container.resources.limits
            and (name.startswith("limits.") or _resource(name) not in container.resources.requests)
        ]
        if lacking:
            missing.append(f"{name} for: {','.join(sorted(lacking))}")
    return f"failed quota: {quota.name}: must specify {'; '.join(missing)}" if missing else ""


def _excess(charge: _Charge) -> str:
    """In the API server's words."""
    quota = charge.quota
    over = sorted(name for name, units in charge.usage.items() if units and quota.used[name] + units > quota.hard[name])
    if not over:
        return ""
    requested, used, limited = (
        ",".join(f"{name}={spell(_resource(name), by_name[name])}" for name in over)
        for by_name in (charge.usage, quota.used, quota.hard)
    )
    return f"exceeded quota: {quota.name}, requested: {requested}, used: {used}, limited: {limited}"
