"""RayCluster: a head pod and groups of workers. RayJob and RayService each make one."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import field
from msgspec.structs import replace

from berth.controllers.adapters.batch import check_size, is_suspended, other_controllers, pod_count, wants_gang
from berth.controllers.adapters.description import Adapter, Description, PodSet, Replica, Update
from berth.controllers.adapters.templates import with_container, with_labels, with_spec
from berth.model.errors import BadInput
from berth.model.wire.base import Metadata, Resource, Wire
from berth.model.wire.pod_schema import Container, PodTemplate, Resources
from berth.model.wire.workloads import Natural

CLUSTER_NAME = "ray.io/cluster"
OPERATOR = "ray.io/kuberay-operator"
UNLIMITED = 2**31 - 1
AUTOSCALER = Resources(requests={"cpu": "500m", "memory": "512Mi"}, limits={"cpu": "500m", "memory": "512Mi"})
COLLECTOR = Resources(requests={"cpu": "50m", "memory": "64Mi"}, limits={"cpu": "200m", "memory": "256Mi"})


class HeadGroup(Wire):
    template: PodTemplate
    labels: dict[str, str] = {}


class WorkerGroup(HeadGroup):
    unread = "rayStartParams scaleStrategy idleTimeoutSeconds resources priority"

    group_name: str = ""
    replicas: Natural = 0
    min_replicas: Natural = 0
    max_replicas: Natural = UNLIMITED
    num_of_hosts: Natural = 1
    suspend: bool = False

    def pods_for(self, replicas: int) -> int:
        return 0 if self.suspend else self.num_of_hosts * min(max(replicas, self.min_replicas), self.max_replicas)


class Sidecar(Wire):
    resources: Resources | None = None


class HistoryServer(Wire):
    collector_options: Sidecar | None = None


class FaultTolerance(Wire):
    backend: str = ""


class UpgradeStrategy(Wire):
    type: str = ""


class RayClusterSpec(Wire):
    head_group_spec: HeadGroup
    worker_group_specs: tuple[WorkerGroup, ...] = ()
    suspend: bool = False
    managed_by: str = ""
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: Sidecar = field(default_factory=Sidecar)
    history_server_options: HistoryServer = field(default_factory=HistoryServer)
    gcs_fault_tolerance_options: FaultTolerance = field(default_factory=FaultTolerance)
    upgrade_strategy: UpgradeStrategy = field(default_factory=UpgradeStrategy)


class RayClusterJson(Resource, kw_only=True):
    spec: RayClusterSpec


def describe(written: RayClusterJson) -> Description:
    return describe_cluster(written.metadata.name, written.metadata, written.spec)


def describe_cluster(name: str, owner: Metadata, spec: RayClusterSpec) -> Description:
    """`owner` is the object that the user wrote, whose labels choose the queue and the scheduler."""
    suspended = is_suspended(owner, spec.suspend)
    return Description(
        replicas=() if suspended else [_replica(name, owner, spec)],
        selector={CLUSTER_NAME: name},
        update=Update.RECREATE if spec.upgrade_strategy.type == "Recreate" else Update.ON_DELETE,
        not_understood=[*other_controllers(owner, spec.managed_by, OPERATOR), *_not_understood(spec)],
        warnings=() if suspended else list(_growth(spec)),
    )


def _replica(name: str, owner: Metadata, spec: RayClusterSpec) -> Replica:
    head = spec.head_group_spec
    if spec.enable_in_tree_autoscaling:
        autoscaler = Container(name="autoscaler", resources=spec.autoscaler_options.resources or AUTOSCALER)
        head = replace(head, template=with_container(head.template, autoscaler))
    pod_sets = [PodSet(f"{name}-head", _template(head, owner, spec), 1, _labels(name, "head", "headgroup"))]
    for group in spec.worker_group_specs:
        if group.min_replicas > group.max_replicas:
            raise BadInput(f"minReplicas of {group.group_name} is above its maxReplicas", "workerGroupSpecs")
        template, labels = _template(group, owner, spec), _labels(name, "worker", group.group_name)
        pod_sets.append(PodSet(f"{name}-{group.group_name}-worker", template, group.pods_for(group.replicas), labels))
    check_size(pod_count(pod_sets), "workerGroupSpecs")

    asks_for_gang = "ray.io/gang-scheduling-enabled" in owner.labels or "volcano.sh/queue-name" in owner.labels
    if not (asks_for_gang or owner.labels.get("ray.io/scheduler-name") == "volcano" or wants_gang(pod_sets)):
        return Replica(name, pod_sets)
    if spec.enable_in_tree_autoscaling:
        return Replica(name, pod_sets, 1 + sum(group.pods_for(group.min_replicas) for group in spec.worker_group_specs))
    return Replica(name, pod_sets, pod_count(pod_sets))


def _labels(cluster: str, node_type: str, group: str) -> dict[str, str]:
    return {CLUSTER_NAME: cluster, "ray.io/node-type": node_type, "ray.io/group": group}


def _template(group: HeadGroup, owner: Metadata, spec: RayClusterSpec) -> PodTemplate:
    defaults = {
        "ray.io/is-ray-node": "yes",
        "app.kubernetes.io/name": "kuberay",
        "app.kubernetes.io/created-by": "kuberay-operator",
    }
    template = with_labels(group.template, defaults | group.template.metadata.labels | group.labels)
    if collector := spec.history_server_options.collector_options:
        template = with_container(template, Container(name="collector", resources=collector.resources or COLLECTOR))
    if priority_class := owner.labels.get("ray.io/priority-class-name"):
        template = with_spec(template, priority_class_name=priority_class)
    return template


def _not_understood(spec: RayClusterSpec) -> Iterator[str]:
    if spec.gcs_fault_tolerance_options.backend == "rocksdb":
        yield "its head gets a volume for the rocksdb backend, which berth does not count"


def _growth(spec: RayClusterSpec) -> Iterator[str]:
    for group in spec.worker_group_specs if spec.enable_in_tree_autoscaling else ():
        now, most = group.pods_for(group.replicas), group.pods_for(group.max_replicas)
        if most > now:
            limit = "without limit" if group.max_replicas == UNLIMITED else f"to {most}"
            yield f"Ray's autoscaler may grow group {group.group_name} {limit}; it was tried with {now} pods"


RAY_CLUSTER = Adapter("ray.io/v1", "RayCluster", "rayclusters", RayClusterJson, describe)
