"""Makes a served answer say what the running rebalancer would hold back."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby

from berth.model.pod import Pod
from berth.questions.answers import Eviction, KeptPod, RebalanceAnswer
from berth.questions.requests import RebalanceRequest
from berth.rebalancer.restraints import Restraints, workload_sizes
from berth.rebalancer.strategies import BALANCING


def restrain(answer: RebalanceAnswer, cluster_pods: Sequence[Pod], request: RebalanceRequest) -> None:
    """List under `kept` the pods that are not bound yet, and those of workloads that have reached their limit."""
    restraints = Restraints(
        window_seconds=request.balance_window_seconds,
        sizes=workload_sizes(cluster_pods),
        evictions=Counter(request.recent_evictions),
        unbound=frozenset(request.unbound),
    )
    pods = {pod.key: pod for pod in cluster_pods}
    allowed: list[Eviction] = []
    for group in _groups(answer.evictions, pods):
        members = [pods[eviction.pod] for eviction in group if eviction.pod in pods]
        for_balance = group[0].strategy in BALANCING
        if why := restraints.blocking_reason(members, for_balance=for_balance):
            answer.kept.extend(KeptPod(pod=eviction.pod, why=why) for eviction in group)
            continue
        allowed += group
        if for_balance:
            restraints.spend(members)
    answer.evictions = allowed
    if answer.reservations:
        helped = {_gang_or_pod(eviction.for_pod, pods) for eviction in allowed if eviction.for_pod}
        answer.reservations = [held for held in answer.reservations if _gang_or_pod(held.pod, pods) in helped] or None


def _groups(evictions: Sequence[Eviction], pods: Mapping[str, Pod]) -> list[list[Eviction]]:
    """A gang's evictions, and those for one pending pod, are listed together, and are kept together."""
    groups = groupby(evictions, lambda eviction: eviction.for_pod or _gang_or_pod(eviction.pod, pods))
    return [list(group) for _, group in groups]


def _gang_or_pod(key: str, pods: Mapping[str, Pod]) -> tuple[str, ...]:
    pod = pods.get(key)
    return pod.gang_key if pod and pod.gang_key else (key,)
