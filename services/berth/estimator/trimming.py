"""Drops every added node that a proven plan can do without."""

from __future__ import annotations

from collections import defaultdict

from msgspec.structs import replace

from berth.engine.arrays import Mask
from berth.estimator.binpack import Binpacker, first
from berth.estimator.proof import Plan, Prover, rank
from berth.model.pod import Pod

_PODS_TO_REPLAY = 300_000  # in all; it bounds the time that very large plans take

Moves = dict[str, str]  # by UID: the pod's next node


def trimmed(prover: Prover, plan: Plan, most_replays: int | None = None) -> Plan:
    replays, needed = most_replays or max(4, _PODS_TO_REPLAY // max(len(prover.pods), 1)), set[str]()
    while replays > 0 and (spare := _spare_nodes(prover, plan, needed)):
        # All at once, if that works. If a spread rule needs one of them as a domain, go one by one.
        for names in [list(spare), *([name] for name in spare if len(spare) > 1)][:replays]:
            replays -= 1
            smaller = prover.prove(_without(plan, {name: spare[name] for name in names}))
            if rank(smaller) < rank(plan):
                plan = smaller
                needed.clear()
                break
            if len(names) == 1:
                needed.update(names)
    return plan


def _without(plan: Plan, dropped: dict[str, Moves]) -> Plan:
    assignments = plan.assignments | {uid: node for moves in dropped.values() for uid, node in moves.items()}
    return Plan(
        {name: node for name, node in plan.nodes.items() if name not in dropped},
        {uid: node for uid, node in assignments.items() if node not in dropped},
    )


def _spare_nodes(prover: Prover, plan: Plan, needed: set[str]) -> dict[str, Moves]:
    """Nodes whose pods fit elsewhere, spread rules aside, each with those moves. The replay has the last word."""
    cluster, added, spare = prover.engine.cluster, plan.added, dict[str, Moves]()
    if not (candidates := added.keys() - needed):
        return spare
    pods_on: defaultdict[str, list[Pod]] = defaultdict(list)
    for pod in prover.pods:
        if pod.uid in plan.assignments:
            pods_on[plan.assignments[pod.uid]].append(pod)
    with prover.restored(plan):
        binpacker = prover.binpacker(plan.nodes)
        for name in sorted(candidates, key=lambda name: (len(pods_on[name]), -added[name].cost, name)):
            with cluster.what_if() as trial:
                moves = _move_all(binpacker, pods_on[name], ~cluster.nodes.named([name, *spare]))
                if moves is not None:
                    trial.keep()
                    spare[name] = moves
                    for pod in pods_on[name]:
                        pods_on[moves[pod.uid]].append(pod)
    return spare


def _move_all(binpacker: Binpacker, pods: list[Pod], allowed: Mask) -> Moves | None:
    moves = Moves()
    for pod in sorted(pods, key=lambda pod: -pod.demand.scored_cpu):
        placed = binpacker.relocate(pod, allowed, first)
        if not placed and pod.shape.spread:
            placed = binpacker.relocate(replace(pod, shape=replace(pod.shape, spread=())), allowed, first)
        if not placed:
            return None
        moves[pod.uid] = placed.node
    return moves
