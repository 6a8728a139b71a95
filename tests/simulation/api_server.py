"""The simulated API server: objects, their versions, and what each write does to them."""

from typing import NamedTuple

from msgspec.structs import replace

from berth.cluster.port import ObservedPod
from berth.model.devices import DeviceClass, ResourceSlice
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.queues import FairQueue
from berth.model.resource_claims import ResourceClaim
from berth.model.storage import StorageClass, Volume, VolumeClaim
from tests.simulation.network import resolve

_DEVICE_KINDS = DeviceClass, ResourceSlice, ResourceClaim


class Bind(NamedTuple):
    key: str
    uid: str
    version: str
    node: str


class Change(NamedTuple):
    at: float
    obj: object
    deleted: bool


class ApiServer:
    def __init__(self, loop):
        self._loop = loop
        self.tables = {kind: {} for kind in (Node, FairQueue, StorageClass, Volume, VolumeClaim, *_DEVICE_KINDS, Pod)}
        self.nodes, self.pods = self.tables[Node], self.tables[Pod]
        self.volumes, self.claims = self.tables[Volume], self.tables[VolumeClaim]
        self.history = []
        self.observers = []  # each is called with the old object and the new one, either of which may be None
        self.binds_sent = []  # any of which may be delivered again, at any time
        self.epoch = ""  # in berth's Lease
        self.slow_namespaces, self.refusing_namespaces = set(), set()  # as a webhook would make them
        self._watches = []

    def put(self, new):
        if hasattr(new, "version"):
            new = replace(new, version=str(len(self.history) + 1))
        old = self.tables[type(new)].get(new.key)
        self.tables[type(new)][new.key] = new
        self._record(old, new)

    def delete(self, obj):
        self._record(self.tables[type(obj)].pop(obj.key), None)

    def _record(self, old, new):
        self.history.append(Change(self._loop.time(), new or old, new is None))
        watches, self._watches = self._watches, []
        for watch in watches:
            resolve(watch)
        for observer in self.observers:
            observer(old, new)

    async def changes_after(self, cursor):
        while len(self.history) <= cursor:
            self._watches.append(changed := self._loop.create_future())
            await changed
        return self.history[cursor:]

    def current(self, pod):
        """The pod as it is now, or None if it has gone, even if another has its name."""
        found = self.pods.get(pod.key)
        return found if found and found.uid == pod.uid else None

    def bound_pods(self):
        return [pod for pod in self.pods.values() if pod.node_name]

    def can_land(self, bind):
        pod = self.current(bind)
        return bool(pod) and pod.version == bind.version and not pod.node_name

    def land(self, bind):
        if not self.can_land(bind):
            return 409 if bind.key in self.pods else 404
        bound = replace(self.pods[bind.key], node_name=bind.node, phase="Running", condition=None, nominated_node="")
        self.put(bound)
        return 201

    def observed(self, pod):
        if not (pod := self.current(pod)):
            return ObservedPod(gone=True)
        return ObservedPod(
            pod.version, pod.node_name, terminating=pod.terminating, needs_digest=pod.requirements_digest
        )

    def touch(self, pod):
        if pod := self.current(pod):
            self.put(pod)
        return 200 if pod else 404

    def update(self, seen, **fields):
        """A write on the condition that the object still has the version that was seen."""
        found = self.tables[type(seen)].get(seen.key)
        if not found or found.version != seen.version:
            return 409 if found else 404
        self.put(replace(found, **fields))
        return 200

    def terminate(self, pod, **fields):
        """A graceful deletion. Only a pod that is on a node takes time to go."""
        if not (pod := self.current(pod)):
            return 404
        if not pod.node_name:
            self.delete(pod)
        elif not pod.terminating:
            self.put(replace(pod, terminating=True, **fields))
        return 200
