"""Checks each thing that berth does to the cluster, at the moment that it happens."""

from berth.model.gang_mark import GangMark
from berth.model.node import Node
from berth.model.pod import Pod
from berth.model.storage import Volume
from tests.simulation.checks import require_none
from tests.simulation.rules import claim_keys, objections, overbooking, reaches, same_gang
from tests.simulation.workloads import ALL_NODES


class ClusterChecks:
    def __init__(self, world):
        self._loop, self._api, self._log_checks = world.loop, world.api, world.log_checks
        self._ever_deleted = set()  # the names of nodes
        self.preemptions = []  # the time of each, and what it was
        world.api.observers.append(self._observe)

    def _observe(self, old, new):
        if isinstance(old, Node) and new is None:
            self._ever_deleted.add(old.name)
        elif isinstance(new, Pod) and old and new.node_name and not old.node_name:
            require_none(self._bad_bind(new))
        elif isinstance(new, Volume) and old and old.claim and new.claim not in ("", old.claim):
            require_none([f"volume {new.name} is given twice"])

    def _bad_bind(self, pod):
        """Promise 1. A node's labels may have changed since the commit, and a deleted node is in no zone."""
        node = ALL_NODES[pod.node_name]
        residents = [(other, other.node_name) for other in self._api.bound_pods() if other.uid != pod.uid]
        yield from overbooking(pod, node, residents)
        zoned = [
            (other, name)
            for other, name in residents
            if name == node.name or not {name, node.name} & self._ever_deleted
        ]
        yield from (problem for problem in objections(pod, node, zoned, ALL_NODES) if "does not select" not in problem)
        for key in claim_keys(pod):
            volume = self._api.volumes.get(self._api.claims[key].volume)
            if not (volume and volume.claim == key and reaches(node, volume)):
                yield f"{pod.name} is bound to {node.name} without a volume for {key}"

    def before_preemption(self, victim, by):
        """Promise 7: only a pod that holds room is deleted, and never for its own gang. A gang goes on any node."""
        victim = self._api.current(victim)
        if victim and by is None:
            require_none([] if GangMark.of(victim) else [f"{victim.name} is deleted for nobody"])
        elif victim and not victim.terminating:
            self.preemptions.append((self._loop.time(), f"{by.name} preempts {victim.name}"))
            require_none(self._bad_victim(victim, by))

    def _bad_victim(self, victim, by):
        if not any(self._holds_room(victim, node) for node in (ALL_NODES if victim.gang else [by.nominated_node])):
            yield f"{victim.name} is deleted for {by.name}, though it holds no room on {by.nominated_node}"
        if same_gang(victim, by):
            yield f"{victim.name} is deleted for {by.name}, of its own gang"
        if victim.priority >= by.priority:
            yield f"{victim.name} is deleted for {by.name}, whose priority is no higher"

    def _holds_room(self, pod, node):
        if pod.node_name:
            return pod.node_name == node
        # While the store is closed, nobody knows who has room.
        return self._log_checks.log is None or self._log_checks.has_room(pod.uid, node)
