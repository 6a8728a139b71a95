"""Whom a pod may preempt where queues have guarantees or a minimum run time.

Between two pods, only the queues below the nearest one that they share have a say: each pod's *side* of the tree.
Within one queue there are no sides, and priority decides as ever. Across queues:

- A victim goes only if each queue on its side stays at or above its guarantee, and once it has run for `minRuntime`.
- It goes for a pod of higher priority, or else for an *entitlement*: a guarantee on the preemptor's side covers the
  preemptor, and names a resource that the victim has. That is *reclaim*.

So no preemption makes a queue's shortfall greater on the victim's side, and each reclaim makes one smaller on the
other. The victim's replacement has no entitlement, and priority cannot take what a guarantee covers. So it ends.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from berth.engine.framework.victim_policy import VictimPolicy
from berth.engine.placement.reservations import Reservations
from berth.engine.placement.turnover import Leaving, Turnover, amounts_of
from berth.engine.state.cluster import Cluster
from berth.engine.state.queue_tree import Account, Claimants
from berth.engine.state.shares import Shares, is_device
from berth.model.pod import SYSTEM_CRITICAL, Pod
from berth.model.reservation import Reservation

Entitlements = dict[Account, frozenset[str]]  # by the top of the preemptor's side: the resources that it is owed


class Terms(NamedTuple):
    """On which the pods of one queue and one size may be preempted."""

    below: float  # their priority
    started_by: float
    most: float  # how many of them their queue can spare


class QueueVictims(VictimPolicy, frozen=True, kw_only=True):
    """It reads the queues' use as it is at each call, so ask it before any pod is taken away on trial."""

    preemptor: Pod
    entitlements: Entitlements
    by_priority: bool  # False: only borrowers
    lacking: frozenset[str]  # the resources that it is short of
    shares: Shares
    leaving: Leaving
    now: float

    def allows(self, pod: Pod) -> bool:
        if self.spares(pod):
            return False
        terms = self.terms(self.shares.account_of(pod), self.shares.asked(pod), pod.belongs_to_its_node)
        if self.is_lost_anyway(pod):
            return pod.priority < max(terms.below, self.preemptor.priority)
        return pod.priority < terms.below and running_since(pod) <= terms.started_by and terms.most >= 1

    def is_lost_anyway(self, pod: Pod) -> bool:
        return pod.uid in self.leaving.pods

    def affords(self, victims: Collection[Pod]) -> bool:
        shares, lost = self.shares, [victim for victim in victims if not self.is_lost_anyway(victim)]
        taken = amounts_of(lost, shares)
        return all(
            self._times_spared(account, {resource: taken[account][resource] for resource in shares.asked(victim)}) >= 1
            for victim in lost
            for account in self._side(shares.account_of(victim))
        )

    def terms(self, leaf: Account, asked: Mapping[str, int], belongs_to_its_node: bool) -> Terms:
        side = self._side(leaf)
        below = self.preemptor.priority if self.by_priority else -math.inf
        if not side:
            return Terms(below, math.inf, math.inf)
        own_side = side_of(self.shares.account_of(self.preemptor), leaf)
        is_owed = not self.entitlements.get(own_side[-1], frozenset()).isdisjoint(asked)
        if is_owed and not belongs_to_its_node and all(account.reclaimable for account in side):
            below = SYSTEM_CRITICAL
        started_by = self.now - leaf.min_runtime if leaf.min_runtime else math.inf
        return Terms(below, started_by, min(self._times_spared(account, asked) for account in side))

    def _side(self, leaf: Account) -> list[Account]:
        return side_of(leaf, self.shares.account_of(self.preemptor))

    def _times_spared(self, account: Account, amounts: Mapping[str, int]) -> float:
        """How often the queue could lose so much, and stay at its guarantee.

        A queue that borrows GPUs is seldom above its guarantee of CPUs too. So each device counts, and for a pod with
        none, it is enough that the queue borrows one of the resources that the preemptor lacks.
        """
        guaranteed, leaving = account.guaranteed, self.leaving.amounts[account]
        times = {
            resource: (account.used[resource] - leaving[resource] - guaranteed.get(resource, 0)) // amounts[resource]
            for resource in amounts
            if resource in guaranteed or resource in self.shares.guaranteed_devices
        }
        of_devices = [count for resource, count in times.items() if is_device(resource)]
        of_lacking = [count for resource, count in times.items() if resource in self.lacking]
        return min(of_devices) if of_devices else max(of_lacking or times.values(), default=math.inf)


def side_of(leaf: Account, other: Account) -> list[Account]:
    """The leaf and the queues above it that the other is not part of."""
    return list(takewhile(lambda account: account not in other.lineage, leaf.lineage))


def running_since(pod: Pod) -> float:
    """One that the kubelet has yet to start is as young as can be."""
    return pod.started or (math.inf if pod.phase == "Pending" else pod.created)


def heeds_queues(pod: Pod, cluster: Cluster) -> bool:
    """The cluster needs its critical pods more than any team its guarantee."""
    return cluster.shares.protects_pods and pod.priority < SYSTEM_CRITICAL


