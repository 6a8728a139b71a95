"""Makes a served answer say what the running rebalancer would hold back."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from itertools import groupby

from berth.model.pod import Pod
from berth.rebalancer.history import History
from berth.rebalancer.restraints import Restraints, workload_sizes
from berth.rebalancer.strategies import BALANCING
from berth.store.replica import Replica
from berth.store.store import Store
from berth.v1 import rebalancer_pb2 as pb


async def restrain(response: pb.RebalanceResponse, store: Store, replica: Replica, window_seconds: float) -> None:
    """List under `kept` the pods that are not bound yet, and those of workloads that have reached their limit."""
    history = History(store, window_seconds)
    await history.load(time.time())
    restraints = Restraints(
        window_seconds=window_seconds,
        sizes=workload_sizes(replica.pods.values()),
        evictions=history.by_workload(),
        unbound=frozenset(replica.assumptions),
    )
    pods = {pod.key: pod for pod in replica.pods.values()}
    allowed: list[pb.Eviction] = []
    for group in _groups(response.evictions, pods):
        members = [pods[eviction.pod] for eviction in group if eviction.pod in pods]  # the call may bring others
        for_balance = group[0].strategy in BALANCING
        if why := restraints.blocking_reason(members, for_balance=for_balance):
            response.kept.extend(pb.Kept(pod=eviction.pod, why=why) for eviction in group)
            continue
        allowed += group
        if for_balance:
            restraints.spend(members)
    del response.evictions[:]
    response.evictions.extend(allowed)


def _groups(evictions: Sequence[pb.Eviction], pods: Mapping[str, Pod]) -> list[list[pb.Eviction]]:
    """A gang's evictions are listed together, and are kept together."""

    def group_key(eviction: pb.Eviction) -> tuple[str, ...]:
        pod = pods.get(eviction.pod)
        return pod.gang_key if pod and pod.gang_key else (eviction.pod,)

    return [list(group) for _, group in groupby(evictions, group_key)]
