"""Finds the node on which removing pods of lower priority does the least harm, with kube-scheduler's victims.

On one node that is a *dry run*: take every possible victim away, see that the pod then fits, and give back each one
that it can live with. To do that through the filters on each of thousands of nodes is slow, so:

1. Nodes are set aside that a filter says no removal can mend.
2. The `VictimTable` makes the dry run for resources alone, on all the others at once. Where resources are all that the
   pod lacks, that is the answer, and the least harmful of those nodes is a candidate.
3. Where another filter objects too, nodes get a dry run through the filters, the most promising first, until there are
   as many candidates as kube-scheduler looks for.
4. Where the table's victims include a gang's members, the nodes that promise the least harm get a dry run that knows
   gangs (`gang_victims.py`). So do all nodes where queues have a say, since the table then only estimates.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np
from msgspec import Meta

from berth.engine.arrays import Mask
from berth.engine.framework.evaluation import Evaluation, PreemptionTerms, availability
from berth.engine.framework.post_filter import PostFilter
from berth.engine.framework.timeslice import Search
from berth.engine.framework.verdict import Rejection, first_only
from berth.engine.framework.victim_policy import VictimPolicy
from berth.engine.placement.queue_victims import QueueVictims
from berth.engine.placement.victim_gangs import with_their_gangs
from berth.engine.state.cluster import Cluster, Tracker
from berth.model.decision import Preemption
from berth.model.pod import Pod
from berth.model.recently_used import RecentlyUsed
from berth.model.strict import Strict
from berth.plugins.gang_victims import GangDryRun
from berth.plugins.node_resources_fit import NodeResourcesFit, resource_needs, spare_after
from berth.plugins.queue_victim_table import QueueVictimTable
from berth.plugins.victim_table import DryRun, VictimTable
from berth.plugins.victims import Victim, harm, in_order_of_reprieve, resources_that_may_differ

_TABLES_KEPT = 8
_FEWEST_GANG_DRY_RUNS = 8  # the estimate is too high for a node where other pods could go in a member's place


class PreemptionArgs(Strict, frozen=True):
    min_candidate_nodes_percentage: Annotated[int, Meta(ge=0, le=100)] = 10
    min_candidate_nodes_absolute: Annotated[int, Meta(ge=0)] = 100


class Candidate(NamedTuple):
    node: str
    victims: list[Victim]


class DefaultPreemption(PostFilter):
    Args = PreemptionArgs
    reads = "priority", "preempts", "namespace", "gang"

    def post_filter(self, judgement: Evaluation) -> Preemption | str:
        evaluation, cluster = judgement, judgement.cycle.cluster  # the parameter's name is public
        policy, search = evaluation.preemption or PreemptionTerms.of(evaluation.cycle.pod)
        if policy is None:
            return "not eligible due to preemptionPolicy=Never."
        resolvable, has_victims = evaluation.resolvable(), ~cluster.nodes.all
        extenders = evaluation.extender_results
        if extenders and extenders.victims is not None:
            candidates = _agreed_by_extenders(extenders.victims, policy, cluster)
        elif resolvable.any() and cluster.has_pods_below(policy.below):
            table = cluster.tracker(VictimTables).table(policy, tuple(dict(resource_needs(evaluation))))
            has_victims = table.occupied
            candidates = self._search(
                evaluation, resolvable & ~evaluation.beyond_preemption(policy.below), table, policy, search
            )
        else:
            candidates = []
        if candidates:
            best = min(candidates, key=lambda candidate: harm(candidate.victims))
            return Preemption(best.node, tuple(victim.pod for victim in best.victims))
        possible = "pods that their queues can spare" if isinstance(policy, QueueVictims) else "pods of lower priority"
        reasons = [
            Rejection(~resolvable, "Preemption is not helpful for scheduling"),
            Rejection(~has_victims, "No preemption victims found for incoming pod"),
            Rejection(has_victims, f"node(s) would not fit the pod even without their {possible}"),
        ]
        return availability(len(cluster.nodes), list(first_only(reasons)))

    def _search(
        self, evaluation: Evaluation, possible: Mask, table: VictimTable, policy: VictimPolicy, search: Search
    ) -> list[Candidate]:
        names, only_short = evaluation.cycle.nodes.names, _only_short_of_resources(evaluation)
        for_resources = _dry_run_for_resources(evaluation, possible, table)
        estimated = np.full_like(possible, not table.is_exact)
        estimated[for_resources.rows_with_members] = True
        fewest = _FEWEST_GANG_DRY_RUNS if len(for_resources.rows_with_members) else 1
        candidates = []
        if found := for_resources.least_harmful(only_short & ~estimated):
            candidates.append(Candidate(names[found[0]], found[1]))
        if not (possible & (estimated | ~only_short)).any():
            return candidates

        def dry_run(row: int) -> list[Candidate]:
            victims = search.step(names[row], partial(_dry_run, evaluation, names[row], table.pods_on(row), policy))
            return [Candidate(names[row], victims)] if victims else []

        # As many candidates as kube-scheduler collects before it chooses, beside the one from the table.
        share = len(for_resources) * self.args.min_candidate_nodes_percentage // 100
        wanted = max(share, self.args.min_candidate_nodes_absolute, 1)
        rows = for_resources.rows_by_harm()
        if candidates:
            rows = rows[:wanted]  # the nodes among these that lack only resources count as candidates too
        for row in rows[~only_short[rows]].tolist():
            if len(candidates) > wanted:
                break
            candidates += dry_run(row)
        for tried, row in enumerate(rows[(only_short & estimated)[rows]].tolist()):
            if candidates and tried >= fewest:
                least = min(harm(candidate.victims) for candidate in candidates)
                if len(candidates) > wanted or least <= for_resources.estimate(row):
                    break
            candidates += dry_run(row)
        return candidates


class VictimTables(Tracker):
    """The tables that were used last. Pods of one priority that ask for the same resources share one."""

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._tables = RecentlyUsed[VictimTable](_TABLES_KEPT)

    def table(self, policy: VictimPolicy, resources: tuple[str, ...]) -> VictimTable:
        key = resources if isinstance(policy, QueueVictims) else (policy.below, policy.spares_daemons, resources)
        table = self._tables.get(key, lambda: self._new(policy, resources))
        table.catch_up(policy)
        return table

    def _new(self, policy: VictimPolicy, resources: tuple[str, ...]) -> VictimTable:
        if isinstance(policy, QueueVictims):
            return QueueVictimTable(self.cluster, policy, resources)
        return VictimTable(self.cluster, policy, resources)


def _agreed_by_extenders(uids: dict[str, tuple[str, ...]], policy: VictimPolicy, cluster: Cluster) -> list[Candidate]:
    chosen = {
        node: [pod for pod in cluster.pods_on(node) if pod.uid in uids[node] and policy.allows(pod)] for node in uids
    }
    lost = {node: with_their_gangs(pods, cluster) for node, pods in chosen.items() if pods}
    allowed = {node: pods for node, pods in lost.items() if all(map(policy.allows, pods)) and policy.affords(pods)}
    return [Candidate(node, in_order_of_reprieve(pods, cluster)) for node, pods in allowed.items()]


def _only_short_of_resources(evaluation: Evaluation) -> Mask:
    """The nodes that every other filter passes, and would still pass without their victims."""
    nodes = evaluation.cycle.nodes.all
    # Removing a pod can undo this one's affinity, and might do anything to another party's filter.
    if evaluation.cycle.pod.shape.affinity or not evaluation.profile.only_own_filters:
        return ~nodes
    for plugin, verdict in evaluation.verdicts:
        if not isinstance(plugin, NodeResourcesFit) and verdict.passes is not None:
            nodes = nodes & verdict.passes
    return nodes


def _dry_run_for_resources(evaluation: Evaluation, possible: Mask, table: VictimTable) -> DryRun:
    cluster, needs = evaluation.cycle.cluster, resource_needs(evaluation)
    spare = np.empty((len(needs), len(possible)))
    for line, (resource, amount) in enumerate(needs):
        spare[line] = spare_after(cluster, resource, amount)
    return table.dry_run(possible, spare)


def _dry_run(evaluation: Evaluation, node: str, possible: list[Pod], policy: VictimPolicy) -> list[Victim]:
    """The victims for this node; none if the pod would not fit even without all that are possible."""
    if not possible:
        return []
    if not any(pod.gang or policy.is_lost_anyway(pod) for pod in possible):
        victims_among = partial(_plain_dry_run, evaluation, node)
    else:
        victims_among = partial(_gang_dry_run, evaluation, node, policy)
    victims = victims_among(possible)
    if policy.affords([victim.pod for victim in victims]):
        return victims
    choices = map(victims_among, _affordable_parts(possible, policy, evaluation.cycle.cluster))
    affordable = (choice for choice in choices if choice and policy.affords([victim.pod for victim in choice]))
    return min(affordable, key=harm, default=[])


def _affordable_parts(possible: list[Pod], policy: VictimPolicy, cluster: Cluster) -> Iterator[list[Pod]]:
    """As many of the pods as may go together: the least important first, and then the largest in each resource."""
    by_importance = [victim.pod for victim in reversed(in_order_of_reprieve(possible, cluster))]
    resources = resources_that_may_differ(possible)
    for order in by_importance, *(sorted(by_importance, key=lambda pod: -pod.demand.of(name)) for name in resources):
        part: list[Pod] = []
        for pod in order:
            if policy.affords(with_their_gangs([*part, pod], cluster)):
                part.append(pod)
        yield part


def _gang_dry_run(evaluation: Evaluation, node: str, policy: VictimPolicy, possible: list[Pod]) -> list[Victim]:
    return GangDryRun(evaluation, node, policy).victims(possible)


def _plain_dry_run(evaluation: Evaluation, node: str, possible: list[Pod]) -> list[Victim]:
    cluster, victims = evaluation.cycle.cluster, []
    in_order = [(victim, cluster.residents[victim.pod.uid]) for victim in in_order_of_reprieve(possible, cluster)]
    with cluster.what_if():
        for _, resident in in_order:
            cluster.move(resident, -1)
        if not evaluation.again().allows(node):
            return []
        for victim, resident in in_order:
            cluster.move(resident, 1)
            if not evaluation.again().allows(node):
                cluster.move(resident, -1)
                victims.append(victim)
    return victims
