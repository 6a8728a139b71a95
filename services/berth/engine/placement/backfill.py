"""Which pods may use the nodes that are reserved for a waiting gang. They do so only if they fit nowhere else.

Until one of the pods that the gang waits for has ended, any may: those pods may never end. After that a pod may
*backfill* if it will be gone when the gang can start, because the gang can preempt it, or by its own deadline.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from berth.engine.arrays import Mask
from berth.engine.framework.evaluation import Evaluation
from berth.engine.placement.displaceable import NO_POD, free_capacity, requests_checked
from berth.engine.placement.queue_victims import side_of
from berth.engine.placement.reservations import MANY_RESERVATIONS, Reservations
from berth.engine.state.cluster import Cluster
from berth.model.pod import Pod
from berth.model.reservation import Reservation

_STOPPING_SECONDS = 30.0  # Kubernetes' default grace period


def ways_to_backfill(evaluation: Evaluation) -> list[list[Reservation]]:
    """Sets of reservations without which the pod might fit, to be tried in turn.

    Lifting all of a large gang's for each small pod would be slow. So those of a few nodes come first.
    """
    cycle = evaluation.cycle
    cluster, rows = cycle.cluster, cycle.cluster.nodes.rows
    if cluster.tracker(Reservations).gathering.keys() <= {cycle.pod.gang_key}:
        return []
    roomy = evaluation.resolvable() & _has_room_but_for_reservations(evaluation)
    if not roomy.any():
        return []
    # With a backfilled pod, a node has less than is reserved on it. A nominated pod would have to preempt there again.
    promised = {held.node for held in cluster.reservations.values() if held.purpose != "gang"}
    if not (usable := [held for held in _open_to(cycle.pod, cluster, cycle.now) if held.node not in promised]):
        return []
    if len(usable) < MANY_RESERVATIONS:
        return [usable]
    nodes = [held.node for held in usable if held.node in rows and roomy[rows[held.node]]]
    few = [set(nodes[:1]), set(nodes[:MANY_RESERVATIONS])] if nodes else []
    return [*([held for held in usable if held.node in some] for some in few), usable]


def _has_room_but_for_reservations(evaluation: Evaluation) -> Mask:
    requests = requests_checked(evaluation.cycle, evaluation.profile)
    free = free_capacity(evaluation.cycle.cluster, tuple(requests), NO_POD)
    needs = np.array(list(requests.values()), np.float64)[:, None]
    return np.asarray(((free >= needs) | (needs == 0)).all(axis=0))


def _open_to(pod: Pod, cluster: Cluster, now: float) -> list[Reservation]:
    gathered = [held for held in cluster.reservations.values() if held.purpose == "gang"]
    if pod.gang:
        gathered = [held for held in gathered if held.pod.gang_key != pod.gang_key]
    awaited = [uid for held in gathered for uid in held.awaits]
    if awaited and all(uid in cluster.residents for uid in awaited):
        return gathered
    if pod.active_deadline and any(now + pod.active_deadline <= end for end in _deadlines(gathered, cluster, now)):
        return gathered
    its_gang = [pod, *(member.pod for member in cluster.gangs.get(pod.gang_key, {}).values())]
    most_important = max(its_gang, key=lambda member: member.priority)
    return [held for held in gathered if _would_preempt(held, most_important, cluster)]


def _deadlines(gathered: list[Reservation], cluster: Cluster, now: float) -> Iterator[float]:
    """Of the pods that the gang still waits for. For one with none, it waits until the reservation expires."""
    for held in gathered:
        for pod in (cluster.residents[uid].pod for uid in held.awaits if uid in cluster.residents):
            if pod.terminating or _would_preempt(held, pod, cluster):
                continue
            began = pod.started or now
            yield began + pod.active_deadline if pod.active_deadline else _last_call(held)


def _last_call(held: Reservation) -> float:
    """A pod that is stopped by then has gone, with time to spare, while the gang still has the node."""
    return held.expires - 2 * _STOPPING_SECONDS


def _would_preempt(held: Reservation, pod: Pod, cluster: Cluster) -> bool:
    """For certain. Another queue's guarantee may come to cover the pod, and its minimum run time protects it."""
    if not (held.preempts and pod.priority < held.pod.priority):
        return False
    shares = cluster.shares
    side = side_of(shares.account_of(pod), shares.account_of(held.pod)) if shares.protects_pods else []
    return not any(account.guaranteed or account.min_runtime for account in side)
