"""Argo's Rollout: a Deployment with other ways to roll out. Every pause is taken to end, and every analysis to pass."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import field
from msgspec.structs import replace

from berth.controllers.adapters.batch import check_size
from berth.controllers.adapters.description import (
    Adapter,
    Description,
    PodSet,
    Reference,
    Replica,
    RollingUpdate,
    Stage,
    StagedUpdate,
    Update,
)
from berth.model.errors import BadInput
from berth.model.wire.base import Resource, Wire
from berth.model.wire.pod_schema import PodTemplate
from berth.model.wire.pod_volumes import Present
from berth.model.wire.rules import Count
from berth.model.wire.selectors import REQUIRED, LabelSelector
from berth.model.wire.workloads import CountOrShare, Natural


class AntiAffinity(Wire):
    required: Present | None = field(default=None, name=REQUIRED)


class CanaryScale(Wire):
    replicas: Natural | None = None
    weight: Natural | None = None


class Step(Wire):
    set_weight: Natural | None = None
    set_canary_scale: CanaryScale | None = None
    experiment: Present | None = None


class TrafficRouting(Wire):
    max_traffic_weight: Count = 100


class Canary(Wire):
    steps: tuple[Step, ...] = ()
    max_surge: CountOrShare = "25%"
    max_unavailable: CountOrShare = "25%"
    traffic_routing: TrafficRouting | None = None
    dynamic_stable_scale: bool = False
    anti_affinity: AntiAffinity = field(default_factory=AntiAffinity)


class BlueGreen(Wire):
    preview_replica_count: Natural | None = None
    anti_affinity: AntiAffinity = field(default_factory=AntiAffinity)


class Strategy(Wire):
    unread = ""

    canary: Canary | None = None
    blue_green: BlueGreen | None = None

    @property
    def avoids_old_pods(self) -> bool:
        chosen = self.canary or self.blue_green
        return chosen is not None and chosen.anti_affinity.required is not None


class WorkloadReference(Wire):
    kind: str
    name: str
    scale_down: str = ""


class RolloutSpec(Wire):
    strategy: Strategy = field(default_factory=Strategy)
    replicas: Natural | None = None
    selector: LabelSelector = field(default_factory=LabelSelector)
    template: PodTemplate | None = None
    workload_ref: WorkloadReference | None = None
    paused: bool = False


class RolloutJson(Resource, kw_only=True):
    spec: RolloutSpec


def describe(written: RolloutJson) -> Description:
    name, spec = written.metadata.name, written.spec
    count = 1 if spec.replicas is None else spec.replicas
    check_size(count, "spec.replicas")
    update = _update(spec, count)
    if spec.template is None:
        if spec.workload_ref is None:
            raise BadInput("it needs template or workloadRef", "spec")
        source = Reference(spec.workload_ref.kind, spec.workload_ref.name)
        missing = f"its template is in {source.kind} {source.name}, which is not in the input"
        return Description((), spec.selector.match_labels, update, [missing], template_from=source)
    return Description(
        replicas=[
            Replica(f"{name}-{index}", [PodSet(name, spec.template, 1, first_index=index)]) for index in range(count)
        ],
        selector=spec.selector.match_labels or spec.template.metadata.labels,
        update=update,
        not_understood=list(_not_understood(spec.strategy)),
        warnings=list(_warnings(spec)),
        avoids_old_pods=spec.strategy.avoids_old_pods,
        revision_label="rollouts-pod-template-hash",
    )


def with_template(written: RolloutJson, template: PodTemplate) -> RolloutJson:
    return replace(written, spec=replace(written.spec, template=template))


def _update(spec: RolloutSpec, count: int) -> RollingUpdate | StagedUpdate | Update:
    canary, blue_green = spec.strategy.canary, spec.strategy.blue_green
    if canary and blue_green:
        raise BadInput("it has both canary and blueGreen", "spec.strategy")
    if spec.paused:
        return Update.ON_DELETE
    if blue_green:
        preview = [Stage(blue_green.preview_replica_count, count)] if blue_green.preview_replica_count else []
        return StagedUpdate([*preview, Stage(count, 0)])
    if not canary:
        raise BadInput("it needs canary or blueGreen", "spec.strategy")
    if canary.traffic_routing:
        return StagedUpdate(list(_traffic_stages(canary, canary.traffic_routing.max_traffic_weight, count)))
    return RollingUpdate.as_a_deployment(canary.max_surge, canary.max_unavailable, count)


def _traffic_stages(canary: Canary, full_weight: int, count: int) -> Iterator[Stage]:
    """With a traffic router, maxSurge has no say: the stable pods all stay, unless they scale with their traffic."""

    def pods_for(weight: int) -> int:
        return -(-count * min(max(weight, 0), full_weight) // full_weight)

    weight, fixed_size = 0, None
    for step in canary.steps:
        if step.set_weight is not None:
            weight = step.set_weight
        elif scale := step.set_canary_scale:
            fixed_size = scale.replicas if scale.weight is None else pods_for(scale.weight)
        else:
            continue
        stable = pods_for(full_weight - weight) if canary.dynamic_stable_scale else count
        yield Stage(pods_for(weight) if fixed_size is None else fixed_size, stable)
    yield Stage(count, 0)


def _not_understood(strategy: Strategy) -> Iterator[str]:
    if strategy.canary and any(step.experiment for step in strategy.canary.steps):
        yield "its experiment steps start pods of their own, which berth does not count"


def _warnings(spec: RolloutSpec) -> Iterator[str]:
    if spec.paused:
        yield "it is paused, so a new template is not rolled out"
    if (source := spec.workload_ref) and source.scale_down in ("onsuccess", "progressively"):
        yield f"{source.kind} {source.name} is taken to keep its pods, though Argo will scale it down"


ARGO_ROLLOUT = Adapter(
    "argoproj.io/v1alpha1", "Rollout", "rollouts", RolloutJson, describe, scalable=True, with_template=with_template
)