def entitlements_of(pod: Pod, cluster: Cluster, claimants: Claimants = None) -> Entitlements:
    """For each of its queues whose guarantee covers it, with that queue's nominated pods."""
    shares, promised = cluster.shares, cluster.tracker(Turnover).promised(besides=[pod])
    entitlements: Entitlements = {}
    for account in shares.account_of(pod).lineage:
        if claimants is not None and account not in claimants:
            continue
        asked = shares.asked(pod, account)
        if shares.guarantee_covers(account, {name: asked[name] + promised[account][name] for name in asked}):
            entitlements[account] = frozenset(account.guaranteed.keys() & asked.keys())
    return entitlements


def claimants_for_gang(members: Sequence[Pod], needed: int, cluster: Cluster) -> Claimants:
    """The queues whose guarantees cover the smallest `needed` members together, beside other nominated pods.

    A gang that took back for only some of its members could lose the places of the others, and take back for ever.
    """
    shares = cluster.shares
    if not shares.has_guarantees:
        return None
    sizes, promised = [shares.asked(pod) for pod in members], cluster.tracker(Turnover).promised(besides=members)
    resources = {resource for size in sizes for resource in size}
    least = {name: sum(sorted(size.get(name, 0) for size in sizes)[: max(needed, 1)]) for name in resources}
    return frozenset(
        account
        for account in shares.account_of(members[0]).lineage
        if shares.guarantee_covers(account, {name: least[name] + promised[account][name] for name in least})
    )


def passed_up(entitlements: Entitlements, leaf: Account) -> Entitlements:
    """With a team's entitlement also against other departments, although its own has all that it is owed."""
    owed, passed = frozenset[str](), {}
    for account in leaf.lineage:
        if owed := owed | entitlements.get(account, frozenset()):
            passed[account] = owed
    return passed


def victim_policies(pod: Pod, cluster: Cluster, now: float, claimants: Claimants) -> Iterator[VictimPolicy]:
    """To try in turn; the last allows all that any does. Borrowers go first, and the nearest of those."""
    if not heeds_queues(pod, cluster):
        yield VictimPolicy.of(pod)
        return
    entitlements, lacking = entitlements_of(pod, cluster, claimants), frozenset(_lacking_on_some_node(pod, cluster))
    if entitlements:
        yield queue_victims(pod, cluster, now, entitlements, lacking, by_priority=False)
    entitlements = passed_up(entitlements, cluster.shares.account_of(pod))
    yield queue_victims(pod, cluster, now, entitlements, lacking, by_priority=True)


def _lacking_on_some_node(pod: Pod, cluster: Cluster) -> Iterator[str]:
    """Nodes that could not hold it even when empty do not count."""
    for resource, amount in pod.demand.requests:
        allocatable, used = cluster.usage.of(resource)
        if ((amount <= allocatable) & (used + amount > allocatable)).any():
            yield resource


def queue_victims(
    pod: Pod, cluster: Cluster, now: float, entitlements: Entitlements, lacking: frozenset[str], *, by_priority: bool
) -> QueueVictims:
    return QueueVictims(
        SYSTEM_CRITICAL if entitlements else pod.priority,
        pod.gang_key,
        preemptor=pod,
        entitlements=entitlements,
        by_priority=by_priority,
        lacking=lacking,
        shares=cluster.shares,
        leaving=cluster.tracker(Turnover).leaving(),
        now=now,
    )


def reservations_open_to(pod: Pod, cluster: Cluster, claimants: Claimants = None) -> list[Reservation]:
    """Those that it may take, the most important first. The rules are those for victims."""
    outranked = cluster.tracker(Reservations).outranked_by(pod)
    if not (heeds_queues(pod, cluster) and cluster.shares.has_guarantees):
        return outranked
    shares, own = cluster.shares, cluster.shares.account_of(pod)
    entitlements = passed_up(entitlements_of(pod, cluster, claimants), own)
    if not (entitlements or outranked):
        return []
    open_to_it, lower = [], {reservation.name for reservation in outranked}
    for reservation, covering in _with_covering_queues(list(cluster.reservations.values()), cluster):
        other = reservation.pod
        leaf = shares.account_of(other)
        side, own_side = side_of(leaf, own), side_of(own, leaf)
        owed = entitlements.get(own_side[-1], frozenset()) if own_side else frozenset()
        is_exempt = other.priority >= SYSTEM_CRITICAL or other.belongs_to_its_node
        is_owed = not (is_exempt or owed.isdisjoint(shares.asked(other)))
        if covering.isdisjoint(side) and (reservation.name in lower or is_owed):
            open_to_it.append(reservation)
    return sorted(open_to_it, key=lambda reservation: (-reservation.pod.priority, reservation.name))


def _with_covering_queues(
    reservations: Sequence[Reservation], cluster: Cluster
) -> Iterator[tuple[Reservation, set[Account]]]:
    """Each with the queues whose guarantees cover it, when they go to nominations first, and then by priority."""
    shares, leaving = cluster.shares, cluster.tracker(Turnover).leaving().amounts
    ahead: dict[Account, Counter[str]] = {}
    for reservation in sorted(
        reservations, key=lambda held: (held.purpose != "preemption", -held.pod.priority, held.name)
    ):
        asked, covering = shares.asked(reservation.pod), set()
        for account in shares.account_of(reservation.pod).lineage:
            reserved = ahead.setdefault(account, Counter())
            change = {name: asked[name] + reserved[name] - leaving[account][name] for name in asked}
            if shares.guarantee_covers(account, change):
                covering.add(account)
                reserved.update(asked)
        yield reservation, covering
