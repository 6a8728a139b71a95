"""What each queue is about to lose and to gain. A preemption takes a while, and the next must allow for it."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from berth.engine.state.cluster import Cluster, Tracker
from berth.engine.state.queue_tree import Account
from berth.engine.state.resident import Resident
from berth.engine.state.shares import Shares
from berth.model.pod import Pod
from berth.model.reservation import Reservation
from berth.model.resource_claims import ResourceClaim, ResourceClaimTemplate
from berth.model.workloads import PodGroup

Amounts = defaultdict[Account, Counter[str]]


def amounts_of(pods: Iterable[Pod], shares: Shares) -> Amounts:
    """What the pods come to in their queues, and in those above them."""
    amounts: Amounts = defaultdict(Counter)
    for pod in pods:
        asked = shares.asked(pod)
        for account in shares.account_of(pod).lineage:
            amounts[account].update(asked)
    return amounts


class Leaving(NamedTuple):
    """The pods that have a node, and are terminating or are the victims of a nomination."""

    pods: dict[str, Pod]  # by UID
    amounts: Amounts


class Turnover(Tracker):
    """Made only where queues have guarantees, at the first need. Its sums are worked out when they are asked for."""

    kinds = Pod, Reservation, PodGroup, ResourceClaim, ResourceClaimTemplate

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._terminating: set[str] = set()  # UIDs
        self._named: Counter[str] = Counter()  # by a victim's UID: how many nominations name it
        self._nominated: dict[str, Pod] = {}
        self._leaving: Leaving | None = None
        self._promised: Amounts | None = None
        self._edition = -1

    def resident_moved(self, resident: Resident, sign: int) -> None:
        if resident.pod.terminating and not resident.reserved:
            (self._terminating.add if sign > 0 else self._terminating.discard)(resident.key)
            self._leaving = None
        elif resident.key in self._named:
            self._leaving = None

    def object_changed(self, old: object, new: object) -> None:
        if not isinstance(old or new, Reservation):  # it may say which queue a pod is in, or what it asks for
            self._leaving = self._promised = None
        if isinstance(old, Reservation) and old.purpose == "preemption":
            del self._nominated[old.name]
            self._named -= Counter(victim.uid for victim in old.victims)
            self._leaving = self._promised = None
        if isinstance(new, Reservation) and new.purpose == "preemption":
            self._nominated[new.name] = new.pod
            self._named.update(victim.uid for victim in new.victims)
            self._leaving = self._promised = None

    def leaving(self) -> Leaving:
        self._follow_the_queues()
        if self._leaving is None:
            residents = self.cluster.residents
            pods = {uid: residents[uid].pod for uid in (*self._terminating, *self._named) if uid in residents}
            self._leaving = Leaving(pods, amounts_of(pods.values(), self.cluster.shares))
        return self._leaving

    def promised(self, besides: Iterable[Pod]) -> Amounts:
        """What the nominated pods ask for, without these."""
        self._follow_the_queues()
        if self._promised is None:
            self._promised = amounts_of(self._nominated.values(), self.cluster.shares)
        own = amounts_of((pod for pod in besides if pod.uid in self._nominated), self.cluster.shares)
        if not own:
            return self._promised
        return self._promised | {account: self._promised[account] - own[account] for account in own}

    def _follow_the_queues(self) -> None:
        if self._edition != (edition := self.cluster.shares.edition):
            self._edition, self._leaving, self._promised = edition, None, None
