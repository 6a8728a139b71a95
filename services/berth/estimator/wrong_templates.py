"""Stops buying from a group whose nodes turn out not to be what its template says.

A template may give a machine's capacity where its nodes have less allocatable, or lack a taint that they come with. A
pod that fits the template but no real node would then have one node after another bought for it. So a group is ruled
out for a pod once the nodes that joined after the pod all refuse it. One alone proves nothing: it may just be broken.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from berth.engine.arrays import Mask
from berth.engine.engine import Engine
from berth.engine.framework.plugin import PluginFailed
from berth.estimator.extender_verdicts import ExtenderVerdicts, RuledOut
from berth.estimator.pools import Pool
from berth.model.pod import Pod

_ENOUGH_NODES = 2


def rule_out_wrong_templates(
    verdicts: ExtenderVerdicts, engine: Engine, pods: Sequence[Pod], pools: Sequence[Pool], now: float
) -> None:
    cluster = engine.cluster
    oldest = min((pod.created for pod in pods if pod.created), default=now)
    newer = {pool: [member for member in pool.started_members if member.created > oldest] for pool in pools}
    newer = {pool: members for pool, members in newer.items() if len(members) >= _ENOUGH_NODES}
    if not newer:
        return
    empty = cluster.nodes.named(
        member.name
        for members in newer.values()
        for member in members
        if all(resident.pod.belongs_to_its_node for resident in cluster.residents_on(member.name))
    )
    refusing: dict[Hashable, Mask] = {}  # by equivalence key
    for pod in pods:
        if (key := engine.equivalence_key(pod)) not in refusing:
            refusing[key] = _refusing(engine, pod, empty, now)
        for pool, members in newer.items() if pod.created else ():
            rows = [
                cluster.nodes.rows[member.name]
                for member in members
                if member.created > pod.created and not member.cordoned
            ]
            if len(rows) >= _ENOUGH_NODES and refusing[key][rows].all():
                why = (
                    f"its new nodes, such as {cluster.nodes.names[rows[0]]}, do not take the pod as its template would"
                )
                verdicts.rule_out(pod, pool, RuledOut("NodeGroup", why))


def _refusing(engine: Engine, pod: Pod, empty: Mask, now: float) -> Mask:
    """The nodes that refuse the pod for what they are, not for where other pods are."""
    alone = replace(pod, shape=replace(pod.shape, spread=(), affinity=(), anti_affinity=()))
    try:
        evaluation = engine.evaluate(alone, now)
    except PluginFailed:
        return ~engine.cluster.nodes.all
    return ~evaluation.feasible & (empty | ~evaluation.resolvable())
