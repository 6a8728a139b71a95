"""RayJob: a RayCluster for one job, or a cluster that exists, and a pod that submits the job to it."""

from __future__ import annotations

from typing import Literal

from msgspec import field
from msgspec.structs import replace

from berth.controllers.adapters.batch import is_suspended, other_controllers
from berth.controllers.adapters.description import Adapter, Description, PodSet, Replica, Update
from berth.controllers.adapters.ray_cluster import OPERATOR, RayClusterSpec, describe_cluster
from berth.controllers.adapters.templates import job_labels, with_container
from berth.model.errors import BadInput
from berth.model.wire.base import Resource, Wire
from berth.model.wire.pod_schema import Container, PodSpec, PodTemplate, Resources

ENDED = ("Complete", "Failed", "ValidationFailed")
SUBMITTER = Container(
    name="ray-job-submitter",
    resources=Resources(requests={"cpu": "500m", "memory": "200Mi"}, limits={"cpu": "1", "memory": "1Gi"}),
)


class RayJobSpec(Wire):
    ray_cluster_spec: RayClusterSpec | None = None
    cluster_selector: dict[str, str] = {}
    submission_mode: Literal["K8sJobMode", "HTTPMode", "InteractiveMode", "SidecarMode"] = "K8sJobMode"
    submitter_pod_template: PodTemplate | None = None
    suspend: bool = False
    managed_by: str = ""


class RayJobStatus(Wire):
    job_deployment_status: str = ""
    ray_cluster_name: str = ""


class RayJobJson(Resource, kw_only=True):
    spec: RayJobSpec
    status: RayJobStatus = field(default_factory=RayJobStatus)


def describe(written: RayJobJson) -> Description:
    name, spec = written.metadata.name, written.spec
    if not spec.ray_cluster_spec and not spec.cluster_selector:
        raise BadInput("it needs rayClusterSpec or clusterSelector", "spec")
    selector = {"batch.kubernetes.io/job-name": name}
    if written.status.job_deployment_status in ENDED:
        return Description((), selector, Update.ON_DELETE)
    not_understood = list(other_controllers(written.metadata, spec.managed_by, OPERATOR))
    if is_suspended(written.metadata, spec.suspend):
        return Description((), selector, Update.ON_DELETE, not_understood)

    submitters = []
    if spec.submission_mode == "K8sJobMode":
        # It is made when the cluster is ready, so it is no member of the cluster's gang.
        template = spec.submitter_pod_template or PodTemplate(PodSpec(containers=(SUBMITTER,)))
        submitters.append(Replica(name, [PodSet(name, template, 1, job_labels(name))]))
    # A cluster that has been made is an object of its own, which no later change of the RayJob reaches.
    if not spec.ray_cluster_spec or spec.cluster_selector or written.status.ray_cluster_name:
        return Description(submitters, selector, Update.ON_DELETE, not_understood)

    cluster_spec = spec.ray_cluster_spec
    if spec.submission_mode == "SidecarMode":
        head = cluster_spec.head_group_spec
        head = replace(head, template=with_container(head.template, SUBMITTER))
        cluster_spec = replace(cluster_spec, head_group_spec=head)
    cluster = describe_cluster(f"{name}-raycluster", written.metadata, cluster_spec)
    return replace(
        cluster,
        replicas=[*cluster.replicas, *submitters],
        update=Update.ON_DELETE,
        not_understood=list(dict.fromkeys([*not_understood, *cluster.not_understood])),
    )


RAY_JOB = Adapter("ray.io/v1", "RayJob", "rayjobs", RayJobJson, describe)
