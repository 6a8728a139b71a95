"""One binder's share of the assumptions."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable

from prometheus_client import Counter

from berth.binder.chores import Chores
from berth.binder.settling import BOUND, SUPERSEDED, Settlement
from berth.binder.steps import Steps
from berth.cluster.events import EventQueue
from berth.cluster.port import ClusterPort, Event
from berth.cluster.replies import Reply
from berth.model.controls import BINDS
from berth.store.follower import Follower
from berth.store.link import StoreDown
from berth.telemetry.metrics import labelled

log = logging.getLogger(__name__)

SETTLED = Counter("berth_assumptions_settled", "Assumptions that a binder saw through.", ["outcome"])

_SLOW_AT_ONCE = 2048
_CONFIRMATION_SECONDS = 30.0  # after which a bind that the watcher has not shown is looked at again


class Binding:
    """Binds that need one request go in the fast lanes. The others move to the slow ones, to hold no one up."""

    def __init__(
        self, follower: Follower, cluster: ClusterPort, steps: Steps, events: EventQueue, mine: Callable[[str], bool]
    ) -> None:
        self._follower, self._cluster, self._steps, self._events, self._mine = follower, cluster, steps, events, mine
        self.fast, self.slow = Chores(self._try_once, cluster.binds_at_once), Chores(self.settle, _SLOW_AT_ONCE)
        self._taken: dict[tuple[str, str], float] = {}  # by UID and token: until when it needs no new attention
        self._first_replies: dict[str, tuple[str, Reply]] = {}

    def offer(self, uid: str) -> None:
        assumption = self._follower.replica.assumptions[uid]
        if (uid, assumption.token) not in self._taken and self._mine(uid):
            self._taken[uid, assumption.token] = float("inf")
            self.fast.add(uid)

    def review(self) -> None:
        """Take up whatever is ours and has been left: by a binder that died, after a pause, or for any other reason."""
        replica, now = self._follower.replica, time.monotonic()
        current = {(uid, each.token) for uid, each in replica.assumptions.items()}
        self._taken = {key: until for key, until in self._taken.items() if key in current and until > now}
        for uid in replica.assumptions if not replica.paused(BINDS) else ():
            self.offer(uid)

    def _settlement(self, uid: str) -> Settlement | None:
        replica = self._follower.replica
        if (assumption := replica.assumptions.get(uid)) is None:
            return None

        def wanted() -> bool:
            now = self._follower.replica
            same = (
                now.epoch == replica.epoch and (still := now.assumptions.get(uid)) and still.token == assumption.token
            )
            return bool(same) and not now.paused(BINDS)

        if not wanted():
            self._taken.pop((uid, assumption.token), None)
            return None
        pod = replica.pods[uid]

        def tell(reply: Reply) -> None:
            said = f"binding to {assumption.node} is delayed: {reply.message}"
            log.warning("%s", said, extra={"pod": pod.key, "uid": uid})
            self._events.add(Event(pod, "FailedScheduling", "Binding", said, warning=True))

        return Settlement(pod, assumption, replica.epoch, self._cluster, self._follower.store, wanted, tell)

    async def _try_once(self, uid: str) -> None:
        if not (settlement := self._settlement(uid)):
            return
        pod, assumption = settlement.pod, settlement.assumption
        if self._steps.are_plain(pod, assumption):
            reply = await self._steps.post_binding(pod, assumption)
            if reply.ok:
                self._finish(settlement, BOUND)
                return
            self._first_replies[uid] = assumption.ticket, reply
        self.slow.add(uid)

    async def settle(self, uid: str) -> str | None:
        ticket, first = self._first_replies.pop(uid, ("", None))
        if not (settlement := self._settlement(uid)):
            return None
        first = first if ticket == settlement.assumption.ticket else None
        try:
            problem = None if first else await self._steps.before(settlement.pod, settlement.assumption)
            outcome = await (settlement.release(problem) if problem else settlement.bind(self._steps.send, first))
        except StoreDown:
            outcome = SUPERSEDED
        if outcome == BOUND:
            await self._steps.after(settlement.pod, settlement.assumption.node)
        self._finish(settlement, outcome)
        return outcome

    def _finish(self, settlement: Settlement, outcome: str) -> None:
        pod, assumption = settlement.pod, settlement.assumption
        self._taken[pod.uid, assumption.token] = time.monotonic() + (_CONFIRMATION_SECONDS if outcome == BOUND else 1.0)
        labelled(SETTLED, outcome).inc()
        if outcome == BOUND:
            self._events.add(
                Event(pod, "Scheduled", "Binding", f"Successfully assigned {pod.key} to {assumption.node}")
            )
        else:
            log.info("assumption %s", outcome, extra={"pod": pod.key, "uid": pod.uid, "node": assumption.node})
