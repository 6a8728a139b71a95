"""Which pods may use the nodes that are reserved for a waiting gang. They do so only if they fit nowhere else.

Until one of the pods that the gang waits for has ended, any may: those pods may never end. After that a pod may
*backfill* if it will be gone when the gang can start, because the gang can preempt it, or by its own deadline.
"""

from __future__ import annotations

from berth.engine.placement.queue_victims import side_of
from berth.engine.placement.reservations import Reservations
from berth.engine.state.cluster import Cluster
from berth.model.pod import Pod
from berth.model.reservation import Reservation

_STOPPING_SECONDS = 30.0  # Kubernetes' default grace period


def open_to_backfill(pod: Pod, cluster: Cluster, now: float) -> list[Reservation]:
    if not cluster.tracker(Reservations).gathering:
        return []
    gathered = [held for held in cluster.reservations.values() if held.purpose == "gang"]
    gathered = [held for held in gathered if held.pod.gang_key != pod.gang_key]
    awaited = [uid for held in gathered for uid in held.awaits]
    if awaited and all(uid in cluster.residents for uid in awaited):
        return gathered
    if pod.active_deadline and now + pod.active_deadline <= _latest_deadline(gathered, cluster, now):
        return gathered
    its_gang = [pod, *(member.pod for member in cluster.gangs.get(pod.gang_key, {}).values())]
    most_important = max(its_gang, key=lambda member: member.priority)
    return [held for held in gathered if _would_preempt(held, most_important, cluster)]


def _latest_deadline(gathered: list[Reservation], cluster: Cluster, now: float) -> float:
    """Of the pods that the gang still waits for. For one with none, it waits until the reservation expires."""
    latest = now
    for held in gathered:
        for pod in (cluster.residents[uid].pod for uid in held.awaits if uid in cluster.residents):
            if pod.terminating or _would_preempt(held, pod, cluster):
                continue
            began = pod.started or now
            latest = max(latest, began + pod.active_deadline if pod.active_deadline else _last_call(held))
    return latest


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
