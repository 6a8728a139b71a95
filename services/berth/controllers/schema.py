"""The fields of Kubernetes' own objects that make pods, or say how many there may be."""

from __future__ import annotations

from typing import Literal

from msgspec import field

from berth.model.quantity import Quantity
from berth.model.wire.base import Condition, Resource, Wire
from berth.model.wire.pod_groups import SchedulingConstraints
from berth.model.wire.pod_schema import PodTemplate
from berth.model.wire.pod_volumes import Present
from berth.model.wire.rules import Count
from berth.model.wire.selectors import LabelSelector
from berth.model.wire.volumes import ClaimJson
from berth.model.wire.workloads import CountOrShare, Natural


class RollingUpdateJson(Wire):
    unread = ""

    max_surge: CountOrShare | None = None
    max_unavailable: CountOrShare | None = None
    partition: Natural | None = None


class Strategy(Wire):
    unread = ""

    type: Literal["", "RollingUpdate", "Recreate", "OnDelete"] = ""
    rolling_update: RollingUpdateJson = field(default_factory=RollingUpdateJson)


class Ordinals(Wire):
    start: Natural = 0


class JobGang(Wire):
    min_count: Count | None = None  # by default, the Job's parallelism


class JobSchedulingPolicy(Wire):
    gang: JobGang | None = None


class JobScheduling(Wire):
    unread = "disruptionMode"

    scheduling_policy: JobSchedulingPolicy = field(default_factory=JobSchedulingPolicy)
    scheduling_constraints: SchedulingConstraints = field(default_factory=SchedulingConstraints)
    resource_claims: tuple[Present, ...] = ()


class WorkloadSpec(Wire):
    """The union of Deployment, ReplicaSet, StatefulSet, DaemonSet and Job."""

    unread = """minReadySeconds revisionHistoryLimit progressDeadlineSeconds
        persistentVolumeClaimRetentionPolicy activeDeadlineSeconds podFailurePolicy successPolicy backoffLimit
        backoffLimitPerIndex maxFailedIndexes manualSelector ttlSecondsAfterFinished completionMode
        podReplacementPolicy managedBy"""

    template: PodTemplate | None = None
    selector: LabelSelector | None = None
    replicas: Natural | None = None
    paused: bool = False
    strategy: Strategy = field(default_factory=Strategy)
    update_strategy: Strategy = field(default_factory=Strategy)
    volume_claim_templates: tuple[ClaimJson, ...] = ()
    service_name: str = ""
    ordinals: Ordinals = field(default_factory=Ordinals)
    pod_management_policy: Literal["", "OrderedReady", "Parallel"] = ""
    parallelism: Natural = 1
    completions: Natural | None = None
    suspend: bool = False
    scheduling: JobScheduling | None = None


class WorkloadStatus(Wire):
    observed_generation: int = 0
    replicas: int = 0
    updated_replicas: int = 0
    updated_number_scheduled: int = 0
    succeeded: int = 0
    update_revision: str = ""
    conditions: tuple[Condition, ...] = ()


class WorkloadJson(Resource, kw_only=True):
    unread = ""

    spec: WorkloadSpec
    status: WorkloadStatus = field(default_factory=WorkloadStatus)


class JobTemplate(Wire):
    unread = "metadata"

    spec: WorkloadSpec


class CronJobSpec(Wire):
    unread = """schedule timeZone startingDeadlineSeconds concurrencyPolicy successfulJobsHistoryLimit
        failedJobsHistoryLimit"""

    job_template: JobTemplate
    suspend: bool = False


class CronJobJson(Resource, kw_only=True):
    unread = "status"

    spec: CronJobSpec


class ScaleTarget(Wire):
    name: str
    kind: str = "Deployment"


class AutoscalerSpec(Wire):
    """The union of a HorizontalPodAutoscaler and KEDA's ScaledObject."""

    scale_target_ref: ScaleTarget
    min_replicas: Natural = 1
    max_replicas: Natural | None = None
    min_replica_count: Natural = 0
    max_replica_count: Natural = 100


class AutoscalerJson(Resource, kw_only=True):
    spec: AutoscalerSpec


Scope = Literal[
    "Terminating",
    "NotTerminating",
    "BestEffort",
    "NotBestEffort",
    "PriorityClass",
    "CrossNamespacePodAffinity",
    "VolumeAttributesClass",
]


class ScopeRequirement(Wire):
    unread = ""

    scope_name: Scope
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"] = "Exists"
    values: tuple[str, ...] = ()


class ScopeSelector(Wire):
    unread = ""

    match_expressions: tuple[ScopeRequirement, ...] = ()


class QuotaSpec(Wire):
    unread = ""

    hard: dict[str, Quantity] = {}
    scopes: tuple[Scope, ...] = ()
    scope_selector: ScopeSelector = field(default_factory=ScopeSelector)


class QuotaStatus(Wire):
    used: dict[str, Quantity] = {}


class QuotaJson(Resource):
    unread = ""

    spec: QuotaSpec = field(default_factory=QuotaSpec)
    status: QuotaStatus = field(default_factory=QuotaStatus)
