"""The DefaultEvictor: which pods are never evicted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Literal

from msgspec import field

from berth.engine.state.budgets import budgets_of
from berth.engine.state.cluster import Cluster
from berth.model.duration import parse_duration
from berth.model.errors import BadInput
from berth.model.pod import SYSTEM_CRITICAL, Pod
from berth.model.selectors import Selector, parse_selector
from berth.model.strict import Strict
from berth.model.wire.selectors import LabelSelector, selector
from berth.plugins.claims import claims_of

_EVICT, _PREFERS_NOT = "descheduler.alpha.kubernetes.io/evict", "descheduler.alpha.kubernetes.io/prefer-no-eviction"


class Threshold(Strict, frozen=True):
    name: str = ""
    value: int | None = None


class ClassName(Strict, frozen=True):
    name: str


class ClaimProtection(Strict, frozen=True):
    protected_storage_classes: tuple[ClassName, ...] = ()


class ProtectionConfig(Strict, frozen=True):
    claims: ClaimProtection = field(default=ClaimProtection(), name="PodsWithPVC")


class PodProtections(Strict, frozen=True):
    default_disabled: tuple[
        Literal["PodsWithLocalStorage", "DaemonSetPods", "SystemCriticalPods", "FailedBarePods"], ...
    ] = ()
    extra_enabled: tuple[Literal["PodsWithPVC", "PodsWithoutPDB", "PodsWithResourceClaims"], ...] = ()
    config: ProtectionConfig = ProtectionConfig()


class EvictorArgs(Strict, frozen=True):
    node_selector: str = ""
    label_selector: LabelSelector | None = None
    namespace_label_selector: LabelSelector | None = None
    priority_threshold: Threshold = Threshold()
    node_fit: bool = True
    min_replicas: int = 0
    min_pod_age: str = "0"
    no_eviction_policy: Literal["", "Preferred", "Mandatory"] = ""
    pod_protections: PodProtections = PodProtections()
    evict_local_storage_pods: bool = False
    evict_daemon_set_pods: bool = False
    evict_system_critical_pods: bool = False
    evict_failed_bare_pods: bool = False
    ignore_pvc_pods: bool = False
    ignore_pods_without_pdb: bool = field(default=False, name="ignorePodsWithoutPDB")

    def __post_init__(self) -> None:
        parse_duration(self.min_pod_age)
        parse_selector(self.node_selector)


def optional_selector(written: LabelSelector | None) -> Selector:
    return Selector() if written is None else selector(written)


class Protections:
    def __init__(self, args: EvictorArgs, cluster: Cluster, priorities: Mapping[str, int], now: float) -> None:
        self.args, self._cluster, self._born_by = args, cluster, now - parse_duration(args.min_pod_age)
        self.target_nodes = parse_selector(args.node_selector)
        self._pods = optional_selector(args.label_selector)
        self._namespaces = optional_selector(args.namespace_label_selector)
        self._lifted, self._added = args.pod_protections.default_disabled, args.pod_protections.extra_enabled
        threshold = args.priority_threshold
        if threshold.name and threshold.name not in priorities:
            raise BadInput(f'there is no PriorityClass "{threshold.name}"', "DefaultEvictor", "priorityThreshold")
        self._threshold = (
            priorities.get(threshold.name, SYSTEM_CRITICAL) if threshold.value is None else threshold.value
        )
        residents = cluster.residents.values() if args.min_replicas else ()
        pods = (resident.pod for resident in residents if not resident.reserved)
        self._replicas = Counter((pod.namespace, pod.owner) for pod in pods)

    def blocking_reason(self, pod: Pod) -> str:
        if pod.terminating:
            return "it is terminating"
        if pod.mirror:
            return "it is a mirror pod"
        if _EVICT in pod.annotations:
            return ""
        return next((why for holds, why in self._rules(pod) if holds), "")

    def _rules(self, pod: Pod) -> Iterator[tuple[object, str]]:
        args, lifted, added = self.args, self._lifted, self._added
        failed_may_go = pod.phase == "Failed" and (args.evict_failed_bare_pods or "FailedBarePods" in lifted)
        yield not (pod.owner or failed_may_go), "it has no controller to make it again"
        if not (args.evict_daemon_set_pods or "DaemonSetPods" in lifted):
            yield pod.owner and pod.owner.kind == "DaemonSet", "it belongs to a DaemonSet"
        if not (args.evict_system_critical_pods or "SystemCriticalPods" in lifted):
            yield pod.priority >= min(self._threshold, SYSTEM_CRITICAL), "its priority is at or above the threshold"
        yield (
            pod.local_storage and not (args.evict_local_storage_pods or "PodsWithLocalStorage" in lifted),
            "it has local storage",
        )
        if pod.claims and (args.ignore_pvc_pods or "PodsWithPVC" in added):
            classes = {protected.name for protected in args.pod_protections.config.claims.protected_storage_classes}
            yield (
                not classes or any(claim.storage_class in classes for claim in claims_of(pod, self._cluster)),
                "it has a volume claim",
            )
        yield pod.resource_claims and "PodsWithResourceClaims" in added, "it has a resource claim"
        if args.ignore_pods_without_pdb or "PodsWithoutPDB" in added:
            yield not budgets_of(pod, self._cluster), "it has no PodDisruptionBudget"
        yield pod.unsupported, "berth could not place its replacement"
        yield args.no_eviction_policy == "Mandatory" and _PREFERS_NOT in pod.annotations, "it prefers not to be evicted"
        yield not self._pods.matches(pod.labels), "the evictor's labelSelector leaves it out"
        yield (
            not self._namespaces.matches(self._cluster.namespace_labels(pod.namespace)),
            "the evictor leaves its namespace out",
        )
        yield (
            self._replicas[pod.namespace, pod.owner] < args.min_replicas,
            "its controller has fewer pods than minReplicas",
        )
        yield args.min_pod_age != "0" and (pod.started or pod.created) > self._born_by, "it is younger than minPodAge"
