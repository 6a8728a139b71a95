"""A TASPolicy's `deschedule` strategy."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from berth.engine.arrays import Floats, Mask
from berth.engine.state.nodes import Nodes
from berth.model.pod import Pod
from berth.model.selectors import Selector
from berth.model.telemetry import POLICY_LABEL, VIOLATING, Metric, TelemetryPolicy
from berth.moves.policy_schema import Scoped
from berth.rebalancer.measure import PodPenalty, Rank
from berth.rebalancer.strategies.base import Strategy, StrategyContext, Violation


class TASPolicy(Strategy):
    """Moves the pods that name a policy off the nodes that break it, to nodes that are known not to."""

    def __init__(self, args: Scoped, context: StrategyContext) -> None:
        super().__init__(args, context)
        self._breaches = PodPenalty(self.name, Rank.TELEMETRY, self._cost)
        self.penalties = [self._breaches]

    def violations(self) -> Iterator[Violation]:
        for key, policy in sorted(self.cluster.objects(TelemetryPolicy).items()):
            if policy.deschedule.rules:
                breaking, sound = self.nodes.remember(self._state, key)
                for pod, node in self.pods(breaking):
                    if self._policy_key(pod) == key:
                        yield Violation(pod, node, self._breaches, sound)

    def _cost(self, pod: Pod) -> Floats | None:
        known = POLICY_LABEL in pod.labels and self._policy_key(pod) in self.cluster.objects(TelemetryPolicy)
        return self.nodes.remember(self._state, self._policy_key(pod))[0].astype(np.float64) if known else None

    @staticmethod
    def _policy_key(pod: Pod) -> str:
        return f"{pod.namespace}/{pod.labels.get(POLICY_LABEL, '')}"

    def _state(self, nodes: Nodes, key: str) -> tuple[Mask, Mask]:
        """The nodes that break the policy, and those that are known not to."""
        policy, metrics = self.cluster.objects(TelemetryPolicy)[key], self.cluster.objects(Metric)
        rules, now = policy.deschedule, self.context.now
        met = nodes.where(lambda node: rules.met(node.name, metrics, now))
        measured = nodes.where(
            lambda node: all(rule.value_on(node.name, metrics, now) is not None for rule in rules.rules)
        )
        # The label says that the breach has lasted. Values that were written by hand, with no time, need no such proof.
        timeless = not any(metrics[rule.metric].sampled for rule in rules.rules if rule.metric in metrics)
        return np.asarray(met & (nodes.selected(Selector.of({policy.name: VIOLATING})) | timeless)), measured & ~met
