"""What each question answers. Encoded, these are the public JSON, and the response messages have the same fields.

Pods are named NAMESPACE/NAME. A field whose default is None is left out of the JSON while it is None.
"""

from __future__ import annotations

from typing import Protocol

from msgspec import Struct, field


class Answer(Protocol):
    @property
    def warnings(self) -> list[str] | None:
        """Whatever could change the answer and was not taken into account."""


class _Json(Struct, rename="camel", omit_defaults=True):
    pass


# ---- explain ----


class Rejection(_Json):
    plugin: str
    reasons: list[str]


class Preemption(_Json):
    node: str
    victims: list[str]


class Waiting(_Json):
    reason: str
    message: str


class Explanation(_Json, kw_only=True):
    pod: str
    feasible: list[str]
    scores: dict[str, dict[str, int]]  # by node, then by plugin
    rejected: dict[str, Rejection]  # by node
    message: str
    preemption: Preemption | None
    waiting: Waiting | None
    finished_pods: list[str]


class ExplainAnswer(_Json):
    pods: list[Explanation]
    warnings: list[str]


# ---- why ----


class FunnelStep(_Json):
    plugin: str
    reason: str
    rejected: int
    left: int


class ScoredNode(_Json):
    node: str
    total: int
    scores: dict[str, int]


class Blocker(_Json):
    plugin: str
    reason: str
    detail: str


class NearNode(_Json):
    node: str
    blockers: list[Blocker]


class DeviceRequest(_Json, kw_only=True):
    """How one request or subrequest fares by itself, in the whole cluster."""

    claim: str
    request: str
    device_class: str
    count: int  # 0 for all that match
    matching: int
    tainted: int  # of those, the ones with a taint that it does not tolerate
    free: int
    nodes: int  # that have enough free


class PlannedMove(_Json, kw_only=True):
    pod: str
    source: str = field(name="from")
    target: str = field(name="to")


class Remedy(_Json):
    change: str
    fits: int
    moves: list[PlannedMove] | None = None


class RecordedDecision(_Json):
    time: str
    nodes: int
    feasible: int
    leaders: list[ScoredNode]
    trace_id: str
    notes: list[str]


class Cause(_Json):
    reason: str
    message: str


class PendingPods(_Json):
    owner: str  # KIND/NAMESPACE/NAME; a pod without a controller is its own
    reason: str
    message: str  # of the first
    pods: list[str]


class WorkloadSummary(_Json, kw_only=True):
    name: str  # KIND/NAMESPACE/NAME
    running: int
    starting: int  # they have a node, and the kubelet has not started them
    pending: int
    terminating: int
    succeeded: int
    failed: int
    causes: list[Cause]  # why it lacks pods


class WhyAnswer(_Json, kw_only=True):
    """`pod` is empty if no one pod is explained."""

    pod: str
    uid: str
    scheduler: str
    node: str
    nodes: int
    summary: str
    condition: str
    finished_pods: list[str]
    waiting: Waiting | None = None
    preemption: Preemption | None = None
    message: str | None = None
    # These five are None if a plugin failed.
    funnel: list[FunnelStep] | None = None
    feasible: int | None = None
    leaders: list[ScoredNode] | None = None
    nearest: list[NearNode] | None = None
    remedies: list[Remedy] | None = None
    device_requests: list[DeviceRequest] | None = None  # if devices keep the pod off some node
    phase: str | None = None  # the pod's, or Terminating
    causes: list[Cause] | None = None  # the most decisive first
    workload: WorkloadSummary | None = None
    pending: list[PendingPods] | None = None  # the workload's, or all if nothing was named
    warnings: list[str]
    recorded: RecordedDecision | None = None  # only a running berth has one


# ---- status ----


class Amounts(_Json):
    """CPU in cores, and memory in bytes."""

    allocatable: float
    requested: float
    free: float


class NodeUsage(_Json, kw_only=True):
    pool: str
    zone: str
    nodes: int
    unavailable: dict[str, int]  # how many of them take no pods, by their state
    cpu: Amounts
    memory: Amounts
    gpus: Amounts
    extended: dict[str, Amounts]


class LargestPod(_Json, kw_only=True):
    by: str  # the resource
    node: str
    cpu: float
    memory: float
    gpus: float
    tolerates: list[str]


class ComingNodes(_Json):
    pool: str
    ordered: int
    starting: list[str]


class StatusAnswer(_Json, kw_only=True):
    total: NodeUsage
    zones: list[NodeUsage]
    pools: list[NodeUsage]  # one for each pool in each zone
    largest: list[LargestPod]
    bound: int
    pending: list[PendingPods]
    coming: list[ComingNodes]
    paused: list[str]
    degraded: list[Cause]
    warnings: list[str]


# ---- capacity ----


class NodeReplicas(_Json):
    node: str
    replicas: int


class CapacityAnswer(_Json):
    of: str
    replicas: int
    stopped_by: str
    nodes: list[NodeReplicas]
    warnings: list[str]


# ---- compare ----


