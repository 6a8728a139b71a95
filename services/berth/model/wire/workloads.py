"""The objects that own or select pods."""

from __future__ import annotations

from typing import Annotated, Literal, TypeVar

from msgspec import Meta, field, structs

from berth.model.errors import BadInput
from berth.model.selectors import NOTHING, Selector
from berth.model.wire.base import Metadata, OwnerReference, Parser, Resource, Wire
from berth.model.wire.decoding import NotingParser
from berth.model.wire.pod import build_pod
from berth.model.wire.pod_schema import PodJson, PodSpec, PodTemplate
from berth.model.wire.rules import Toleration
from berth.model.wire.selectors import LabelSelector, selector
from berth.model.workloads import (
    Controller,
    DaemonSet,
    DisruptionBudget,
    ReplicationController,
    Service,
)

C = TypeVar("C", bound=Controller)
Natural = Annotated[int, Meta(ge=0, lt=2**31)]
CountOrShare = Natural | Annotated[str, Meta(pattern="^[0-9]{1,3}%$")]


def namespace_of(written: Resource) -> str:
    return written.metadata.namespace or "default"


class PlainSelectorSpec(Wire):
    selector: dict[str, str] = {}


class ServiceJson(Resource):
    spec: PlainSelectorSpec = field(default_factory=PlainSelectorSpec)


def build_service(written: ServiceJson) -> Service:
    chosen = Selector.of(written.spec.selector) if written.spec.selector else None
    return Service(name=written.metadata.name, namespace=namespace_of(written), selector=chosen)


class TemplateLabels(Wire):
    metadata: Metadata = field(default_factory=Metadata)


class ReplicationControllerSpec(PlainSelectorSpec):
    template: TemplateLabels = field(default_factory=TemplateLabels)


class ReplicationControllerJson(Resource, kw_only=True):
    spec: ReplicationControllerSpec


def build_replication_controller(written: ReplicationControllerJson) -> ReplicationController:
    chosen = Selector.of(written.spec.selector or written.spec.template.metadata.labels)
    return ReplicationController(name=written.metadata.name, namespace=namespace_of(written), selector=chosen)


class ControllerSpec(Wire):
    selector: LabelSelector


class ControllerJson(Resource, kw_only=True):
    spec: ControllerSpec


def controller_parser(kind: type[C]) -> Parser[ControllerJson]:
    def build(written: ControllerJson) -> C:
        chosen = selector(written.spec.selector)
        return kind(name=written.metadata.name, namespace=namespace_of(written), selector=chosen)

    return Parser(ControllerJson, build)


class DaemonSetSpec(Wire):
    unread = "selector updateStrategy minReadySeconds revisionHistoryLimit"

    template: PodTemplate


class DaemonSetJson(Resource, kw_only=True):
    unread = "status"

    spec: DaemonSetSpec


def with_daemon_tolerations(spec: PodSpec) -> PodSpec:
    """With those that the DaemonSet controller adds."""
    conditions = ["disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"]
    conditions += ["network-unavailable"] if spec.host_network else []
    added = [
        Toleration(f"node.kubernetes.io/{state}", "Exists", "", "NoExecute") for state in ("not-ready", "unreachable")
    ]
    added += [Toleration(f"node.kubernetes.io/{condition}", "Exists", "", "NoSchedule") for condition in conditions]
    return structs.replace(spec, tolerations=(*spec.tolerations, *added))


def build_daemon_set(written: DaemonSetJson) -> DaemonSet:
    name, namespace, template = written.metadata.name, namespace_of(written), written.spec.template
    owner = OwnerReference("apps/v1", "DaemonSet", name, written.metadata.uid, controller=True)
    metadata = structs.replace(template.metadata, name=name, namespace=namespace, owner_references=(owner,))
    spec = with_daemon_tolerations(template.spec)
    try:
        return DaemonSet(name=name, namespace=namespace, template=build_pod(PodJson(metadata, spec=spec)))
    except BadInput as error:
        raise error.within("spec.template") from None


class BudgetSpec(Wire):
    unread = ""

    selector: LabelSelector | None = None
    min_available: CountOrShare | None = None
    max_unavailable: CountOrShare | None = None
    unhealthy_pod_eviction_policy: Literal["IfHealthyBudget", "AlwaysAllow"] = "IfHealthyBudget"


class BudgetStatus(Wire):
    observed_generation: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    disruptions_allowed: int | None = None
    disrupted_pods: dict[str, str] = {}


class BudgetMetadata(Metadata):
    unread = "selfLink deletionGracePeriodSeconds finalizers managedFields clusterName"

    generation: int = 0


class BudgetJson(Resource):
    unread = ""

    metadata: BudgetMetadata
    spec: BudgetSpec = field(default_factory=BudgetSpec)
    status: BudgetStatus = field(default_factory=BudgetStatus)


def build_budget(written: BudgetJson) -> DisruptionBudget:
    chosen, status = selector(written.spec.selector), written.status
    if written.api_version == "policy/v1beta1" and not chosen.requirements:
        chosen = NOTHING  # only since policy/v1 does an empty selector match every pod
    return DisruptionBudget(
        name=written.metadata.name,
        namespace=namespace_of(written),
        selector=chosen,
        allowed=status.disruptions_allowed or 0,
        disrupted=tuple(sorted(status.disrupted_pods)),
        unhealthy_policy=written.spec.unhealthy_pod_eviction_policy,
        current_healthy=status.current_healthy,
        desired_healthy=status.desired_healthy,
        min_available=written.spec.min_available,
        max_unavailable=written.spec.max_unavailable,
        stale=status.observed_generation < written.metadata.generation,
    )


parse_service = Parser(ServiceJson, build_service)
parse_replication_controller = Parser(ReplicationControllerJson, build_replication_controller)
parse_daemon_set = NotingParser(DaemonSetJson, build_daemon_set)
parse_budget = Parser(BudgetJson, build_budget)
