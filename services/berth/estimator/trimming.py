"""Drops every added node that a plan can do without."""

from __future__ import annotations

from collections import defaultdict

from msgspec.structs import replace

from berth.estimator.proof import Plan, Prover
from berth.model.pod import Pod

_PODS_TO_REPLAY = 300_000  # in all; it bounds the time that very large plans take


def trimmed(prover: Prover, plan: Plan) -> Plan:
    replays, needed = max(4, _PODS_TO_REPLAY // max(len(prover.pods), 1)), set[str]()
    while replays > 0 and (spare := _spare_nodes(prover, plan, needed)):
        before = plan
        # All at once, if that works. If a spread rule needs one of them as a domain, go one by one.
        for names in [list(spare), *([name] for name in spare if len(spare) > 1)][:replays]:
            replays -= 1
            nodes = {name: each for name, each in plan.nodes.items() if name not in names}
            moves = {uid: node for name in names for uid, node in spare[name].items()}
            shorter = prover.prove(
                Plan(nodes, {uid: node for uid, node in (plan.homes | moves).items() if node not in names})
            )
            if prover.rank(shorter) < prover.rank(plan):
                plan = shorter
                break
            needed.update(names if len(names) == 1 else ())
        if plan is not before:
            needed.clear()
    return plan


def _spare_nodes(prover: Prover, plan: Plan, needed: set[str]) -> dict[str, dict[str, str]]:
    """Nodes whose pods fit elsewhere, spread rules aside, each with those moves. The replay has the last word."""
    engine, cluster = prover.engine, prover.engine.cluster
    pods_on: defaultdict[str, list[Pod]] = defaultdict(list)
    spare: dict[str, dict[str, str]] = {}
    with cluster.what_if():
        for name, each in plan.nodes.items():
            each.pool.join(cluster, name)
        for pod in prover.pods:
            if pod.uid in plan.homes:
                cluster.assume(pod, plan.homes[pod.uid])
                pods_on[plan.homes[pod.uid]].append(pod)
        added = plan.added
        for name in sorted(added.keys() - needed, key=lambda name: (len(pods_on[name]), -added[name].cost, name)):
            open_, moves = ~cluster.nodes.named([name, *spare]), dict[str, str]()
            with cluster.what_if() as trial:
                for pod in sorted(pods_on[name], key=lambda pod: -pod.demand.scored_cpu):
                    cluster.remove_pod(pod.uid)
                    homes = engine.evaluate(pod, prover.now).feasible & open_
                    if not homes.any() and pod.shape.spread:
                        homes = (
                            engine.evaluate(replace(pod, shape=replace(pod.shape, spread=())), prover.now).feasible
                            & open_
                        )
                    if not homes.any():
                        break
                    moves[pod.uid] = cluster.nodes.names[int(homes.argmax())]
                    cluster.assume(pod, moves[pod.uid])
                else:
                    trial.keep()
                    spare[name] = moves
                    for pod in pods_on[name]:
                        pods_on[moves[pod.uid]].append(pod)
    return spare