class ResourceLeft(_Json, kw_only=True):
    resource: str
    free: str  # on the nodes that are used
    stranded: str  # of that, on the nodes that are too full for the typical pod
    stranded_share: float  # of all that the cluster has
    typical_pod: dict[str, str]  # the median requests of the pods that ask for the resource


class Spread(_Json, kw_only=True):
    over: str  # "zone" or "node"
    workloads: int  # with several pods
    in_one: int  # those that have all their pods in one zone, or on one node
    largest_share: float  # of a workload's pods, in its fullest zone or node; the mean over the workloads
    examples: list[str]  # of `in_one`


class Layout(_Json, kw_only=True):
    name: str
    nodes_used: int  # by more than DaemonSet and mirror pods
    left_out: list[UnschedulablePod]
    resources: list[ResourceLeft]
    spread: list[Spread]
    profiles: dict[str, int]  # how many pods each was given


class CompareAnswer(_Json, kw_only=True):
    pods: int  # that were placed afresh
    staying: int
    layouts: list[Layout]  # today's, the first configuration's and the second's
    warnings: list[str]


# ---- doctor ----


class Finding(_Json):
    about: str
    problem: str
    examples: list[str]


class DoctorAnswer(_Json):
    findings: list[Finding]
    warnings: list[str]


# ---- simulate ----


class PlacedDevice(_Json):
    claim: str
    request: str  # or REQUEST/SUBREQUEST
    driver: str
    pool: str
    device: str
    consumed_capacity: dict[str, str] | None = None  # of a share


class Placement(_Json, gc=False):
    pod: str
    node: str
    devices: list[PlacedDevice] | None = None


class UnschedulablePod(_Json, kw_only=True):
    pod: str
    message: str
    reason: str
    groups: dict[str, str] | None = None  # in an estimate: why each group does not help
    new: bool | None = None  # whether the question's own objects or what-if brought this about


class Preempted(_Json):
    pod: str
    by: str


class SimulateAnswer(_Json, kw_only=True):
    lose: str | None = None  # only in an outage
    placements: list[Placement]
    unschedulable: list[UnschedulablePod]
    preempted: list[Preempted]
    outages: list[SimulateAnswer] | None = None
    warnings: list[str] | None = None  # not in an outage


# ---- check ----


class GateFinding(_Json, kw_only=True):
    kind: str  # docs/check.md lists them
    object: str  # KIND/NAMESPACE/NAME, or Node/NAME
    message: str
    pods: list[str]
    lose: str | None = None  # the outage in which it happens


class CheckedWorkload(_Json):
    object: str
    change: str  # new, rollout or update
    pods: int


class CheckAnswer(_Json, kw_only=True):
    verdict: str  # pass, fail or unknown
    findings: list[GateFinding]
    not_understood: list[str]  # those of the warnings that keep it from passing
    workloads: list[CheckedWorkload]  # those that the change alters
    warnings: list[str]


# ---- estimate ----


class GroupIncrease(_Json):
    group: str
    add: int


class NewNode(_Json):
    name: str
    group: str
    # As far as they are known.
    node_pool: str = ""
    instance_type: str = ""
    zone: str = ""
    capacity_type: str = ""


class PodMove(_Json):
    pod: str
    to: str


class NodeDrain(_Json):
    node: str
    moves: list[PodMove]


class WithMoves(_Json, kw_only=True):
    """A smaller purchase that would do after these moves."""

    moves: list[PlannedMove]
    pods: list[str]  # the pending pods that the moves let run
    scale_up: list[GroupIncrease]
    price_per_hour: float


class EstimateAnswer(_Json, kw_only=True):
    lose: str | None = None  # only in an outage
    scale_up: list[GroupIncrease]
    new_nodes: list[NewNode]
    placements: list[Placement]
    unschedulable: list[UnschedulablePod]
    price_per_hour: float
    lower_bound: float
    scale_down: list[NodeDrain] | None = None
    with_moves: WithMoves | None = None
    no_groups_given: bool = False  # not in an outage
    outages: list[EstimateAnswer] | None = None
    warnings: list[str] | None = None  # not in an outage


# ---- rebalance ----


class Eviction(_Json, kw_only=True):
    pod: str
    source: str = field(name="from")
    target: str = field(name="to")
    strategy: str
    for_pod: str | None = None  # the pending pod, or the first of the gang, for which it makes way


class PendingReservation(_Json):
    pod: str
    node: str


class KeptPod(_Json):
    pod: str
    why: str


class RebalanceAnswer(_Json):
    evictions: list[Eviction]
    kept: list[KeptPod]
    warnings: list[str]
    reservations: list[PendingReservation] | None = None  # for the pending pods that the evictions let run


# ---- shadow report ----


class Disagreement(_Json):
    pod: str
    node: str
    reason: str


class ScoreGap(_Json):
    pod: str
    node: str
    best: str
    gap: int


class ShadowReport(_Json):
    judged: int
    infeasible: int
    agreed: int
    reordered: int
    mean_gap: float
    disagreements: list[Disagreement]
    gaps: list[ScoreGap]
    warnings: list[str]
