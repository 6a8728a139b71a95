"""A cluster with its running pods taken off their nodes, and the one order in which they are placed again."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from berth.engine.engine import Engine
from berth.engine.placement.options import Options
from berth.model.decision import ClusterEvent, Decision, Placed
from berth.model.node import Node
from berth.model.objects import Object
from berth.model.outage import Outage
from berth.model.pod import GangKey, Pod
from berth.model.queues import FairQueue, VolcanoQueue
from berth.model.reservation import Reservation
from berth.model.resource_claims import ResourceClaim
from berth.model.storage import VolumeClaim
from berth.model.workloads import PodGroup
from berth.questions.scope import Scope

# These decide when a pod may start, not where, and all the pods have started.
_LEFT_BEHIND = (Reservation, FairQueue, VolcanoQueue, Outage)
_OPTIONS = Options(preempt=False, take_reservations=False, victims_leave=True)


class FreshStart:
    def __init__(self, objects: Sequence[Object], pods: Sequence[Pod], scope: Scope) -> None:
        # Of nodes with equal scores the engine takes the first, and the order of the input must not matter.
        self.nodes = sorted((obj for obj in objects if isinstance(obj, Node)), key=lambda node: node.name)
        self.moving: list[Pod] = []  # as they run today, in the order of placement
        self.staying: list[Pod] = []
        self.warnings: list[str] = []
        self._claims = {(type(obj), obj.key) for obj in objects if isinstance(obj, VolumeClaim | ResourceClaim)}
        self._divide(pods, scope)
        # A pod with a volume may have only one node, which the others could fill before its turn.
        self.moving.sort(key=lambda pod: (-pod.priority, not pod.claims, pod.created, pod.namespace, pod.name))
        self._gang_sizes = Counter(pod.gang_key for pod in (*self.moving, *self.staying) if pod.gang)
        self._objects = [*self.nodes, *self._without_todays_placement(objects)]
        self._turns = self._in_turns()

    def place(self, engine: Engine, now: float) -> list[Decision]:
        """One decision for each moving pod. `Engine.plan` would let each configuration choose its own order."""
        engine.adoption.every_pod_is_ours = True  # whatever the profiles are called
        engine.cluster.load(self._objects).load_pods(self.staying)
        placer = engine.placer(now, _OPTIONS)
        placed: list[Decision] = []
        refused: dict[str, Decision] = {}
        turns = self._turns
        while turns:
            placed_before, again = len(placed), []
            for pods in turns:
                retry = []
                for decision in engine.plan(pods, now, _OPTIONS) if pods[0].gang else [placer.place(pods[0])]:
                    if isinstance(decision, Placed):
                        placed.append(decision)
                        refused.pop(decision.pod.uid, None)
                        continue
                    refused[decision.pod.uid] = decision
                    if decision.wake & ClusterEvent.ARRIVALS:  # it may have to follow a pod that comes later
                        retry.append(decision.pod)
                if retry:
                    again.append(retry)
            turns = again if len(placed) > placed_before else []
        return [*placed, *refused.values()]

    def _divide(self, pods: Sequence[Pod], scope: Scope) -> None:
        node_names = {node.name for node in self.nodes}
        notes: dict[str, list[str]] = {}
        for pod in pods:
            if not pod.runs:
                continue
            if pod.node_name not in node_names:
                notes.setdefault("are not counted, since the input lacks their nodes", []).append(pod.key)
            elif pod.belongs_to_its_node or not scope.includes(pod):
                self.staying.append(pod)
            elif reason := self._why_immovable(pod):
                self.staying.append(pod)
                notes.setdefault(f"stay where they are, since {reason}", []).append(pod.key)
            else:
                self.moving.append(pod)
        self.warnings += [f"{len(keys)} pod(s), such as {min(keys)}, {note}" for note, keys in sorted(notes.items())]

    def _why_immovable(self, pod: Pod) -> str:
        if pod.unsupported:
            return f"berth cannot place them ({pod.unsupported[0]})"
        if any((VolumeClaim, key) not in self._claims for key in pod.volume_claim_keys):
            return "the input lacks their PersistentVolumeClaims"
        if any((ResourceClaim, key) not in self._claims for key in _resource_claims_of(pod)):
            return "the input lacks their ResourceClaims"
        return ""

    def _without_todays_placement(self, objects: Sequence[Object]) -> Iterator[Object]:
        """Volumes stay bound. Devices are given back, unless a pod that stays shares the claim."""
        released = {key for pod in self.moving for key in _resource_claims_of(pod)}
        released -= {key for pod in self.staying for key in _resource_claims_of(pod)}
        made_by_scheduler = {
            f"{pod.namespace}/{pod.extended_resource_claim}" for pod in self.moving if pod.extended_resource_claim
        }
        for obj in objects:
            if isinstance(obj, (Node, *_LEFT_BEHIND)):
                continue
            if isinstance(obj, ResourceClaim) and obj.key in made_by_scheduler:
                continue
            if isinstance(obj, ResourceClaim) and obj.key in released:
                yield replace(obj, allocation=None, allocating=None, reserved_for=(), device_statuses=())
            elif isinstance(obj, PodGroup) and (running := self._gang_sizes[obj.namespace, obj.name]):
                yield replace(obj, min_members=min(obj.min_members, running), min_per_role=())
            else:
                yield obj

    def _in_turns(self) -> list[list[Pod]]:
        """A pod has a turn to itself, and a gang shares that of its first member."""
        turns: list[list[Pod]] = []
        gangs: dict[GangKey | None, list[Pod]] = {}
        for running in self.moving:
            pod = running.replacement()
            if running.resource_claims:
                pod = replace(pod, resource_claims=running.resource_claims)  # the input may lack their templates
            if not pod.gang:
                turns.append([pod])
                continue
            # Members that have finished do not come back, and the others must not wait for them.
            size = self._gang_sizes[pod.gang_key]
            if pod.gang_key not in gangs:
                turns.append(gangs.setdefault(pod.gang_key, []))
            gang = replace(pod.gang, min_members=min(pod.gang.min_members or size, size))
            gangs[pod.gang_key].append(replace(pod, gang=gang))
        return turns


def _resource_claims_of(pod: Pod) -> list[str]:
    return [f"{pod.namespace}/{entry.claim}" for entry in pod.resource_claims if entry.claim]
