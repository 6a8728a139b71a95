"""Kubeflow's training jobs and MPIJob. They differ only in the name of the field that lists their roles."""

from __future__ import annotations

from functools import partial

from msgspec import field

from berth.controllers.adapters.batch import (
    Conditions,
    check_size,
    is_suspended,
    other_controllers,
    pod_count,
    wants_gang,
)
from berth.controllers.adapters.description import Adapter, Description, PodSet, Replica, Update
from berth.controllers.adapters.templates import with_labels
from berth.model.errors import BadInput
from berth.model.wire.base import Resource, Wire
from berth.model.wire.pod_schema import PodTemplate
from berth.model.wire.workloads import Natural

PREFIX = "training.kubeflow.org"


class Role(Wire):
    unread = "restartPolicy"

    template: PodTemplate
    replicas: Natural | None = None


class SchedulingPolicy(Wire):
    min_available: Natural | None = None


class RunPolicy(Wire):
    suspend: bool = False
    managed_by: str = ""
    scheduling_policy: SchedulingPolicy | None = None


class ElasticPolicy(Wire):
    max_replicas: Natural | None = None


class TrainingJobSpec(Wire):
    pytorch_replica_specs: dict[str, Role] = {}
    tf_replica_specs: dict[str, Role] = {}
    xgb_replica_specs: dict[str, Role] = {}
    paddle_replica_specs: dict[str, Role] = {}
    jax_replica_specs: dict[str, Role] = {}
    mx_replica_specs: dict[str, Role] = {}
    mpi_replica_specs: dict[str, Role] = {}
    run_policy: RunPolicy = field(default_factory=RunPolicy)
    elastic_policy: ElasticPolicy = field(default_factory=ElasticPolicy)


class TrainingJobJson(Resource, kw_only=True):
    spec: TrainingJobSpec
    status: Conditions = field(default_factory=Conditions)


def describe(kind: str, framework: str, written: TrainingJobJson) -> Description:
    name, policy = written.metadata.name, written.spec.run_policy
    roles: dict[str, Role] = getattr(written.spec, f"{framework}_replica_specs")
    if not roles:
        raise BadInput("it has no replicas", f"spec.{framework}ReplicaSpecs")
    # MPIJob v1 belongs to the training operator, and the later versions to an operator of their own.
    mpi_operator = kind == "MPIJob" and not written.api_version.endswith("/v1")
    operator = "mpi-operator" if mpi_operator else f"{kind.lower()}-controller"
    selector = {f"{PREFIX}/job-name": name, f"{PREFIX}/operator-name": operator}
    if written.status.has("Succeeded", "Failed"):
        return Description((), selector, Update.ON_DELETE)

    pod_sets = [_pod_set(name, role_name.lower(), role, selector, mpi_operator) for role_name, role in roles.items()]
    check_size(pod_count(pod_sets), f"spec.{framework}ReplicaSpecs")
    replica = Replica(name, pod_sets, _min_members(written.spec, pod_sets))
    controller = "kubeflow.org/mpi-operator" if mpi_operator else "kubeflow.org/training-operator"
    return Description(
        replicas=() if is_suspended(written.metadata, policy.suspend) else [replica],
        selector=selector,
        update=Update.ON_DELETE,
        not_understood=list(other_controllers(written.metadata, policy.managed_by, controller)),
        warnings=_growth(written.spec.elastic_policy, pod_sets),
    )


def _pod_set(job: str, role_name: str, role: Role, selector: dict[str, str], mpi_operator: bool) -> PodSet:
    count = role.replicas
    if count is None:
        count = 0 if mpi_operator and role_name == "worker" else 1
    role_label = "job-role" if mpi_operator else "replica-type"
    template = role.template
    if role_name in ("master", "chief"):
        template = with_labels(template, {f"{PREFIX}/job-role": "master"})
    labels = {**selector, f"{PREFIX}/{role_label}": role_name}
    return PodSet(f"{job}-{role_name}", template, count, labels, index_label=f"{PREFIX}/replica-index")


def _min_members(spec: TrainingJobSpec, pod_sets: list[PodSet]) -> int:
    policy, total = spec.run_policy.scheduling_policy, pod_count(pod_sets)
    if policy and policy.min_available is not None:
        return policy.min_available
    return total if policy or wants_gang(pod_sets) else 0


def _growth(elastic: ElasticPolicy, pod_sets: list[PodSet]) -> list[str]:
    workers = pod_count(pod_set for pod_set in pod_sets if pod_set.name.endswith("-worker"))
    if (elastic.max_replicas or 0) <= workers:
        return []
    return [f"its elasticPolicy allows {elastic.max_replicas} workers; it was tried with {workers}"]


def _adapter(kind: str, framework: str, version: str = "v1") -> Adapter:
    return Adapter(
        f"kubeflow.org/{version}", kind, f"{kind.lower()}s", TrainingJobJson, partial(describe, kind, framework)
    )


TRAINING_JOBS = (
    _adapter("PyTorchJob", "pytorch"),
    _adapter("TFJob", "tf"),
    _adapter("XGBoostJob", "xgb"),
    _adapter("PaddleJob", "paddle"),
    _adapter("JAXJob", "jax"),
    _adapter("MXJob", "mx"),
    _adapter("MPIJob", "mpi", "v2beta1"),
)
