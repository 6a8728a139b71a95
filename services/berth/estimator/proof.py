"""A plan counts only as far as the engine can replay it, on a cluster that all its nodes have joined."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from berth.engine.engine import Engine
from berth.engine.placement.options import Options
from berth.estimator.pools import Pool
from berth.model.decision import ExtenderResults, Placed, Unschedulable, Waiting
from berth.model.pod import Pod


class NewNode(NamedTuple):
    pool: Pool
    ordered: bool  # on its way already


@dataclass
class Plan:
    nodes: dict[str, NewNode] = field(default_factory=dict)
    homes: dict[str, str] = field(default_factory=dict)  # by UID
    left: list[Unschedulable | Waiting] = field(default_factory=list)

    @property
    def added(self) -> dict[str, Pool]:
        return {name: each.pool for name, each in self.nodes.items() if not each.ordered}

    def name_a_node(self, pool: Pool, *, ordered: bool) -> str:
        number = len(self.nodes)
        while (name := f"{pool.name} ({number})") in self.nodes:
            number += 1
        self.nodes[name] = NewNode(pool, ordered)
        return name


@dataclass
class Prover:
    engine: Engine
    pods: Sequence[Pod]
    now: float
    extender_results: Mapping[str, ExtenderResults]

    @contextlib.contextmanager
    def replayed(self, draft: Plan, closed: Sequence[str] = ()) -> Iterator[Plan]:
        """The cluster with the plan carried out. Pods that cannot go where the draft says go wherever they can."""
        cluster = self.engine.cluster
        with cluster.what_if():
            for name, each in draft.nodes.items():
                each.pool.join(cluster, name)
            planned = [pod for pod in self.pods if pod.uid in draft.homes]
            self.engine.plan(
                planned,
                self.now,
                Options(extender_results=self.extender_results, hints=draft.homes, only_hints=True, preempt=False),
            )
            rest = [pod for pod in self.pods if pod.uid not in cluster.residents]
            among = {"node(s) were set aside": ~cluster.nodes.named(closed)} if closed else {}
            decisions = self.engine.plan(
                rest,
                self.now,
                Options(extender_results=self.extender_results, hints=draft.homes, among=among, preempt=False),
            )
            homes = {pod.uid: cluster.residents[pod.uid].node for pod in self.pods if pod.uid in cluster.residents}
            yield Plan(dict(draft.nodes), homes, [each for each in decisions if not isinstance(each, Placed)])

    def prove(self, draft: Plan) -> Plan:
        with self.replayed(draft) as plan:
            return plan

    def rank(self, plan: Plan) -> tuple[object, ...]:
        """Lower is better: pods of higher priority first, then more pods, then less cost."""
        left_out = sorted((each.pod.priority for each in plan.left), reverse=True)
        return left_out, round(sum(pool.cost for pool in plan.added.values()), 9), len(plan.nodes)
