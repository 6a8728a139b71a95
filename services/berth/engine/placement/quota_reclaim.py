"""Taking back a parent's quota. A pod that its guarantee covers may find that its siblings have borrowed all of that.

Free nodes do not help it then, and victims on any node do. So it first gets a node as if there were no quota, with
victims there if it needs them. Then further borrowers go, the least important first, until the quota holds.

Nobody else may use the quota that they free, or their replacements would: see `quota_objection`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from berth.engine.placement.nominations import nomination_for
from berth.engine.placement.queue_victims import (
    Entitlements,
    QueueVictims,
    entitlements_of,
    heeds_queues,
    passed_up,
    queue_victims,
    running_since,
)
from berth.engine.placement.reservations import Reservations
from berth.engine.placement.turnover import Turnover, amounts_of
from berth.engine.placement.victim_gangs import with_their_gangs
from berth.engine.state.budgets import budgets_of
from berth.engine.state.cluster import Cluster
from berth.engine.state.queue_tree import Account, Claimants
from berth.model.decision import ClusterEvent, Decision, Placed, Unschedulable, Waiting
from berth.model.pod import Pod
from berth.model.reservation import Reservation

TAKING_BACK = ". preemption: taking back what other queues have borrowed of it."
Overrun = dict[tuple[Account, str], int]  # by queue and resource: how much is above the quota


def quota_objection(pod: Pod, cluster: Cluster) -> str:
    """Why the pod's queue holds it back, if it does."""
    shares = cluster.shares
    objection = shares.objection(pod)
    if objection or not (cluster.reserved and shares.has_guarantees and shares.has_quota(pod)):
        return objection
    for account, resource in _overrun(pod, cluster, with_own_queue=False):
        quota = shares.tree.spell(resource, account.quota[resource])
        return f'Queue "{account.name}" has a quota of {quota}: what is left is promised to pods that have preempted'
    return ""


def may_reclaim_quota(pod: Pod, cluster: Cluster, claimants: Claimants = None) -> bool:
    """Whether quotas hold the pod back, and a guarantee below each of them covers it."""
    shares = cluster.shares
    if not (pod.preempts and heeds_queues(pod, cluster) and shares.has_quota(pod)) or shares.account_of(pod).broken:
        return False
    entitlements, exceeded = entitlements_of(pod, cluster, claimants), _overrun(pod, cluster, with_own_queue=False)
    return bool(exceeded) and all(any(full in owed.lineage[1:] for owed in entitlements) for full, _ in exceeded)


def _overrun(pod: Pod, cluster: Cluster, *, with_own_queue: bool) -> Overrun:
    """With the pod and the nominated pods placed."""
    shares, promised = cluster.shares, cluster.tracker(Turnover).promised(besides=[pod])
    leaf, overrun = shares.account_of(pod), {}
    for account in leaf.with_quota:
        asked = shares.asked(pod, account)
        for resource in (resource for resource in account.quota if resource in asked):
            coming = promised[account][resource] - (0 if with_own_queue else promised[leaf][resource])
            if (above := account.used[resource] + coming + asked[resource] - account.quota[resource]) > 0:
                overrun[account, resource] = above
    return overrun


