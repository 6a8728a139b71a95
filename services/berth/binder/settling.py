"""Sees one assumption through to its end.

The obvious way, to free the node when a bind fails, overbooks: a bind that timed out can still land, even after a read
has shown the pod unbound. So each bind carries the version of the pod that its assumption records, and no other. Once
the pod has been seen unbound at a later version, every such bind is dead, whoever sent it and whenever it arrives. Only
then may the assumption move on to that version, or be released. If the pod has not changed, we write to it: the fence.

Two binders may settle one assumption at once. They send the same bind, and only one can move the ticket on.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import NamedTuple, Protocol

from berth.cluster.port import ObservedPod
from berth.cluster.replies import Reply, RequestOutcome
from berth.model.decision import ClusterEvent
from berth.model.pod import Pod
from berth.store.changes import Assumed, Refused
from berth.store.store import Store

BOUND, RELEASED, SUPERSEDED = "bound", "released", "superseded"
UNFENCED = "unfenced"  # the pod could not be written to, so it stays assumed: begin again later
_TRIES_BEFORE_TELLING = 5
_FENCE_TRIES = 3

Send = Callable[[Pod, Assumed], Awaitable[Reply]]


class Pods(Protocol):
    """The part of ClusterPort that settling needs."""

    async def look(self, pod: Pod) -> ObservedPod | None: ...

    async def fence(self, pod: Pod) -> ObservedPod | None: ...


class Patience(NamedTuple):
    tries_with_unknown_outcome: int = 4
    wake: ClusterEvent = ClusterEvent.TIME  # what gives a released pod its next try


_AT_FIRST = Patience()


class Settlement:
    """Its methods raise StoreDown. It is always safe to begin again."""

    def __init__(
        self,
        pod: Pod,
        assumption: Assumed,
        epoch: str,
        cluster: Pods,
        store: Store,
        wanted: Callable[[], bool],
        tell: Callable[[str], None] = lambda _: None,
        patience: Patience = _AT_FIRST,
    ) -> None:
        self.pod, self.assumption, self._epoch = pod, assumption, epoch
        self._cluster, self._store, self._wanted = cluster, store, wanted
        self._tell = tell  # why the pod is neither bound nor released, if that lasts
        self._patience = patience

    async def bind(self, send: Send, first: Reply | None = None) -> str:
        """`first` is the reply to a bind that has been sent already."""
        unknown = tries = 0
        while first or self._wanted():
            reply, first = first or await send(self.pod, self.assumption), None
            if reply.ok:
                return BOUND
            if reply.outcome is RequestOutcome.DEFERRED and not self._wanted():
                break
            if tries == _TRIES_BEFORE_TELLING or reply.status == 429:
                self._tell(f"binding to {self.assumption.node} is delayed: {reply.message}")
            unknown += reply.outcome is RequestOutcome.UNKNOWN
            if reply.status in (404, 409):
                if outcome := await self._catch_up(reply):
                    return outcome
            elif reply.outcome is RequestOutcome.REFUSED or unknown >= self._patience.tries_with_unknown_outcome:
                return await self.release(f"binding to {self.assumption.node} failed: {reply.message}")
            await self._store.sleep(min(0.02 * (2**tries - 1), 2.0))
            tries = min(tries + 1, 10)
        return SUPERSEDED

    async def _catch_up(self, conflict: Reply) -> str | None:
        """The pod is not as the assumption has it. Returns None if the bind is to be sent again."""
        seen = await self._cluster.look(self.pod)
        if seen is None:
            return None
        if seen.gone or seen.node:
            return self._ended(seen)
        if seen.terminating or seen.version == self.assumption.version:
            return await self.release(f"binding to {self.assumption.node} failed: {conflict.message}")
        if seen.needs_digest != self.assumption.needs_digest:
            return await self.release("the pod has changed since its node was chosen")
        if newer := await self._store.rearm(self._epoch, self.assumption, seen.version):
            self.assumption = newer
            return None
        return SUPERSEDED

    async def release(self, why: str) -> str:
        tries = 0
        while (seen := await self._cluster.fence(self.pod)) is None:
            if not self._wanted():
                return SUPERSEDED
            tries += 1
            if tries == _FENCE_TRIES:
                self._tell(f"{why}; the pod stays assumed, since its status cannot be written")
                return UNFENCED
            await self._store.sleep(tries)
        if seen.gone or seen.node:
            return self._ended(seen)
        refusal = Refused(self.pod.uid, "SchedulerError", why, int(self._patience.wake))
        return RELEASED if await self._store.release(self._epoch, self.assumption, refusal) else SUPERSEDED

    def _ended(self, seen: ObservedPod) -> str:
        """The watcher will tell the store."""
        return BOUND if seen.node == self.assumption.node else SUPERSEDED
