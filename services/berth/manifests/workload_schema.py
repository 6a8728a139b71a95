"""The fields of the objects that make pods."""

from __future__ import annotations

from msgspec import field

from berth.model.wire.base import Condition, Resource, Wire
from berth.model.wire.pod_schema import PodTemplate
from berth.model.wire.selectors import LabelSelector
from berth.model.wire.volumes import ClaimJson
from berth.model.wire.workloads import CountOrShare, Natural


class RollingUpdate(Wire):
    unread = "partition"

    max_surge: CountOrShare = "25%"
    max_unavailable: CountOrShare | None = None


class Strategy(Wire):
    unread = ""

    type: str = "RollingUpdate"
    rolling_update: RollingUpdate = field(default_factory=RollingUpdate)


class Ordinals(Wire):
    start: Natural = 0


class WorkloadSpec(Wire):
    """The union of Deployment, ReplicaSet, StatefulSet and Job."""

    unread = """minReadySeconds revisionHistoryLimit paused progressDeadlineSeconds serviceName podManagementPolicy
        persistentVolumeClaimRetentionPolicy activeDeadlineSeconds podFailurePolicy successPolicy backoffLimit
        backoffLimitPerIndex maxFailedIndexes manualSelector ttlSecondsAfterFinished completionMode
        podReplacementPolicy managedBy"""

    template: PodTemplate | None = None
    selector: LabelSelector | None = None
    replicas: Natural = 1
    strategy: Strategy = field(default_factory=Strategy)
    update_strategy: Strategy = field(default_factory=Strategy)
    volume_claim_templates: tuple[ClaimJson, ...] = ()
    ordinals: Ordinals = field(default_factory=Ordinals)
    parallelism: Natural = 1
    completions: Natural | None = None
    suspend: bool = False


class WorkloadStatus(Wire):
    succeeded: int = 0
    conditions: tuple[Condition, ...] = ()


class WorkloadJson(Resource, kw_only=True):
    unread = ""

    spec: WorkloadSpec
    status: WorkloadStatus = field(default_factory=WorkloadStatus)
