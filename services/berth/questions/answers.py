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


class Remedy(_Json):
    change: str
    fits: int


class RecordedDecision(_Json):
    time: str
    nodes: int
    feasible: int
    leaders: list[ScoredNode]
    trace_id: str
    notes: list[str]


class WhyAnswer(_Json, kw_only=True):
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
    warnings: list[str]
    recorded: RecordedDecision | None = None  # only a running berth has one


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


# ---- doctor ----


class Finding(_Json):
    about: str
    problem: str
    examples: list[str]


class DoctorAnswer(_Json):
    findings: list[Finding]
    warnings: list[str]


# ---- simulate ----


class Placement(_Json):
    pod: str
    node: str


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


# ---- estimate ----


class GroupIncrease(_Json):
    group: str
    add: int


class NewNode(_Json):
    name: str
    group: str


class PodMove(_Json):
    pod: str
    to: str


class NodeDrain(_Json):
    node: str
    moves: list[PodMove]


class EstimateAnswer(_Json, kw_only=True):
    lose: str | None = None  # only in an outage
    scale_up: list[GroupIncrease]
    new_nodes: list[NewNode]
    placements: list[Placement]
    unschedulable: list[UnschedulablePod]
    price_per_hour: float
    lower_bound: float
    scale_down: list[NodeDrain] | None = None
    outages: list[EstimateAnswer] | None = None
    warnings: list[str] | None = None  # not in an outage


# ---- rebalance ----


class Eviction(_Json, kw_only=True):
    pod: str
    source: str = field(name="from")
    target: str = field(name="to")
    strategy: str


class KeptPod(_Json):
    pod: str
    why: str


class RebalanceAnswer(_Json):
    evictions: list[Eviction]
    kept: list[KeptPod]
    warnings: list[str]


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