class QuotaReclaim:
    def __init__(self, waiting: Waiting, cluster: Cluster, now: float, claimants: Claimants) -> None:
        self._waiting, self._pod, self._cluster, self._now = waiting, waiting.pod, cluster, now
        self._reservations, self._claimants = cluster.tracker(Reservations), claimants

    def make_way(self, own: Reservation | None, place: Callable[[], Decision], *, victims_leave: bool) -> Decision:
        """`own` has been lifted. `place` puts the pod on a node whatever the quota, and its victims leave at once."""
        pod, cluster, now = self._pod, self._cluster, self._now
        is_nominated = own and own.purpose == "preemption" and not victims_leave
        if own and is_nominated and (renewed := self._reservations.renewed(own, now)):
            return self._nominate(renewed, ())
        entitlements = passed_up(entitlements_of(pod, cluster, self._claimants), cluster.shares.account_of(pod))
        with cluster.what_if() as trial:
            placed = place()
            for_quota = self._victims(entitlements, placed) if isinstance(placed, Placed) else None
            if for_quota is None or not isinstance(placed, Placed):
                in_time = ClusterEvent.TIME if cluster.shares.tree.has_min_runtime else ClusterEvent(0)
                return replace(self._waiting, wake=ClusterEvent.ANYTHING | in_time)
            victims = (*placed.victims, *for_quota)
            if victims_leave:
                for victim in for_quota:
                    cluster.remove_pod(victim.uid)
                trial.keep()
                return replace(placed, victims=victims)
        self._reservations.lift([cluster.reservations[name] for name in placed.ends])
        return self._nominate(nomination_for(replace(placed, victims=victims), cluster, now), placed.ends)

    def _nominate(self, nomination: Reservation, ends: tuple[str, ...]) -> Unschedulable:
        self._reservations.add(nomination)
        message = self._waiting.message + TAKING_BACK
        return Unschedulable(self._pod, message, ClusterEvent.ANYTHING, nomination, ends)

    def _victims(self, entitlements: Entitlements, placed: Placed) -> tuple[Pod, ...] | None:
        """Those that must go beside the ones on its node, which have gone. None if too few may."""
        cluster = self._cluster
        with cluster.what_if():
            cluster.remove_pod(placed.pod.uid)
            overrun = _overrun(self._pod, cluster, with_own_queue=True)
        lacking = frozenset(resource for _, resource in overrun)
        policy = queue_victims(self._pod, cluster, self._now, entitlements, lacking, by_priority=False)
        chosen: list[Pod] = []
        left = overrun
        for candidate in self._candidates(policy, overrun) if overrun else ():
            if self._less(left, [candidate]) == left:
                continue
            lost = with_their_gangs([*chosen, candidate], cluster)
            if all(map(policy.allows, lost)) and policy.affords(lost):
                chosen.append(candidate)
                if not (left := self._less(overrun, lost)):
                    break
        if left:
            return None
        for victim in chosen[::-1]:  # a large one that came late may do without the small ones before it
            others = [other for other in chosen if other is not victim]
            if not self._less(overrun, with_their_gangs(others, cluster)):
                chosen = others
        return with_their_gangs(chosen, cluster)

    def _less(self, overrun: Overrun, victims: list[Pod] | tuple[Pod, ...]) -> Overrun:
        freed = amounts_of(victims, self._cluster.shares)
        left = {(account, name): above - freed[account][name] for (account, name), above in overrun.items()}
        return {limit: above for limit, above in left.items() if above > 0}

    def _candidates(self, policy: QueueVictims, overrun: Overrun) -> Iterator[Pod]:
        """The least harmful first. Those whose loss would break a budget come last."""
        cluster, exceeded = self._cluster, {account for account, _ in overrun}
        pods = (resident.pod for resident in cluster.residents.values() if not resident.reserved)
        inside = [pod for pod in pods if not exceeded.isdisjoint(cluster.shares.account_of(pod).lineage)]

        def harm(pod: Pod) -> tuple[bool, int, int, float]:
            lost = len(with_their_gangs([pod], cluster)) if pod.gang else 1
            return not policy.is_lost_anyway(pod), pod.priority, lost, -running_since(pod)

        spent: Counter[str] = Counter()
        breaking = []
        for pod in filter(policy.allows, sorted(inside, key=harm)):
            budgets = [] if policy.is_lost_anyway(pod) else budgets_of(pod, cluster)
            spent.update(budget.key for budget in budgets)
            if any(spent[budget.key] > budget.allowed for budget in budgets):
                breaking.append(pod)
            else:
                yield pod
        yield from breaking
