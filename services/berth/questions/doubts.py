"""What in the gate's input keeps it from passing, or looks like a mistake."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from berth.controllers.admission import BUILT_IN_PRIORITIES
from berth.controllers.workload import Workload
from berth.model.devices import DeviceTaintRule
from berth.model.objects import Namespace
from berth.model.outage import Outage
from berth.model.pod import PODS, Pod
from berth.model.selectors import HOSTNAME
from berth.questions.requests import CheckRequest
from berth.questions.schedulers import KUBE_SCHEDULER
from berth.questions.world import World

_ALWAYS_THERE = KUBE_SCHEDULER, "berth"
_BUILT_IN_OWNERS = "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "CronJob"


def doubts_about_the_input(world: World, request: CheckRequest) -> Iterator[str]:
    reader = world.reader
    if not (reader.changed_objects or request.drain or request.roll or request.lose or request.lose_each):
        yield "the change is empty: give it with -f, after the cluster"
    if all(node.in_change and not node.earlier for node in reader.found.get("Node", {}).values()):
        yield "the cluster has no node: it comes first, and the change after it"
    yield from (outage.warning for outage in world.cluster.objects(Outage).values())
    if any(extender.filter_verb for extender in world.config.extenders) and not request.call_extenders:
        yield "an extender that filters nodes was not asked: use --call-extenders"
    for name, rule in world.cluster.objects(DeviceTaintRule).items():
        if rule.taint.effect == "NoExecute" and reader.found["DeviceTaintRule"][name].in_change:
            yield f"DeviceTaintRule {name} evicts the pods that use its devices, and berth does not play that"
    changed = {key: found for key, found in reader.found.get("Pod", {}).items() if found.in_change}
    for pod in (pod for pod in world.input.pods if pod.key in changed) if changed else ():
        yield from (f"{pod.key}: the field {path} is unknown to berth" for path in pod.unknown_fields)
        if pod.priority_class not in ("", *BUILT_IN_PRIORITIES, *reader.found.get("PriorityClass", ())):
            yield f'{pod.key}: PriorityClass "{pod.priority_class}" is not in the input'
        if pod.node_name and pod.phase == "Pending":
            yield f"{pod.key} names its node, and berth does not check whether the kubelet would admit it"


def unknown_schedulers(world: World, made: Iterable[Pod]) -> Iterator[str]:
    """Other projects' workloads bring their schedulers with them."""
    users = {pod.scheduler_name: pod for pod in made if not pod.owner or pod.owner.kind in _BUILT_IN_OWNERS}
    unknown = users.keys() - {*_ALWAYS_THERE, *world.config.scheduler_names}
    if unknown:
        unknown -= {pod.scheduler_name for pod in world.input.pods if pod.node_name}
    for name in sorted(unknown):
        yield f'{users[name].key} names the scheduler "{name}", which has bound no pod here'


def likely_mistakes(world: World, changed: Sequence[Workload]) -> Iterator[str]:
    """They may be meant, so they leave the verdict as it is."""
    namesakes = {(other.kind, other.name): other for other in world.input.inventory.workloads if not other.changed}
    namespaces = world.cluster.objects(Namespace)
    for workload in (workload for workload in changed if not workload.before):
        if workload.namespace == "default" and (other := namesakes.get((workload.kind, workload.name))):
            yield f"{workload.id} is taken to be new. If it is to replace {other.id}, give -n {other.namespace}"
        if "default" in namespaces and workload.namespace not in namespaces:
            yield f"there is no namespace {workload.namespace}, and the change does not make it"
    for node in world.cluster.nodes:
        if PODS not in node.allocatable and node.ready:
            yield f"some nodes, such as {node.name}, have no allocatable pods, so nothing fits them"
            break
    if unnamed := next((node.name for node in world.cluster.nodes if HOSTNAME not in node.labels), ""):
        yield f"some nodes, such as {unnamed}, lack the label {HOSTNAME}, so rules by host do not see them"
