"""A real Binder in virtual time, on a replica that the test fills and a cluster that answers as it is told to."""

import asyncio
from typing import NamedTuple

from msgspec.structs import replace

from berth.binder.binder import Binder
from berth.cluster.port import ObservedPod
from berth.cluster.replies import Reply, RequestOutcome
from berth.model.config import Config
from berth.model.decision import ClusterEvent
from berth.model.gang_mark import GANG_MARK_ANNOTATION
from berth.model.kinds import kind_name
from berth.store.changes import Assumed, Refused, Released, key_of
from tests.support.virtual_time import now, run

DONE = Reply.of(200, b"")
DENIED = Reply.of(400, b'admission webhook "policy" denied the request')
THROTTLED = Reply.of(429, b'admission webhook "policy" denied the request')
NO_CONNECTION = Reply(RequestOutcome.DEFERRED, 0, b"cannot connect")
_WATCH_SECONDS = 0.02


class Write(NamedTuple):
    verb: str  # bind, claim, fence, report, mark, preempt or emit
    pod: object
    at: float
    detail: object


def marked(member, mark):
    """Its annotations with this mark, or with none."""
    others = {key: value for key, value in member.annotations.items() if key != GANG_MARK_ANNOTATION}
    return others | ({GANG_MARK_ANNOTATION: str(mark)} if mark else {})


class Rig:
    """It is the binder's store and its cluster. `webhook(verb, pod)` gives a refusal, seconds of delay, or None."""

    binds_at_once = 16
    sleep = staticmethod(asyncio.sleep)

    def __init__(self, webhook=lambda verb, pod: None, config=None):
        self.webhook, self.writes, self._pods = webhook, [], {}
        self.binder = Binder(self, "binder")
        self.binder.connect(config or Config(), self, None)
        self.binder.follower.current = True
        self.replica = self.binder.follower.replica

    def run(self, main):
        return run(main, self.binder.attend(), *self.binder.loops())

    def sent(self, verb, namespace=None):
        return [write for write in self.writes if write.verb == verb and namespace in (None, write.pod.namespace)]

    def put(self, *objects):
        for obj in objects:
            self._pods[key_of(obj)] = obj
            self.replica.set(kind_name(obj), key_of(obj), obj, self.binder)

    def delete(self, *pods):
        for pod in pods:
            del self._pods[pod.uid]
            self.replica.set("Pod", pod.uid, None, self.binder)

    def assume(self, *pods, node="a", allocations=()):
        for pod in pods:
            if pod.uid not in self.replica.pods:
                self.put(pod)
            version = self.replica.pods[pod.uid].version
            digest = pod.requirements_digest
            self._log(Assumed(pod.uid, node, version, f"token {now()}", now(), allocations, needs_digest=digest))

    def refuse(self, pod, message, reason="Unschedulable", nominated=""):
        if pod.uid not in self.replica.pods:
            self.put(pod)
        self._log(Refused(pod.uid, reason, message, nominated=nominated))

    def _log(self, *changes):
        self.replica.apply(changes, self.binder)

    # The store.

    async def attend(self, actor, seconds):
        return [actor.holder]

    async def rearm(self, epoch, assumption, version):
        self._log(newer := replace(assumption, version=version))
        return newer

    async def release(self, epoch, assumption, refusal):
        """As the queue would, it tries the pod again after ten seconds, or else after five minutes."""
        self._log(Released(assumption.uid), refusal)

        def try_again():
            if self.replica.waits(assumption.uid):
                self.assume(self.replica.pods[assumption.uid])

        asyncio.get_running_loop().call_later(10 if refusal.wake & ClusterEvent.TIME else 300, try_again)
        return True

    # The cluster.

    async def _write(self, verb, pod, detail=None, if_version=None, **changes):
        self.writes.append(Write(verb, pod, now(), detail))
        verdict = self.webhook(verb, pod)
        await asyncio.sleep(seconds := verdict if isinstance(verdict, int | float) else 0.01)
        if isinstance(verdict, Reply):
            return verdict
        if (current := self._pods.get(pod.uid)) is None:
            return Reply.of(404, b"")
        if if_version not in (None, current.version):
            return Reply.of(409, b"")
        if changes:
            self._pods[pod.uid] = replace(current, version=current.version + "+", **changes)
            asyncio.get_running_loop().call_later(_WATCH_SECONDS, self._show, pod.uid)
        return DONE._replace(seconds=seconds)

    def _show(self, uid):
        self.replica.set("Pod", uid, self._pods.get(uid), self.binder)

    async def bind(self, pod, node, version, summary, allocations=""):
        return await self._write("bind", pod, node, version, node_name=node)

    async def give_volume(self, claim, volume, node):
        """The test plays the controllers, and shows the binder what comes of it."""
        self.writes.append(Write("claim", claim, now(), volume.name if volume else node))
        return self.webhook("claim", claim) or DONE

    async def look(self, pod):
        seen = self._pods.get(pod.uid)
        return (
            ObservedPod(seen.version, seen.node_name, needs_digest=seen.requirements_digest)
            if seen
            else ObservedPod(gone=True)
        )

    async def fence(self, pod):
        reply = await self._write("fence", pod, annotations={})
        return await self.look(pod) if reply.ok or reply.status == 404 else None

    async def report(self, pod, reason, message, nominated):
        return await self._write(
            "report", pod, message, pod.version, condition=(reason, message), nominated_node=nominated
        )

    async def preempt(self, victim, by):
        return await self._write("preempt", victim, by, terminating=True, preempted=True)

    async def mark(self, member, mark):
        return await self._write("mark", member, mark, annotations=marked(member, mark))

    async def emit(self, event):
        return await self._write("emit", event.pod, event)
