"""Karpenter's NodePools: rules for which instance types may be bought, and for when their nodes may be removed."""

from __future__ import annotations

from typing import ClassVar, Literal

from berth.model.counts import count_of
from berth.model.cron import fired_within
from berth.model.node import Taint
from berth.model.objects import Object, Value
from berth.model.selectors import Requirement

NODE_POOL = "karpenter.sh/nodepool"

DisruptionReason = Literal["Empty", "Underutilized", "Drifted"]


class NodeBudget(Value, frozen=True):
    """How many of a pool's nodes may be on their way out at once."""

    nodes: str = "10%"  # a count or a percentage
    reasons: tuple[DisruptionReason, ...] = ()  # empty: all
    schedule: str = ""  # empty: always
    seconds: float = 0.0  # for which it holds, each time that the schedule fires

    def applies(self, reason: DisruptionReason, now: float) -> bool:
        if self.reasons and reason not in self.reasons:
            return False
        return not self.schedule or fired_within(self.schedule, self.seconds, now)

    def allows(self, pool_size: int) -> int:
        return count_of(self.nodes if self.nodes.endswith("%") else int(self.nodes), pool_size, round_up=True)


class NodeClass(Object, frozen=True, kw_only=True):
    """How the nodes of the NodePools that name it are set up."""

    KIND: ClassVar = "EC2NodeClass"  # the only one that is read

    max_pods: int | None = None
    pods_per_core: int = 0  # 0: no such limit
    zones: tuple[str, ...] = ()  # of its subnets; empty until Karpenter has found them
    not_honoured: tuple[str, ...] = ()  # its other settings that change a node's size


class NodePool(Object, frozen=True, kw_only=True):
    labels: dict[str, str] = {}  # of each node
    annotations: dict[str, str] = {}  # likewise
    requirements: tuple[Requirement, ...] = ()
    min_values: dict[str, int] = {}  # by label: among the types that could hold a new node's pods, so many must differ
    taints: tuple[Taint, ...] = ()
    startup_taints: tuple[Taint, ...] = ()
    weight: int = 0
    limits: dict[str, int] = {}  # on the sum of its nodes' capacity, and on `nodes`
    replicas: int | None = None  # if set, the pool is static: it is neither grown nor consolidated
    consolidation_policy: str = "WhenEmptyOrUnderutilized"
    consolidate_after: float | None = 0.0  # in seconds; None: never
    budgets: tuple[NodeBudget, ...] = (NodeBudget(),)
    node_class: str = ""  # such as EC2NodeClass/default
    failure: str = ""  # why it cannot grow
    unknown_fields: tuple[str, ...] = ()
    launched: int = 0  # its nodes as Karpenter counts them: also the NodeClaims that have a machine and no Node yet

    def allowed_disruptions(self, pool_size: int, reason: DisruptionReason, now: float) -> int:
        """The strictest budget decides. Nodes that are already leaving or not ready are still to be subtracted."""
        return min([pool_size, *(budget.allows(pool_size) for budget in self.budgets if budget.applies(reason, now))])
