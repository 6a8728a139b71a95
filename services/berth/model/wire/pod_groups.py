"""The PodGroups of scheduler-plugins, Volcano and Kubernetes (v1alpha2, v1alpha3 and v1beta1), and Kueue's Topology."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import field

from berth.model.errors import BadInput
from berth.model.wire.base import UNKNOWN_FIELDS, Parser, Resource, Wire
from berth.model.wire.decoding import NotingParser
from berth.model.wire.pod import GANG_TOPOLOGY, KUEUE_PREFERRED, KUEUE_REQUIRED, preferred_topology
from berth.model.wire.pod_schema import Int32, PreemptionPolicy
from berth.model.wire.selectors import Name
from berth.model.wire.workloads import Natural, namespace_of
from berth.model.workloads import KueueTopology, PodGroup


class Empty(Wire):
    unread = ""


class GangPolicy(Wire):
    unread = ""

    min_count: Natural = 1


class SchedulingPolicy(Wire):
    unread = ""

    basic: Empty | None = None
    gang: GangPolicy | None = None

    def __post_init__(self) -> None:
        if self.basic and self.gang:
            raise BadInput("give either basic or gang, not both")


class TopologyConstraint(Wire):
    unread = ""

    key: Name


class SchedulingConstraints(Wire):
    unread = ""

    topology: tuple[TopologyConstraint, ...] = ()


class DisruptionMode(Wire):
    unread = "single"

    all: Empty | None = None


class PodGroupSpec(Wire):
    """The union of all forms. Fields that bear on scheduling but are not supported are left out, so they warn."""

    unread = "minResources priorityClassName podGroupTemplateRef workloadRef"

    min_member: Natural = 1
    min_task_member: dict[str, Natural] = {}
    queue: str = ""
    schedule_timeout_seconds: Natural = 0
    scheduling_policy: SchedulingPolicy = field(default_factory=SchedulingPolicy)
    scheduling_constraints: SchedulingConstraints = field(default_factory=SchedulingConstraints)
    disruption_mode: DisruptionMode | str = "Pod"  # a string in v1alpha2
    priority: Int32 | None = None
    preemption_policy: PreemptionPolicy | None = None
    unknown_fields: tuple[str, ...] = field(default=(), name=UNKNOWN_FIELDS)

    @property
    def disrupted_together(self) -> bool:
        mode = self.disruption_mode
        return mode != "Pod" if isinstance(mode, str) else mode.all is not None

    @property
    def min_per_role(self) -> tuple[tuple[str, int], ...]:
        """Volcano heeds none if they exceed `minMember`, as those that its controller writes for an elastic Job do."""
        if sum(self.min_task_member.values()) > self.min_member:
            return ()
        return tuple(sorted((role, count) for role, count in self.min_task_member.items() if count))


class PodGroupJson(Resource):
    spec: PodGroupSpec = field(default_factory=PodGroupSpec)


def build_pod_group(written: PodGroupJson) -> PodGroup:
    spec, annotations = written.spec, written.metadata.annotations or {}
    policy, topology = spec.scheduling_policy, spec.scheduling_constraints.topology
    required = annotations.get(GANG_TOPOLOGY) or annotations.get(KUEUE_REQUIRED, "")
    return PodGroup(
        name=written.metadata.name,
        namespace=namespace_of(written),
        min_members=max(1, policy.gang.min_count if policy.gang else spec.min_member),
        timeout=float(spec.schedule_timeout_seconds),
        topology_key=topology[0].key if topology else required,
        basic=policy.basic is not None,
        priority=spec.priority,
        queue=spec.queue,
        preempts=spec.preemption_policy != "Never",
        unknown_fields=(*spec.unknown_fields, *_unsupported_values(spec)),
        min_per_role=spec.min_per_role,
        disrupted_together=spec.disrupted_together,
        preferred_topology=preferred_topology(annotations) or tuple(annotations.get(KUEUE_PREFERRED, "").split()),
    )


def _unsupported_values(spec: PodGroupSpec) -> Iterator[str]:
    if len(spec.scheduling_constraints.topology) > 1:  # which Kubernetes does not allow yet
        yield "spec.schedulingConstraints.topology[1]"


parse_pod_group = NotingParser(PodGroupJson, build_pod_group)


class TopologyLevel(Wire):
    unread = ""

    node_label: Name


class TopologySpec(Wire):
    unread = ""

    levels: tuple[TopologyLevel, ...] = ()


class TopologyJson(Resource):
    spec: TopologySpec = field(default_factory=TopologySpec)


def build_topology(written: TopologyJson) -> KueueTopology:
    return KueueTopology(name=written.metadata.name, levels=tuple(level.node_label for level in written.spec.levels))


parse_topology = Parser(TopologyJson, build_topology)
