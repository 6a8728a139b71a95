"""Finds the nodes that the replacements of a pod, or of its whole gang, should go to.

The rebalancer does not decide whether a pod fits. It takes the pods off their nodes, on trial, and hands each
replacement to the engine's `Placer`, which runs all that the scheduler would: quota, filters, extenders, Reserve and
Permit. This file adds two things:

- `among`: the nodes on which the move would be an improvement (see `measure`);
- `choose`: which of the feasible ones to take.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from berth.engine.arrays import Floats, Mask
from berth.engine.engine import Engine
from berth.engine.framework.evaluation import Evaluation
from berth.engine.framework.verdict import Verdict
from berth.engine.placement.gang_domains import domains_to_move_within
from berth.engine.placement.gang_spec import GangSpec
from berth.engine.placement.options import Among
from berth.engine.placement.placer import NONE_CHOSEN, Placer
from berth.engine.placement.retrying import until_accepted
from berth.engine.state.ephemeral_claims import renew_ephemeral_claims
from berth.engine.state.pod_claims import claims_of
from berth.model.decision import Decision, Placed, Unschedulable, Waiting
from berth.model.pod import Pod
from berth.moves.evictee import Evictee
from berth.moves.replacing import WITHOUT_DISPLACING, held_back
from berth.plugins.devices.reasons import NOT_AVAILABLE
from berth.rebalancer.measure import Change, Costs, Penalty, lowest
from berth.rebalancer.plan import PlanInputs
from berth.rebalancer.strategies.base import Violation

_NO_BETTER = "node(s) would be no better"
_MOST_NODES_TRIED = 16  # for one pod, while Reserve or Permit refuses node after node


class Targets(NamedTuple):
    nodes: list[str]  # one for each pod of the group


class NoTarget(NamedTuple):
    """No node is both feasible and better."""

    why: str


class Blocked(NamedTuple):
    """The scheduler would hold a replacement back, as for a quota. Such a pod is never evicted."""

    why: str


class TargetFinder:
    """A *group* is the pods that move together: the one in violation first, then the rest of its gang."""

    def __init__(self, engine: Engine, penalties: Sequence[Penalty], policy_nodes: Mask, inputs: PlanInputs) -> None:
        self._cluster, self._nodes = engine.cluster, engine.cluster.nodes
        self._placer = engine.placer(inputs.now, WITHOUT_DISPLACING)
        self._penalties, self._policy_nodes, self._inputs = penalties, policy_nodes, inputs

    def move(self, group: Sequence[Evictee], violation: Violation, allowed: Mask) -> Targets | NoTarget | Blocked:
        """Move the whole group in the engine's cluster, or none of it. The first pod must go to an `allowed` node."""
        better = self._better_nodes(violation, allowed)
        if not better.any():
            return NoTarget("no node would be better")
        topology_key = ""
        if violation.pod.gang:
            topology_key = GangSpec.of([pod for pod, _ in group], self._cluster).topology_key
        failure: NoTarget | Blocked = NoTarget(f"no node has the label {topology_key}")
        for domain in self._domains(group):
            with Change(self._cluster, self._penalties, violation.penalty) as change:
                result = self._move_into(domain, group, violation, better, change)
                if isinstance(result, Targets):
                    change.keep()
                    return result
            if not isinstance(failure, Blocked):
                failure = result
        return failure

    def remove(self, group: Sequence[Evictee]) -> Blocked | None:
        """Take the group out of the engine's cluster with no targets, unless a replacement would be held back."""
        pods = [pod for pod, _ in group]
        if waiting := held_back(self._placer, pods):
            return _blocked(waiting, is_gang_mate=waiting.pod.uid != pods[0].uid)
        with Change(self._cluster, self._penalties, None) as change:
            for pod, node in group:
                change.take_off(pod, node)
            change.keep()
        return None

    def _better_nodes(self, violation: Violation, allowed: Mask) -> Mask:
        better = self._policy_nodes & allowed
        if violation.better is not None:
            better &= violation.better
        if violation.pod.belongs_to_its_node:
            better &= self._nodes.named([violation.node])
        if violation.penalty:
            better[self._nodes.rows[violation.node]] = False
        return better

    def _domains(self, group: Sequence[Evictee]) -> Iterator[Mask]:
        """The sets of nodes, of which a gang must keep to one."""
        members = [(pod, node) for pod, node in group if pod.gang]
        for domain in domains_to_move_within(members, self._cluster) if members else [self._nodes.all]:
            yield self._policy_nodes & domain

    def _move_into(
        self, domain: Mask, group: Sequence[Evictee], violation: Violation, better: Mask, change: Change
    ) -> Targets | NoTarget | Blocked:
        with_claims = [self._where_named_claims_are(pod) for pod, _ in group]
        for pod, node in reversed(group):
            renew_ephemeral_claims(self._cluster, pod)
            costs = change.take_off(pod, node)  # the first pod is taken off last, so its costs are still current
        targets: list[str] = []
        for index, (pod, _) in enumerate(group):
            is_first, is_last = index == 0, index == len(group) - 1
            if not is_first:
                costs = change.costs(pod)
            among = {_NO_BETTER: domain & better if is_first else domain}
            if (claim_nodes := with_claims[index]) is not None:
                among[NOT_AVAILABLE] = claim_nodes
            if is_last:  # only the group's moves taken together need be an improvement
                _keep_to_improvements(among, change.descending(costs), violation.penalty)
            if self._inputs.is_ours(pod):
                decision = self._place_ours(pod, among, costs, violation.preference if is_first else None)
            else:
                decision = self._place_as_another_scheduler(pod, among)
            if not isinstance(decision, Placed):
                return _failure(decision, is_gang_mate=not is_first)
            change.placed(pod, decision.node, costs)
            targets.append(decision.node)
        return Targets(targets)

    def _where_named_claims_are(self, pod: Pod) -> Mask | None:
        """The replacement is made while the pod still holds a claim that both name, and so follows its devices."""
        if not pod.resource_claims:
            return None
        nodes = self._nodes.all
        for claim in claims_of(pod.replacement(), self._cluster).claims:
            if claim.allocation is not None:
                nodes = nodes & self._nodes.matching(claim.allocation.node_terms)
        return nodes

    def _place_ours(self, pod: Pod, among: Among, costs: Costs, preference: Floats | None) -> Decision:
        """A reservation will lead the replacement to any node, so if Reserve or Permit refuses one, try the next."""
        attempt = partial(self._placer_for(pod).place, pod.replacement())
        return until_accepted(attempt, self._nodes, among, partial(_cheapest, costs, preference), _MOST_NODES_TRIED)

    def _place_as_another_scheduler(self, pod: Pod, among: Among) -> Decision:
        """Nothing steers the replacement, so it goes where the scores send it, and that must be an improvement."""
        return self._placer_for(pod).place(pod.replacement(), choose=partial(_highest_scored, among))

    def _placer_for(self, pod: Pod) -> Placer:
        results = self._inputs.ask_extenders(pod)
        return self._placer.with_options(extender_results={pod.uid: results}) if results else self._placer


