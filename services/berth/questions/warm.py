"""A worker's cluster as a question's world, with nothing loaded anew.

A world is made from a reader's objects, and looks at each for what it must warn of or work out. Nearly all of a large
cluster gives it nothing to do: nodes, volumes, and pods that simply run. So the worker keeps track of the rest, which
are the *notable* ones. Only those go into the reader, and the engine and a directory of pods stand for the others.
"""

from __future__ import annotations

from collections.abc import Iterator

from berth.engine.engine import Engine
from berth.manifests.reader import Reader
from berth.model.kinds import KINDS, kind_name
from berth.model.objects import Object
from berth.model.outage import Outage
from berth.model.pod import Pod
from berth.model.workloads import DaemonSet, PodGroup
from berth.questions.pod_directory import PodDirectory
from berth.questions.schedulers import may_be_a_scheduler
from berth.questions.world import Loaded
from berth.store.replica import Listener, Replica

_READ_WITH_WORKLOADS = "ReplicaSet", "StatefulSet", "ReplicationController", "VolumeClaim"


def _is_notable_pod(pod: Pod) -> bool:
    odd = pod.unsupported or pod.unknown_fields or pod.resource_claims or pod.gang
    return bool(not pod.node_name or odd or may_be_a_scheduler(pod))


def _is_notable(obj: Object) -> bool:
    return isinstance(obj, Outage | PodGroup | DaemonSet) or bool(getattr(obj, "unknown_fields", ()))


class WarmCluster(Listener):
    def __init__(self) -> None:
        self.pod_changes = 0  # so far
        self.reset(Replica())

    def reset(self, replica: Replica) -> None:
        self._replica = replica
        self._bound = PodDirectory()
        self.user_of_volumes: Pod | None = None  # any one that runs
        self._notable_pods: dict[str, Pod] = {}  # by UID
        self._notable: dict[str, dict[str, Object]] = {kind: {} for kind in KINDS}  # by kind and key
        for kind, table in replica.tables.items():
            changed = self.pod_changed if kind == "Pod" else self.object_changed
            for obj in table.values():
                changed(None, obj)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        self.pod_changes += 1
        if old:
            self._notable_pods.pop(old.uid, None)
            if old.node_name:
                self._bound.remove(old)
            if self.user_of_volumes and self.user_of_volumes.uid == old.uid:
                self.user_of_volumes = None
        if new:
            if _is_notable_pod(new):
                self._notable_pods[new.uid] = new
            if new.node_name:
                self._bound.add(new)
            if new.claims and new.runs:
                self.user_of_volumes = new

    def object_changed(self, old: Object | None, new: Object | None) -> None:
        if old:
            self._notable[kind_name(old)].pop(old.key, None)
        if new and _is_notable(new):
            self._notable[kind_name(new)][new.key] = new

    def hand_over(self, engine: Engine, reader: Reader, workloads_in: str | None) -> Loaded:
        """Only in a fork: the world changes the engine and the directory for good.

        Workloads and quotas find their pods and claims in the reader, so that gets all of the namespace `workloads_in`.
        """
        reader.add_model(self._notable_objects(workloads_in), "the cluster")
        return Loaded(engine, self._bound, self._replica.tables)

    def _notable_objects(self, workloads_in: str | None) -> Iterator[Object]:
        for kind, objects in self._notable.items():
            if workloads_in is not None and kind in _READ_WITH_WORKLOADS:
                table, prefix = self._replica.tables[kind], workloads_in and f"{workloads_in}/"
                objects = {key: table[key] for key in table if key.startswith(prefix)}
            yield from (objects[key] for key in sorted(objects))
        pods = self._notable_pods
        if workloads_in is not None:
            pods = pods | {pod.uid: pod for pod in self._bound.in_namespace(workloads_in)}
        yield from self._replica.as_assumed(pods.values())
