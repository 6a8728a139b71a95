"""Sees one assumption through to its end.

The obvious way, to free the room when a bind fails, overbooks: a bind that timed out can still land, even after a read
has shown the pod unbound. So each bind carries the version of the pod that its assumption records, and no other. Once
the pod has been seen unbound at a later version, every such bind is dead, whoever sent it and whenever it arrives. Only
then may the assumption move on to that version, or be released. If the pod has not changed, we write to it: the fence.

Two binders may settle one assumption at once. They send the same bind, and only one can move the ticket on.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from berth.cluster.port import ClusterPort, Sight
from berth.cluster.replies import Outcome, Reply
from berth.model.decision import Wake
from berth.model.pod import Pod
from berth.store.changes import Assumed, Refused
from berth.store.store import Store

BOUND, RELEASED, SUPERSEDED = "bound", "released", "superseded"
_TRIES_WITH_UNKNOWN_OUTCOME = 4
_TRIES_BEFORE_TELLING = 5

Send = Callable[[Pod, Assumed], Awaitable[Reply]]


class Settlement:
    """Its methods raise StoreDown. It is always safe to begin again."""

    def __init__(
        self,
        pod: Pod,
        assumption: Assumed,
        epoch: str,
        cluster: ClusterPort,
        store: Store,
        wanted: Callable[[], bool],
        tell: Callable[[Reply], None] = lambda _: None,
    ) -> None:
        self.pod, self.assumption, self._epoch = pod, assumption, epoch
        self._cluster, self._store, self._wanted = cluster, store, wanted
        self._tell = tell  # called once, if the bind keeps being put off

    async def bind(self, send: Send, first: Reply | None = None) -> str:
        """`first` is the reply to a bind that has been sent already."""
        unknown = tries = 0
        while first or self._wanted():
            reply, first = first or await send(self.pod, self.assumption), None
            if reply.ok:
                return BOUND
            if tries == _TRIES_BEFORE_TELLING:
                self._tell(reply)
            unknown += reply.outcome is Outcome.UNKNOWN
            if reply.status in (404, 409):
                if outcome := await self._catch_up(reply):
                    return outcome
            elif reply.outcome is Outcome.REFUSED or unknown >= _TRIES_WITH_UNKNOWN_OUTCOME:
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
        while (seen := await self._cluster.fence(self.pod)) is None:
            if not self._wanted():
                return SUPERSEDED
            await self._store.sleep(1.0)
        if seen.gone or seen.node:
            return self._ended(seen)
        refusal = Refused(self.pod.uid, "SchedulerError", why, int(Wake.TIME))
        return RELEASED if await self._store.release(self._epoch, self.assumption, refusal) else SUPERSEDED

    def _ended(self, seen: Sight) -> str:
        """The watcher will tell the store."""
        return BOUND if seen.node == self.assumption.node else SUPERSEDED