def _keep_to_improvements(among: dict[str, Mask], allowed_by: dict[Penalty, Mask], goal: Penalty | None) -> None:
    for penalty, nodes in allowed_by.items():
        reason = _NO_BETTER if penalty is goal else f"node(s) would be worse for {penalty.strategy}"
        among[reason] = among[reason] & nodes if reason in among else nodes


def _failure(refusal: Unschedulable | Waiting, *, is_gang_mate: bool) -> NoTarget | Blocked:
    if isinstance(refusal, Waiting):
        return _blocked(refusal, is_gang_mate=is_gang_mate)
    if is_gang_mate:
        return NoTarget(f"its gang moves whole, and no node would take {refusal.pod.key}")
    if refusal.message == NONE_CHOSEN:
        return NoTarget("its scheduler would not choose a better node")
    return NoTarget(f"no better node would take it: {refusal.message}")


def _blocked(waiting: Waiting, *, is_gang_mate: bool) -> Blocked:
    who = f"its gang moves whole, and the replacement of {waiting.pod.key}" if is_gang_mate else "its replacement"
    return Blocked(f"{who} would wait ({waiting.reason}): {waiting.message}")


def _cheapest(costs: Costs, preference: Floats | None, evaluation: Evaluation) -> str | None:
    """The node that does the most for each penalty in turn, so that no later plan need move the pod again."""
    rows = np.flatnonzero(evaluation.feasible)
    for cost in (*costs.values(), *(() if preference is None else (-preference,))):
        values = cost[rows]
        rows = rows[values == values.min()]
    if len(rows) == 1:
        return evaluation.cycle.nodes.names[int(rows[0])]
    nodes = np.zeros_like(evaluation.feasible)
    nodes[rows] = True
    evaluation.restrict("Rebalancer", Verdict.allow(nodes, _NO_BETTER))
    return evaluation.best()


def _highest_scored(among: Among, evaluation: Evaluation) -> str | None:
    """Where another scheduler would put the pod. It breaks ties at random, so every node that ties must do."""
    leaders = lowest(-evaluation.totals().astype(float), evaluation.feasible)
    return evaluation.best() if all(nodes[leaders].all() for nodes in among.values()) else None
