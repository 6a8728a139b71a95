"""A plan counts only as far as the engine can replay it, on a cluster that all its nodes have joined."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from berth.engine.engine import Engine
from berth.engine.placement.options import Options
from berth.engine.state.pod_claims import claims_key
from berth.estimator.binpack import Binpacker
from berth.estimator.extender_verdicts import ExtenderVerdicts
from berth.estimator.offers import Offers
from berth.estimator.pools import Pool
from berth.model.decision import Placed, Unschedulable, Waiting
from berth.model.pod import Allocation, Pod

# How Permit and Reserve refuse a node. Any other reason to wait, such as a quota or a gate, holds on every node.
REFUSED_BY_A_PLUGIN = "NotPermitted", "SchedulerError"


class NewNode(NamedTuple):
    pool: Pool
    ordered: bool  # on its way already


@dataclass
class Plan:
    """A *draft* has only nodes and assignments, which may be wrong. Its replay gives a *proven* plan, with the rest."""

    nodes: dict[str, NewNode] = field(default_factory=dict)
    assignments: dict[str, str] = field(default_factory=dict)  # by UID: a new node, or one that exists
    unplaced: list[Unschedulable | Waiting] = field(default_factory=list)
    allocations: dict[str, tuple[Allocation, ...]] = field(default_factory=dict)  # by UID

    @property
    def added(self) -> dict[str, Pool]:
        """The nodes to buy."""
        return {name: node.pool for name, node in self.nodes.items() if not node.ordered}

    @property
    def pods_without_a_node(self) -> list[Pod]:
        """The unplaced pods that another node might help."""
        return [
            refusal.pod
            for refusal in self.unplaced
            if isinstance(refusal, Unschedulable) or refusal.reason in REFUSED_BY_A_PLUGIN
        ]

    def add_node(self, pool: Pool, *, ordered: bool) -> str:
        number = len(self.nodes)
        while (name := f"{pool.name} ({number})") in self.nodes:
            number += 1
        self.nodes[name] = NewNode(pool, ordered)
        return name


class Rank(NamedTuple):
    """Of two proven plans, the one with the lower rank is better."""

    unplaced_priorities: list[int]  # highest first: one important pod outweighs any number of others
    cost: float
    nodes: int


def rank(plan: Plan) -> Rank:
    priorities = sorted((refusal.pod.priority for refusal in plan.unplaced), reverse=True)
    return Rank(priorities, round(sum(pool.cost for pool in plan.added.values()), 9), len(plan.nodes))


@dataclass
class Prover:
    engine: Engine
    pods: Sequence[Pod]
    now: float
    extenders: ExtenderVerdicts

    @contextlib.contextmanager
    def replayed(self, draft: Plan, closed: Sequence[str] = ()) -> Iterator[Plan]:
        """The cluster with the plan carried out. Pods that cannot go where the draft says go wherever they can."""
        cluster, hints = self.engine.cluster, draft.assignments
        extender_results = self.extenders.including({name: node.pool for name, node in draft.nodes.items()})
        with cluster.what_if():
            for name, node in draft.nodes.items():
                node.pool.join(cluster, name)
            assigned = [pod for pod in self.pods if pod.uid in hints]
            as_drafted = Options(extender_results=extender_results, hints=hints, only_hints=True, preempt=False)
            self._place_as_drafted(assigned, as_drafted)

            rest = [pod for pod in self.pods if pod.uid not in cluster.residents]
            among = {"node(s) were set aside": ~cluster.nodes.named(closed)} if closed else {}
            anywhere = Options(extender_results=extender_results, hints=hints, among=among, preempt=False)
            decisions = self.engine.plan(rest, self.now, anywhere)

            placed = [cluster.residents[pod.uid] for pod in self.pods if pod.uid in cluster.residents]
            yield Plan(
                nodes=dict(draft.nodes),
                assignments={resident.key: resident.node for resident in placed},
                unplaced=[decision for decision in decisions if not isinstance(decision, Placed)],
                allocations={resident.key: resident.allocations for resident in placed if resident.allocations},
            )

    def _place_as_drafted(self, pods: list[Pod], options: Options) -> None:
        """A pod that can use any device may take one that a later pod depends on. Then pods like that one go first."""
        cluster = self.engine.cluster
        keys = {pod.uid: claims_key(pod, cluster) for pod in pods if pod.resource_claims}
        if len(set(keys.values())) < 2:
            self.engine.plan(pods, self.now, options)
            return

        def refused_after(*turns: list[Pod]) -> list[str]:
            for turn in turns:
                self.engine.plan([pod for pod in turn if pod.uid not in cluster.residents], self.now, options)
            return [pod.uid for pod in pods if pod.uid not in cluster.residents]

        with cluster.what_if() as trial:
            refused = refused_after(pods)
            if not (demanding := {keys[uid] for uid in refused if uid in keys}):
                trial.keep()
                return
        with cluster.what_if() as trial:
            if len(refused_after([pod for pod in pods if keys.get(pod.uid) in demanding], pods)) < len(refused):
                trial.keep()
                return
        refused_after(pods)

    def prove(self, draft: Plan) -> Plan:
        with self.replayed(draft) as plan:
            return plan

    @contextlib.contextmanager
    def restored(self, proven: Plan) -> Iterator[None]:
        """The cluster as the plan's replay left it. Nothing is decided again, so it is quicker than a replay."""
        cluster = self.engine.cluster
        with cluster.what_if():
            for name, node in proven.nodes.items():
                node.pool.join(cluster, name)
            for pod in self.pods:
                if pod.uid in proven.assignments:
                    cluster.assume(pod, proven.assignments[pod.uid], proven.allocations.get(pod.uid, ()))
            yield

    def binpacker(self, new_nodes: Mapping[str, NewNode]) -> Binpacker:
        pools = {name: node.pool for name, node in new_nodes.items()}
        return Binpacker(self.engine, self.now, self.extenders.including(pools))

    def offers(self, pools: Sequence[Pool], pods: Sequence[Pod]) -> Offers:
        return Offers(self.engine, pools, pods, self.now, self.extenders.ruled_out)
