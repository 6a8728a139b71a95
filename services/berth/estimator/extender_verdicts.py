"""What extenders mean for a scale-up.

An extender is asked only about nodes that exist: most look a node up in records of their own, and would reject any
that they do not know. So a new node is taken to pass them, and a pod that they reject everywhere gets one.

That hope must not buy nodes for ever. A group is *ruled out* for a pod once one of its nodes has joined in vain: it
joined after the pod was made, the extenders reject the pod there, and it took none of the pods that waited for it.
So each node that is bought either takes a waiting pod or rules its group out. All of this is read from the cluster,
so a restart forgets nothing.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from berth.engine.arrays import Mask
from berth.engine.engine import Engine
from berth.engine.framework.plugin import PluginFailed
from berth.engine.placement.queue_victims import reservations_open_to
from berth.engine.state.cluster import Cluster
from berth.estimator.pools import Pool
from berth.model.decision import ExtenderResults
from berth.model.node import Node
from berth.model.pod import Pod


class RuledOut(NamedTuple):
    extender: str
    reason: str


class ExtenderFilters(Protocol):
    def manage(self, pod: Pod) -> bool:
        """Whether any extender filters this pod."""

    def ask(self, pods: Sequence[Pod], nodes_for: Callable[[Pod], list[Node]]) -> dict[str, ExtenderResults | RuledOut]:
        """By UID, for the pods that they manage. `RuledOut`, for all nodes, if an extender failed."""


@dataclass
class ExtenderVerdicts:
    on_existing_nodes: dict[str, ExtenderResults] = field(default_factory=dict)  # by UID
    ruled_out: dict[str, dict[Pool, RuledOut]] = field(default_factory=dict)  # by UID
    unanswered: set[str] = field(default_factory=set)  # UIDs: nothing is bought for these, and nothing given up

    @classmethod
    def ask(
        cls, extenders: ExtenderFilters, engine: Engine, pods: Sequence[Pod], pools: Sequence[Pool], now: float
    ) -> ExtenderVerdicts:
        verdicts, cluster = cls(), engine.cluster
        pool_of = {member.name: pool for pool in pools for member in pool.started_members}
        members = [member for pool in pools for member in pool.started_members]
        answers = extenders.ask(pods, lambda pod: _nodes_to_ask_about(engine, pod, members, now))
        for pod in pods:
            answer = answers.get(pod.uid)
            if isinstance(answer, RuledOut):
                everywhere = dict.fromkeys(cluster.nodes.names, (answer.extender, answer.reason))
                verdicts.on_existing_nodes[pod.uid] = ExtenderResults(rejected=everywhere)
                verdicts.ruled_out[pod.uid] = dict.fromkeys(pools, answer)
                verdicts.unanswered.add(pod.uid)
            elif answer:
                verdicts.on_existing_nodes[pod.uid] = replace(answer, asked=None)  # so that new nodes pass
                for name, (extender, reason) in answer.rejected.items():
                    node = cluster.nodes.get(name)
                    if node and name in pool_of and _joined_in_vain(node, pod, cluster, extenders.manage):
                        why = f"its new node {name} was rejected by an extender: {reason}"
                        verdicts.rule_out(pod, pool_of[name], RuledOut(extender, why))
        return verdicts

    def reject(self, pod: Pod, node: str) -> bool:
        results = self.on_existing_nodes.get(pod.uid)
        return results is not None and node in results.rejected and pod.uid not in self.unanswered

    def rule_out(self, pod: Pod, pool: Pool, why: RuledOut) -> None:
        self.on_existing_nodes.setdefault(pod.uid, ExtenderResults())
        self.ruled_out.setdefault(pod.uid, {})[pool] = why

    def including(self, new_nodes: Mapping[str, Pool]) -> dict[str, ExtenderResults]:
        """The results for the engine, in a cluster that these nodes have joined."""
        results = dict(self.on_existing_nodes)
        for uid, ruled_out in self.ruled_out.items():
            rejected = {name: ruled_out[pool] for name, pool in new_nodes.items() if pool in ruled_out}
            results[uid] = replace(results[uid], rejected={**results[uid].rejected, **rejected})
        return results


def nodes_in(cluster: Cluster, chosen: Mask) -> list[Node]:
    return list(itertools.compress(cluster.nodes, chosen.tolist()))


def _nodes_to_ask_about(engine: Engine, pod: Pod, members: list[Node], now: float) -> list[Node]:
    """The feasible ones, and those that other pods' places or reservations could still open to it.

    Members that joined after the pod are asked about however full they are, since they may rule their group out.
    """
    newer = engine.cluster.nodes.named(member.name for member in members if member.created > pod.created > 0)
    try:
        with engine.cluster.what_if():
            engine.reservations.lift_own(pod)
            engine.reservations.lift(reservations_open_to(pod, engine.cluster))
            evaluation = engine.evaluate(pod.without_spread_or_affinity(), now)
            return nodes_in(engine.cluster, evaluation.feasible | (newer & evaluation.resolvable()))
    except PluginFailed:
        return []


def _joined_in_vain(node: Node, pod: Pod, cluster: Cluster, manage: Callable[[Pod], bool]) -> bool:
    """Unrelated pods that came later do not count: in a busy cluster, every new node soon has some."""

    def waited_for_it(other: Pod) -> bool:
        return other.created <= node.created or (other.owner is not None and other.owner == pod.owner)

    if node.created <= pod.created:
        return False
    taken = (other for other in cluster.pods_on(node.name) if manage(other) and not other.belongs_to_its_node)
    return not any(map(waited_for_it, taken))
