"""One binder's share of the assumptions.

Most pods need one request, and are done in `requests`. A pod that needs more, or whose bind fails, moves on to
`settlements`, where it may wait for long. Its further requests still take turns in `requests`.
Standalone, a whole batch of first binds is one request.
"""

from __future__ import annotations

import asyncio
import logging
import math
from collections.abc import Callable
from functools import partial
from typing import Any

from prometheus_client import Counter

from berth.binder.backoff import LOG_LAG_SECONDS, now
from berth.binder.batches import Batch, Batches
from berth.binder.setbacks import Setbacks
from berth.binder.settling import BOUND, RELEASED, SUPERSEDED, UNFENCED, Settlement
from berth.binder.steps import BindSteps
from berth.binder.turns import NOT_SENT, Call, Turns
from berth.cluster.events import EventQueue
from berth.cluster.port import BatchPort, ClusterPort, PodEvent
from berth.cluster.replies import Reply
from berth.cluster.work_queue import WorkQueue, workload_of
from berth.model.controls import BINDS
from berth.model.pod import Pod
from berth.store.changes import Assumed
from berth.store.follower import LogFollower
from berth.store.link import StoreDown
from berth.telemetry.metrics import labelled

log = logging.getLogger(__name__)

SETTLED = Counter("berth_assumptions_settled", "Assumptions that a binder saw through.", ["outcome"])


