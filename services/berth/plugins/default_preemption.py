from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import Annotated

import numpy as np
from msgspec import Meta

from berth.engine.arrays import Mask
from berth.engine.framework.evaluation import Evaluation, availability
from berth.engine.framework.plugin import PostFilter
from berth.engine.framework.timeslice import subject_of
from berth.engine.framework.verdict import Rejection, first_only
from berth.engine.state.cluster import Cluster
from berth.model.decision import Preemption
from berth.model.pod import Pod
from berth.model.strict import Strict
from berth.plugins.node_resources_fit import NodeResourcesFit, resource_needs
from berth.plugins.victims import VictimTable, cost, in_order_of_sparing

Candidate = tuple[str, list[tuple[Pod, bool]]]  # a node, and its victims with whether each breaks a budget
_TABLES_KEPT = 8


class PreemptionArgs(Strict, frozen=True):
    min_candidate_nodes_percentage: Annotated[int, Meta(ge=0, le=100)] = 10
    min_candidate_nodes_absolute: Annotated[int, Meta(ge=0)] = 100


class DefaultPreemption(PostFilter):
    """Finds the node on which evicting pods of lower priority does the least harm.

    Where only resources are short, all nodes are tried at once. Where other rules are in the way, nodes go one by one
    through the filters, the most promising first, until there are as many candidates as kube-scheduler looks for.
    """

    Args = PreemptionArgs

    def __init__(self, args: PreemptionArgs) -> None:
        super().__init__(args)
        self._tables: dict[Hashable, VictimTable] = {}

    def post_filter(self, judgement: Evaluation) -> Preemption | str:
        evaluation = judgement
        pod, cluster = evaluation.cycle.pod, evaluation.cycle.cluster
        if not pod.preempts:
            return "not eligible due to preemptionPolicy=Never."
        resolvable, occupied = evaluation.resolvable(), ~cluster.nodes.all
        candidates: list[Candidate] = []
        if evaluation.extender_results and evaluation.extender_results.victims is not None:
            for node, uids in evaluation.extender_results.victims.items():
                chosen = [each for each in cluster.pods_on(node) if each.uid in uids and each.priority < pod.priority]
                candidates += [(node, in_order_of_sparing(chosen, cluster))] if chosen else []
        elif resolvable.any() and any(count and each < pod.priority for each, count in cluster.priorities.items()):
            occupied, candidates = self._search(evaluation, resolvable)
        if candidates:
            node, victims = min(candidates, key=lambda each: cost(each[1]))
            return Preemption(node, tuple(victim for victim, _ in victims))
        reasons = [
            Rejection(~resolvable, "Preemption is not helpful for scheduling"),
            Rejection(~occupied, "No preemption victims found for incoming pod"),
            Rejection(occupied, "node(s) would not fit the pod even without their pods of lower priority"),
        ]
        return availability(len(cluster.nodes), list(first_only(reasons)))

    def _search(self, evaluation: Evaluation, resolvable: Mask) -> tuple[Mask, list[Candidate]]:
        cycle, ledger = evaluation.cycle, evaluation.cycle.cluster.usage.ledger
        needs = dict(resource_needs(evaluation))
        table = self._table(cycle.pod, cycle.cluster, tuple(needs))
        table.catch_up(cycle.cluster)
        lines = [ledger.lines.get(resource, 0) for resource in needs]
        spare = ledger.room[lines] - ledger.used[lines] - np.array(list(needs.values()), np.float64)[:, None]
        enough, doomed = table.dry_run(spare)
        # Evicting can undo a pod's affinity, and might do anything to another party's filter.
        only_short = cycle.nodes.all & (evaluation.profile.only_own_filters and not cycle.pod.shape.affinity)
        for plugin, verdict in evaluation.verdicts:
            if not isinstance(plugin, NodeResourcesFit) and verdict.passes is not None:
                only_short &= verdict.passes
        rows = table.by_cost(np.flatnonzero(enough & resolvable), doomed)
        candidates: list[Candidate] = []
        for row in rows[only_short[rows]][:1].tolist():
            victims = [each for each, goes in zip(table.on_row[row], doomed[:, row], strict=False) if goes]
            candidates.append((cycle.nodes.names[row], victims))
        wanted = max(
            len(rows) * self.args.min_candidate_nodes_percentage // 100, self.args.min_candidate_nodes_absolute, 1
        )
        worth_trying = ~(only_short | evaluation.beyond_help())
        for row in rows[:wanted].tolist() if candidates else rows.tolist():
            if worth_trying[row]:
                node = cycle.nodes.names[row]
                candidates += evaluation.search.step(node, partial(self._dry_run, evaluation, node, table.on_row[row]))
            if len(candidates) > wanted:
                break
        return table.occupied, candidates

    def _table(self, pod: Pod, cluster: Cluster, resources: tuple[str, ...]) -> VictimTable:
        """Pods of one priority share a table, unless their own gang has members that they must spare."""
        members = cluster.gangs.get((pod.namespace, pod.gang.name), {}) if pod.gang else {}
        outranks_a_member = any(member.pod.priority < pod.priority for member in members.values())
        key = pod.priority, resources, subject_of(pod) if outranks_a_member else None
        table = self._tables.pop(key, None) or VictimTable(pod.priority, resources, pod if outranks_a_member else None)
        self._tables[key] = table
        if len(self._tables) > _TABLES_KEPT:
            del self._tables[next(iter(self._tables))]
        return table

    def _dry_run(self, evaluation: Evaluation, node: str, lower: list[tuple[Pod, bool]]) -> list[Candidate]:
        """Take all pods of lower priority away, then give back each one that the pod can live with."""
        cluster, victims = evaluation.cycle.cluster, []
        with cluster.what_if():
            residents = [cluster.residents[pod.uid] for pod, _ in lower]
            for resident in residents:
                cluster.move(resident, -1)
            if not evaluation.again().allows(node):
                return []
            for resident, each in zip(residents, lower, strict=True):
                cluster.move(resident, 1)
                if not evaluation.again().allows(node):
                    cluster.move(resident, -1)
                    victims.append(each)
        return [(node, victims)] if victims else []
