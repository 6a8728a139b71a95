"""The API server's part in a rehearsal: it admits, deletes and evicts pods, and tells their controllers.

A pod that a controller has asked for is in one of these states:

    refused        by a quota or a LimitRange. It is asked for again whenever a quota has more to give.
    unscheduled    made, and not tried yet.
    unschedulable  tried, and without a node.
    starting       on a node, where something keeps it from starting (`kubelets`).
    placed         on a node, and so ready: berth cannot know of a pod that crashes.

A deleted pod frees what it had at once.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from berth.controllers.controller import Controller
from berth.controllers.device_quotas import DeviceUsage
from berth.controllers.disruption import Budgets
from berth.controllers.inventory import Inventory
from berth.controllers.kubelets import Kubelets, Obstacle
from berth.controllers.limit_ranges import claim_objection
from berth.controllers.quotas import Quotas
from berth.controllers.template import Template
from berth.controllers.workload import Workload
from berth.engine.engine import Engine
from berth.engine.state.ephemeral_claims import ephemeral_claim_keys
from berth.model.decision import Placed, Unschedulable, Waiting
from berth.model.pod import Pod
from berth.model.storage import VOLUMES, Volume, VolumeClaim


class Refused(NamedTuple):
    pod: Pod
    template: Template | None
    why: str


class ApiServer:
    def __init__(self, engine: Engine, inventory: Inventory, now: float, *, with_evictions: bool = False) -> None:
        self._engine, self._inventory, self._now = engine, inventory, now
        self.cluster = engine.cluster
        self.refused: dict[str, Refused] = {}  # each by UID
        self.unscheduled: dict[str, Pod] = {}
        self.unschedulable: dict[str, Unschedulable | Waiting] = {}
        self.starting: dict[str, tuple[Placed, Obstacle]] = {}
        self.placed: dict[str, Placed] = {}
        self.completed: list[Placed] = []
        self.made: set[str] = set()  # the UIDs of all that were asked for
        self.deletions = 0
        self.never_ending: dict[str, tuple[Pod, str]] = {}  # deleted on a node whose kubelet will never confirm it
        self.lost_nodes: set[str] = set()

        self.controllers: dict[str, Controller] = {}  # by UID
        self.workloads: dict[Controller, Workload] = {}
        self.to_sync: dict[Controller, None] = {}  # those whose pods have changed, in order
        self._kubelets = Kubelets(self.cluster, inventory.pods)
        self._may_start = False  # a pod with claims has gone
        self._claims: set[str] = set()  # the keys of those that were admitted here
        self._templates: dict[str, Template] = {}  # by UID, where a quota may ask for them again
        self._barred: dict[Template, str] = {}  # why a quota refuses the object that would make its pods
        self._freed_quota: set[str] = set()  # namespaces
        self.budgets = Budgets(self.cluster, inventory.pods, inventory.is_ready) if with_evictions else None

    @cached_property
    def quotas(self) -> Quotas:
        inventory = self._inventory
        pods = (pod for pod in inventory.pods if pod.uid not in inventory.new_pods)
        claims = (claim for key, claim in inventory.provisioner.claims.items() if key not in inventory.new_claims)
        return Quotas(inventory.quotas, pods, claims, inventory.spec_of, DeviceUsage(self.cluster))

    def start(self, workload: Workload, pods: Sequence[Pod]) -> Controller:
        """A controller for the workload, which takes over these pods."""
        new_objects = workload.new_objects if workload.changed and self._inventory.quotas else []
        if new_objects and (why := self.quotas.admit_objects(workload.namespace, new_objects)):
            self._barred |= dict.fromkeys(workload.templates, why)
        controller = workload.controller(self, pods)
        self.workloads[controller] = workload
        self.to_sync[controller] = None
        return controller

    def workload_of(self, pod: Pod) -> Workload | None:
        controller = self.controllers.get(pod.uid)
        return (controller and self.workloads.get(controller)) or self._inventory.workload_of(pod)

    # ---- What controllers look at ----

    def is_available(self, pod: Pod) -> bool:
        if pod.uid in self.placed:
            return True
        return pod.uid not in self.made and pod.uid in self.cluster.residents and self._inventory.is_ready(pod)

    def node_of(self, pod: Pod) -> str:
        resident = self.cluster.residents.get(pod.uid)
        return resident.node if resident else ""

    def pods_on(self, node: str) -> list[Pod]:
        return self.cluster.pods_on(node)

    def is_usable(self, node: str) -> bool:
        known = self.cluster.nodes.get(node)
        return known is not None and known.ready

    def suitable_nodes(self, pod: Pod) -> list[str]:
        """Those whose labels and taints let the pod on, but for those that an outage has taken."""
        names = self.cluster.nodes.names_of(self._engine.placer(self._now).nodes_for_shape(pod))
        return [name for name in names if name not in self.lost_nodes]

    def suits(self, pod: Pod, node: str) -> bool:
        return self._engine.placer(self._now).suits_shape(pod, node)

    # ---- Making ----

    def create(self, pod: Pod, template: Template | None) -> None:
        self.made.add(pod.uid)
        if why := self.admit(pod, template):
            self.refused[pod.uid] = Refused(pod, template, why)
        else:
            self.unscheduled[pod.uid] = pod

    def create_again(self, pod: Pod) -> None:
        """An ephemeral volume went with the pod, so its replacement gets a new one."""
        for key in ephemeral_claim_keys(pod):
            if old := self.cluster.objects(VolumeClaim).get(key):
                unbound = replace(old, uid="", volume="", bound=False, selected_node="")
                self.cluster.load(self._inventory.provisioner.provide(unbound, _owner_name(pod)))
        self.create(replace(pod.replacement(), created=0.0), self._templates.get(pod.uid))

    def admit(self, pod: Pod, template: Template | None) -> str:
        """Make the pod's claims, and charge the quotas. Returns why it is refused, if it is."""
        if template and (objection := template.objection or self._barred.get(template)):
            return objection
        if not template and (objection := self._inventory.objection_to(pod)):
            return objection
        for claim in template.claims_of(pod) if template else ():
            if claim.key not in self._inventory.provisioner.claims and (
                why := self.create_claim(claim, _owner_name(pod))
            ):
                return why
        if not self.quotas.applies_to(pod.namespace):
            return ""
        if template:
            self._templates[pod.uid] = template
        return self.quotas.admit(pod, template.spec if template else self._inventory.spec_of(pod))

    def create_claim(self, claim: VolumeClaim, owner: str) -> str:
        provisioner = self._inventory.provisioner
        if claim.key in self._claims:  # a StatefulSet's outlasts its pod, and an ephemeral one passes to a namesake
            self.cluster.apply(replace(self.cluster.objects(VolumeClaim)[claim.key], owner_uid=claim.owner_uid))
            return ""
        limits = self._inventory.limits.get(claim.namespace, ())
        if why := claim_objection(claim.size, limits) or self.quotas.admit(provisioner.with_class(claim)):
            return f'persistentvolumeclaim "{claim.name}" is refused: {why}'
        self._claims.add(claim.key)
        self.cluster.load(provisioner.provide(claim, owner))
        return ""

    def retry(self) -> None:
        """The pods that were refused or could not start, if a deletion may have helped them."""
        if self._may_start:
            self._may_start = False
            starting, self.starting = self.starting, {}
            for placed, _ in starting.values():
                self.bind(placed)
        freed, self._freed_quota = self._freed_quota, set()
        still_refused: set[Template | None] = set()  # the other pods of such a template would be refused too
        for pod, template, _ in list(self.refused.values()) if freed else ():
            if pod.namespace in freed and template not in still_refused:
                del self.refused[pod.uid]
                self.create(pod, template)
                if template and pod.uid in self.refused:
                    still_refused.add(template)

    def bind(self, placed: Placed) -> None:
        """The engine has put the pod on its node."""
        pod = placed.pod
        if placed.allocations:
            self._bind_claims(placed)
        if obstacle := self._kubelets.start(pod, placed.node):
            self.starting[pod.uid] = placed, obstacle
            return
        self.placed[pod.uid] = placed
        if self.budgets:
            self.budgets.count_healthy(pod, 1)
        if controller := self.controllers.get(pod.uid):
            controller.unavailable.pop(pod.uid, None)
            self.to_sync[controller] = None

    def _bind_claims(self, placed: Placed) -> None:
        """A claim stays with its volume when the pod has gone."""
        objects, node = self.cluster.objects, self.cluster.nodes.get(placed.node)
        for allocation in placed.allocations:
            claim = objects(VolumeClaim).get(allocation.key) if allocation.plugin == VOLUMES else None
            if claim and node and not claim.bound:
                self.cluster.load(self._inventory.provisioner.bind(claim, objects(Volume).get(allocation.value), node))

    # ---- Deleting ----

    def delete(self, pod: Pod) -> None:
        """Whatever its state. A victim of preemption is off its node already."""
        self.deletions += 1
        if self.refused.pop(pod.uid, None):
            return
        if (node := self.node_of(pod)) and not self.is_usable(node) and node not in self.lost_nodes:
            self.never_ending[pod.uid] = pod, node
        was_healthy = pod.uid in self.placed or (pod.uid not in self.made and self._inventory.is_ready(pod))
        if self.budgets and was_healthy:
            self.budgets.count_healthy(pod, -1)
        for state in (self.unscheduled, self.unschedulable, self.starting, self.placed):
            state.pop(pod.uid, None)
        self._may_start |= bool(pod.claims)
        self.cluster.remove_pod(pod.uid)
        if reservation := self.cluster.reservations.get(pod.uid):
            self._engine.reservations.lift([reservation])
        if self.quotas.release(pod):
            self._freed_quota.add(pod.namespace)

    def complete(self, pod: Pod) -> None:
        """It has done its work. It frees what it had, and still counts among the pods that were placed."""
        if placed := self.placed.get(pod.uid):
            self.completed.append(placed)
        self.delete(pod)

    def eviction_objection(self, pod: Pod) -> str:
        """A pod of the input that is still starting is outside every budget."""
        ready = pod.uid in self.placed or (pod.phase != "Pending" and self.is_available(pod))
        return self.budgets.objection(pod, ready=ready) if self.budgets else ""

    def disrupt(self, pod: Pod) -> None:
        """Delete a pod against its controller's will. One that has no controller in the input is made again too."""
        self.delete(pod)
        if controller := self._controller_of(pod):
            controller.lost(controller.pods[pod.uid])
            self.to_sync[controller] = None
        elif not pod.terminating:
            self.create_again(pod)

    def _controller_of(self, pod: Pod) -> Controller | None:
        """A StatefulSet that is at rest gets a controller only now, since the order of its replacements matters."""
        if pod.uid not in self.controllers and pod.owner and pod.owner.kind == "StatefulSet" and not pod.terminating:
            workload = self._inventory.workload_of(pod)
            if workload and workload.kind == "StatefulSet":
                self.start(workload, workload.live)
        return self.controllers.get(pod.uid)


def _owner_name(pod: Pod) -> str:
    return pod.owner.name if pod.owner else pod.name
