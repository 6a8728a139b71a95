"""The simulated world outside berth: an API server, and the wires to it and to the real Redis."""

import types
from typing import NamedTuple

import redis
from msgspec.structs import replace

from berth.cluster.epoch_lease import Remembered
from berth.cluster.port import Sight
from berth.cluster.replies import Reply
from berth.model.pod import Pod
from berth.store.link import StoreDown, translated

_USED_TABLES = (":Pod", ":Node", ":Reservation", ":Controls", ":refusals", ":assumed")


@types.coroutine
def pause(*_):
    """Where the schedule may run anything else, for any time."""
    yield


class Wire:
    """A link to Redis that can stall, and lose a request or its reply."""

    def __init__(self, client, chance):
        self._client, self._chance = client, chance
        self.written = True

    async def call(self, *command):
        if command[0] == "HSCAN" and not command[1].endswith(_USED_TABLES):
            return 0, {}
        await pause()
        if self._chance(0.005):
            raise StoreDown("the request was lost")
        self.written |= command[0].startswith("EVAL") and len(command) > 4
        try:
            reply = self._client.execute_command(*command)
        except redis.RedisError as error:
            raise translated(error) from None
        if self._chance(0.005):
            raise StoreDown("the reply was lost")
        return reply


class Bind(NamedTuple):
    name: str
    uid: str
    version: str
    node: str


class ApiServer:
    """It is berth's cluster port, and the origin of its epochs."""

    def __init__(self, chance, on_bound):
        self._chance, self._on_bound = chance, on_bound
        self.pods, self.nodes = {}, {}
        self.history = []  # of (object, whether it was deleted)
        self.on_their_way = []
        self.epoch = ""

    def put(self, obj):
        if isinstance(obj, Pod):
            obj = self.pods[obj.name] = replace(obj, version=str(len(self.history) + 1))
        else:
            self.nodes[obj.name] = obj
        self.history.append((obj, False))
        return obj

    def delete(self, obj):
        self.history.append(((self.pods if isinstance(obj, Pod) else self.nodes).pop(obj.name), True))

    def can_land(self, bind):
        pod = self.pods.get(bind.name)
        return bool(pod) and (pod.uid, pod.version, pod.node_name) == (bind.uid, bind.version, "")

    def land(self, bind):
        if not self.can_land(bind):
            return 409 if bind.name in self.pods else 404
        self.put(replace(self.pods[bind.name], node_name=bind.node, condition=None))
        self._on_bound()
        return 201

    async def bind(self, pod, node, version, summary):
        bind = Bind(pod.name, pod.uid, version, node)
        self.on_their_way.append(bind)  # and it may be delivered again, at any time
        await pause()
        if self._chance(0.35):
            return Reply.of(403 if self._chance(0.3) else 500, b"no luck")
        status = self.land(bind)
        await pause()
        return Reply.of(500 if self._chance(0.1) else status, b"")

    def _sight(self, pod):
        now = self.pods.get(pod.name)
        return (
            Sight(now.version, now.node_name, needs_digest=now.needs_digest)
            if now and now.uid == pod.uid
            else Sight(gone=True)
        )

    async def look(self, pod):
        await pause()
        seen = self._sight(pod)
        await pause()
        return None if self._chance(0.1) else seen

    def touch(self, pod):
        if not self._sight(pod).gone:
            self.put(self.pods[pod.name])

    async def fence(self, pod):
        await pause()
        self.touch(pod)
        return await self.look(pod)

    async def report(self, pod, reason, message, nominated):
        await pause()
        if self._sight(pod)[:3] == (pod.version, "", False):
            self.put(replace(self.pods[pod.name], condition=(reason, message)))


class Origin:
    """One watcher's view of the API server."""

    def __init__(self, api):
        self._api, self.cursor = api, 0

    async def remembered(self):
        await pause()
        return Remembered(self._api.epoch)

    async def remember(self, epoch):
        await pause()
        self._api.epoch = epoch

    async def bindable_pods(self):
        await pause()
        return [pod for pod in self._api.pods.values() if pod.pending]

    async def fence(self, pod):
        return await self._api.fence(pod)

    async def list_everything(self):
        await pause()
        self.cursor = len(self._api.history)
        return {"Node": list(self._api.nodes.values()), "Pod": list(self._api.pods.values())}
