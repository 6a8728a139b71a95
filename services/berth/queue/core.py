"""Where each pending pod stands. All of it follows from the log, so a queue that dies loses nothing.

    gated ◀─▶ active ──lease──▶ leased ──commit──▶ assumed ──▶ bound
                ▲ ◀─postponed──  │   │                │ release
                │      undecided │   └─▶ unschedulable ◀┘
                └─── backoff ◀───┴──────────┘ a change that might help, or five minutes

A refusal is in the log, behind every change that its worker had not seen, so no wake-up can slip past a leased pod.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile

import prometheus_client

from berth.engine.framework.plugin import PluginFailed
from berth.engine.framework.profile import Profiles
from berth.engine.placement.backlog import Backlog
from berth.engine.state import shares
from berth.engine.state.shares import Shares
from berth.model.config import Config
from berth.model.controls import BINDS
from berth.model.decision import WAITING_FOR_CLAIM, ClusterEvent
from berth.model.node import Node
from berth.model.objects import Object
from berth.model.pod import Pod
from berth.model.queues import FairQueue
from berth.model.reservation import Reservation
from berth.queue.costs import Costs
from berth.store.changes import Assumed, Refused
from berth.store.replica import Listener, Replica

ACTIVE, BACKOFF, PARKED, GATED, LEASED, ASSUMED = "active", "backoff", "unschedulable", "gated", "leased", "assumed"
KINDS: tuple[type[Object], ...] = (*shares.KINDS, Reservation)
LEASE_SECONDS = 60.0
LONGEST_PARK_SECONDS = 300.0
_CLAIM_BACKOFF_SECONDS = 0.02  # a new claim is mostly just behind its pod, in another watch
_SPARE_TIMERS = 4096
_PREEMPTED = prometheus_client.Counter("berth_queue_preempted_pods", "The pods that a queue has lost.", ["queue"])


@dataclass(slots=True, eq=False)
class Waiter:
    pod: Pod
    entered: float
    since: float  # in this state
    state: str = ""
    attempts: int = 0
    due: float = 0.0  # when its backoff or its parking runs out
    wake: int = 0
    holder: str = ""
    replaces: str = ""  # see `Assumed`; it outlasts a bind that fails


def _counts_alike(pod: Pod, other: Pod) -> bool:
    return pod.fits_like(other) and pod.annotations == other.annotations


class QueueCore(Listener):
    def __init__(
        self, config: Config, profiles: Profiles, clock: Callable[[], float], on_bound: Callable[[Waiter], None]
    ) -> None:
        self._config, self._profiles, self._clock, self._on_bound = config, profiles, clock, on_bound
        self._costs = Costs()
        self.leased_at = 0.0
        self.reset(Replica(kinds=KINDS))

    def reset(self, replica: Replica) -> None:
        self._charged: dict[str, Pod] = {}
        self.replica, self.shares = replica, Shares(lambda: self._charged.values())
        self.waiters: dict[str, Waiter] = {}
        self.counts = dict.fromkeys(("", ACTIVE, BACKOFF, PARKED, GATED, LEASED, ASSUMED), 0)
        self._backlog = Backlog(self._profiles.first.sort_key, self.shares)
        self._parked: dict[int, dict[str, Waiter]] = {}  # by what wakes them
        self._leased: dict[str, Waiter] = {}  # the oldest first, so leases need no timers
        self._timers: list[tuple[float, str]] = []
        self._running_members = Counter(pod.gang_key for pod in replica.pods.values() if pod.gang and pod.runs)
        for kind in shares.KINDS:
            for obj in replica.of(kind).values():
                self.shares.object_changed(None, obj)
        self._charge_all()
        for pod in sorted((pod for pod in replica.pods.values() if pod.pending), key=lambda pod: pod.name):
            self.pod_changed(None, pod)

    @property
    def has_work(self) -> bool:
        return len(self._backlog) > 0 and not self.replica.paused(BINDS)

    def lease(self, holder: str, most: int) -> list[tuple[Pod, float]]:
        """The next pods, each with the time since which it has been ready."""
        self.leased_at = self._clock()
        leased: list[tuple[Pod, float]] = []
        for pod in self._next_pods(most):
            waiter = self.waiters[pod.uid]
            leased.append((waiter.pod, waiter.since))
            waiter.attempts, waiter.holder = waiter.attempts + 1, holder
            self._move(waiter, LEASED)
        return leased

    def _next_pods(self, most: int) -> Iterator[Pod]:
        if self._costs.is_fair_turn(self._clock()):
            yield from self._costs.cheapest(self._backlog.pods(), most)
        else:
            for _ in range(min(most, len(self._backlog))):
                yield self._backlog.pop()

    def take_back(self, holder: str, uids: Iterable[str] | None = None) -> None:
        """The holder could not decide on these pods; without `uids`, it has gone."""
        for waiter in self._leased_to(holder, list(self._leased) if uids is None else uids):
            self._move(waiter, BACKOFF, self._clock() + 0.1)

    def acknowledge(self, holder: str, postponed: Iterable[str], costs: Mapping[str, float]) -> None:
        """The holder had no time for some pods, which is no attempt, and says what the others cost it."""
        for waiter in self._leased_to(holder, postponed):
            waiter.attempts -= 1
            self._move(waiter, ACTIVE)
        for uid, seconds in costs.items():
            if pod := self.replica.pods.get(uid):
                self._costs.charge(pod, seconds, self._clock())
        if not self._backlog:
            self._costs.nobody_waits()

    def _leased_to(self, holder: str, uids: Iterable[str]) -> Iterator[Waiter]:
        for uid in uids:
            if (waiter := self._leased.get(uid)) and waiter.holder == holder:
                yield waiter

    def tick(self) -> None:
        now = self._clock()
        for overdue in list(takewhile(lambda leased: leased.since + LEASE_SECONDS <= now, self._leased.values())):
            self._move(overdue, ACTIVE)
        while self._timers and self._timers[0][0] <= now:
            due, uid = heapq.heappop(self._timers)
            if (waiter := self.waiters.get(uid)) and waiter.due == due:
                self._move(waiter, ACTIVE)

    def lapsed_reservations(self) -> list[str]:
        """A failed member's place is not kept for a gang of which nothing runs."""
        now, nodes = self._clock(), self.replica.of(Node)
        return [
            name
            for name, held in self.replica.of(Reservation).items()
            if held.has_lapsed(now, nodes) or (held.after_failure and held.pod.gang_key not in self._running_members)
        ]

    def pending_gangs(self) -> int:
        """Those with a member that waits, and none that runs."""
        waiting = (waiter.pod for waiter in list(self.waiters.values()) if waiter.pod.gang and waiter.state != ASSUMED)
        return len({pod.gang_key for pod in waiting if pod.gang_key not in self._running_members})

    def nodes_reserved_for_gangs(self) -> int:
        reservations = list(self.replica.of(Reservation).values())
        return len({held.node for held in reservations if held.purpose == "gang" or held.after_failure})

    def on_event(self, wake: int) -> None:
        for mask in [mask for mask in self._parked if mask & wake]:
            for waiter in list(self._parked[mask].values()):
                self._back_off(waiter)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        uid = (new or old).uid  # type: ignore[union-attr]
        if new and new.preempted and old and not old.preempted and self.shares.queues:
            _PREEMPTED.labels(self.shares.queue_of(new)).inc()
        waiter = self.waiters.get(uid)
        if (old and old.gang) or (new and new.gang):
            self._count_running_members(old, new)
        if not (new and new.pending and not new.terminating and new.scheduler_name in self._profiles.by_name):
            if waiter:
                self._move(waiter, "")
                del self.waiters[uid]
                if new and new.node_name:
                    self._on_bound(waiter)
        elif waiter is None:
            waiter = self.waiters[uid] = Waiter(new, self._clock(), self._clock())
            self._move(waiter, ASSUMED if uid in self.replica.assumptions else ACTIVE)
        else:
            before, waiter.pod = waiter.pod, new
            if waiter.state == GATED or (waiter.state not in (LEASED, ASSUMED) and not before.fits_like(new)):
                self._move(waiter, ACTIVE)
        self._charge(uid)

    def _count_running_members(self, old: Pod | None, new: Pod | None) -> None:
        for pod, sign in (new, 1), (old, -1):
            if pod and pod.gang and pod.runs:
                self._running_members[pod.gang_key] += sign
                if not self._running_members[pod.gang_key]:
                    del self._running_members[pod.gang_key]

    def object_changed(self, old: Object | None, new: Object | None) -> None:
        if isinstance(old or new, shares.KINDS):
            had_queues = bool(self.shares.queues)
            self.shares.object_changed(old, new)
            if had_queues != bool(self.shares.queues):
                self._charge_all()
            if isinstance(old or new, FairQueue):  # a new guarantee can help a pod that only a node had refused
                self.on_event(ClusterEvent.ANYTHING)
        elif isinstance(new, Reservation) and new.purpose == "scale-up" and not old:
            waiter = self.waiters.get(new.name)
            if waiter and waiter.state in (PARKED, BACKOFF):
                self._move(waiter, ACTIVE)

    def assumed(self, pod: Pod, assumption: Assumed) -> None:
        if waiter := self.waiters.get(pod.uid):
            self._move(waiter, ASSUMED)

    def refused(self, pod: Pod, refusal: Refused) -> None:
        if waiter := self.waiters.get(pod.uid):
            self._move(waiter, PARKED, self._clock() + LONGEST_PARK_SECONDS, refusal.wake)
            if refusal.wake & ClusterEvent.TIME:
                self._back_off(waiter)

    def _back_off(self, waiter: Waiter) -> None:
        """The backoff counts from the refusal. It does not grow for a pod whose capacity is already promised."""
        doublings = (
            0
            if waiter.pod.uid in self.replica.of(Reservation) and not waiter.wake & ClusterEvent.TIME
            else waiter.attempts - 1
        )
        refusal = self.replica.refusals.get(waiter.pod.uid)
        awaits_claim = refusal is not None and refusal.reason == WAITING_FOR_CLAIM
        initial = _CLAIM_BACKOFF_SECONDS if awaits_claim else self._config.pod_initial_backoff_seconds
        seconds = initial * 2 ** min(max(doublings, 0), 30)
        due = waiter.since + min(seconds, self._config.pod_max_backoff_seconds)
        self._move(waiter, *((BACKOFF, due) if due > self._clock() else (ACTIVE, 0.0)))

    def _move(self, waiter: Waiter, state: str, due: float = 0.0, wake: int = 0) -> None:
        uid = waiter.pod.uid
        if waiter.state == ACTIVE:
            self._backlog.discard(uid)
        elif waiter.state == LEASED:
            del self._leased[uid]
        elif waiter.state == PARKED:
            del self._parked[waiter.wake][uid]
        if state == ACTIVE and self._gate(waiter.pod):
            state = GATED
        self.counts[waiter.state] -= 1
        self.counts[state] += 1
        waiter.state, waiter.since, waiter.due, waiter.wake = state, self._clock(), due, wake
        if state == ACTIVE:
            self._backlog.push(waiter.pod)
        elif state == LEASED:
            self._leased[uid] = waiter
        elif state == ASSUMED and (assumption := self.replica.assumptions.get(uid)):
            waiter.replaces = assumption.replaces or waiter.replaces
        elif state == PARKED:
            self._parked.setdefault(wake, {})[uid] = waiter
        if due:
            self._set_timer(due, uid)
        self._charge(uid)

    def _gate(self, pod: Pod) -> str:
        try:
            return self._profiles.of(pod).gate(pod) or ""
        except PluginFailed:
            return ""  # a worker meets the same failure, and tells the pod

    def _set_timer(self, due: float, uid: str) -> None:
        heapq.heappush(self._timers, (due, uid))
        if len(self._timers) > 2 * len(self.waiters) + _SPARE_TIMERS:  # most were overtaken by events
            self._timers = sorted((waiter.due, key) for key, waiter in self.waiters.items() if waiter.due)

    def _charge_all(self) -> None:
        self._charged = {}
        for uid in self.replica.pods if self.shares.queues else ():
            self._charge(uid)

    def _charge(self, uid: str) -> None:
        """A leased pod counts toward its queue's share already, or one queue would fill a whole batch."""
        if not self.shares.queues:
            return
        before, pod, waiter = self._charged.get(uid), self.replica.pods.get(uid), self.waiters.get(uid)
        counts = pod and not pod.finished and (pod.node_name or (waiter and waiter.state in (LEASED, ASSUMED)))
        if before and pod and counts and (before is pod or _counts_alike(before, pod)):
            self._charged[uid] = pod  # as on its way from leased to bound, which would rank its queue again each time
            return
        if before:
            self.shares.charge(self._charged.pop(uid), -1)
        if pod and counts:
            self._charged[uid] = pod
            self.shares.charge(pod, 1)

    def waiting(self) -> Iterator[tuple[Waiter, str, str]]:
        """Each pod that has no capacity yet, with a reason and a message."""
        for uid, waiter in self.waiters.items():
            if waiter.state == GATED:
                yield waiter, "SchedulingGated", self._gate(waiter.pod)
            elif waiter.state != ASSUMED:
                refusal = self.replica.refusals.get(uid)
                yield (waiter, refusal.reason, refusal.message) if refusal else (waiter, "", "")