class Binding:
    def __init__(
        self,
        follower: LogFollower,
        cluster: ClusterPort,
        steps: BindSteps,
        events: EventQueue,
        mine: Callable[[str], bool],
    ) -> None:
        self._follower, self._steps, self._events, self._mine = follower, steps, events, mine
        at_once = cluster.binds_at_once
        self.requests: WorkQueue[str | Batch | Call[Any]] = WorkQueue(self._request, at_once, most_slow=32 * at_once)
        self.settlements: WorkQueue[str] = WorkQueue(self._settle, at_once=1024, most_slow=16_384)
        self.leaving = False  # then no further bind is sent
        self._turns = Turns(self.requests, cluster)
        self._batch_port = cluster if isinstance(cluster, BatchPort) else None
        self._batches = Batches(self.requests.add)
        self._taken: dict[tuple[str, str], float] = {}  # by UID and token: until when it needs no new attention
        self._first_replies: dict[str, tuple[str, Reply]] = {}  # by UID, with the ticket that was sent
        self._callers: dict[str, list[asyncio.Future[str | None]]] = {}  # of `bind_now`, by UID
        self._setbacks = Setbacks()

    def offer(self, uid: str) -> None:
        replica = self._follower.replica
        taken = uid, replica.assumptions[uid].token
        if taken not in self._taken and self._mine(uid):
            self._taken[taken] = math.inf
            self._start(replica.pods[uid])

    def _start(self, pod: Pod) -> None:
        if self._batch_port:
            self._batches.add(pod.uid, pod.namespace)
        else:
            self.requests.add(pod.uid, pod.namespace, workload_of(pod))

    async def bind_now(self, uid: str) -> str | None:
        """Whichever binder's share the pod is. Returns the outcome, or None if it is not assumed or binds are paused.

        A caller joins the work that is under way. Of two calls to a binding extender, the second could be refused while
        the first may still land, and that would free the pod's capacity too early.
        """
        if (assumption := self._to_settle(uid)) is None:
            return None
        outcome: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self._callers.setdefault(uid, []).append(outcome)
        if not (uid in self.requests or uid in self._batches or uid in self.settlements):
            self._taken[uid, assumption.token] = math.inf
            self._start(self._follower.replica.pods[uid])
        return await outcome

    def _answer_callers(self, uid: str, outcome: str | None) -> None:
        for caller in self._callers.pop(uid, ()):
            if not caller.cancelled():
                caller.set_result(outcome)

    def review(self) -> None:
        """Take up whatever is ours and has been left: by a binder that died, after a pause, or for any other reason."""
        replica, time = self._follower.replica, now()
        taken_before, self._taken, left = self._taken, {}, []
        for uid, assumption in replica.assumptions.items():
            if (until := taken_before.get(key := (uid, assumption.token), -math.inf)) > time:
                self._taken[key] = until
            else:
                left.append(uid)
        self._setbacks.keep_only_pending(replica.pods)
        if not replica.paused(BINDS):
            for uid in left:
                self.offer(uid)

    async def _request(self, key: str | Batch | Call[Any]) -> object:
        """A UID stands for that pod's first bind. Returns the answer, for the limit to learn from."""
        if isinstance(key, Call):
            return await key.make()
        if isinstance(key, Batch):
            with self._batches.take(key) as uids:
                await self._bind_together(uids)
            return None
        if (bind := self._plain_bind(key)) is None:
            return None
        pod, assumption = bind
        reply = await self._steps.post_binding(pod, assumption)
        if reply.ok:
            self._finish(pod, assumption, BOUND)
        else:
            self._settle_after(reply, pod, assumption)
        return reply

    async def _bind_together(self, uids: list[str]) -> None:
        assert self._batch_port
        plain = [bind for uid in uids if (bind := self._plain_bind(uid))]
        replies = await self._steps.post_bindings(self._batch_port, plain) if plain else []
        confirmed_by = now() + LOG_LAG_SECONDS
        for (pod, assumption), reply in zip(plain, replies, strict=True):
            if reply.ok:
                self._taken[pod.uid, assumption.token] = confirmed_by
                self._answer_callers(pod.uid, BOUND)
            else:
                self._settle_after(reply, pod, assumption)
        labelled(SETTLED, BOUND).inc(sum(reply.ok for reply in replies))

    def _plain_bind(self, uid: str) -> tuple[Pod, Assumed] | None:
        """If one request is all that the pod needs. Otherwise it is passed on to a settlement, or needs nothing."""
        if (assumption := self._to_settle(uid)) is None:
            self._answer_callers(uid, None)
            return None
        pod = self._follower.replica.pods[uid]
        if self._steps.are_plain(pod, assumption):
            return pod, assumption
        self.settlements.add(uid, pod.namespace, workload_of(pod))
        return None

    def _settle_after(self, first_reply: Reply, pod: Pod, assumption: Assumed) -> None:
        self._first_replies[pod.uid] = assumption.ticket, first_reply
        self.settlements.add(pod.uid, pod.namespace, workload_of(pod))

    async def _settle(self, uid: str) -> None:
        ticket, first = self._first_replies.pop(uid, ("", None))
        if (assumption := self._to_settle(uid)) is None:
            self._answer_callers(uid, None)
            return
        first = first if ticket == assumption.ticket else None
        pod, epoch = self._follower.replica.pods[uid], self._follower.replica.epoch

        def wanted() -> bool:
            replica = self._follower.replica
            current = replica.assumptions.get(uid)
            same = replica.epoch == epoch and current is not None and current.token == assumption.token
            return same and not (replica.paused(BINDS) or self.leaving)

        async def send_if_wanted(pod: Pod, assumption: Assumed) -> Reply:
            return await self._steps.send(pod, assumption) if wanted() else NOT_SENT

        async def send(pod: Pod, assumption: Assumed) -> Reply:
            return await self._turns.call(pod, partial(send_if_wanted, pod, assumption))

        store, tell = self._follower.store, partial(self._tell, pod)
        settlement = Settlement(pod, assumption, epoch, self._turns, store, wanted, tell, self._setbacks.patience(uid))
        try:
            problem = None if first else await self._steps.before(pod, assumption, self._turns)
            outcome = await (settlement.release(problem) if problem else settlement.bind(send, first))
        except StoreDown:
            outcome = SUPERSEDED
        if outcome == BOUND:
            await self._steps.after(pod, assumption.node)
        self._finish(pod, assumption, outcome)

    def _to_settle(self, uid: str) -> Assumed | None:
        replica = self._follower.replica
        assumption = replica.assumptions.get(uid)
        if assumption and (self.leaving or replica.paused(BINDS)):
            self._taken.pop((uid, assumption.token), None)
            return None
        return assumption

    def _tell(self, pod: Pod, why: str) -> None:
        history = self._setbacks.of(pod)
        if not history.told:
            history.told = True
            log.debug("%s", why, extra={"pod": pod.key, "uid": pod.uid})
            self._events.add(PodEvent(pod, "FailedScheduling", "Binding", why, warning=True))

    def _finish(self, pod: Pod, assumption: Assumed, outcome: str) -> None:
        labelled(SETTLED, outcome).inc()
        self._answer_callers(pod.uid, outcome)
        if outcome == BOUND:
            self._taken[pod.uid, assumption.token] = now() + LOG_LAG_SECONDS
            said = f"Successfully assigned {pod.key} to {assumption.node}"
            self._events.add(PodEvent(pod, "Scheduled", "Binding", said))
            return
        rest_seconds, level = 1.0, logging.INFO
        if outcome in (RELEASED, UNFENCED):
            history = self._setbacks.of(pod)
            history.failures += 1
            rest_seconds = self._setbacks.backoff_seconds(history)
            if not history.is_worth_logging:
                level = logging.DEBUG
        self._taken[pod.uid, assumption.token] = now() + rest_seconds
        log.log(level, "assumption %s", outcome, extra={"pod": pod.key, "uid": pod.uid, "node": assumption.node})
