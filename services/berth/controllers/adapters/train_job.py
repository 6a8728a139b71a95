"""Kubeflow's TrainJob. Its pod templates are in a runtime, so nothing in the object itself shows that it makes pods."""

from __future__ import annotations

from msgspec import field

from berth.controllers.adapters.batch import Conditions, is_suspended
from berth.controllers.adapters.description import Adapter, Description, Update
from berth.model.wire.base import Resource, Wire


class RuntimeReference(Wire):
    name: str
    kind: str = "ClusterTrainingRuntime"


class TrainJobSpec(Wire):
    runtime_ref: RuntimeReference
    suspend: bool = False


class TrainJobJson(Resource, kw_only=True):
    spec: TrainJobSpec
    status: Conditions = field(default_factory=Conditions)


def describe(written: TrainJobJson) -> Description:
    runtime = written.spec.runtime_ref
    idle = written.status.has("Complete", "Failed") or is_suspended(written.metadata, written.spec.suspend)
    return Description(
        replicas=(),
        # Once it has started, its JobSet stands for its pods. None has this label.
        selector={"trainer.kubeflow.org/trainjob-name": written.metadata.name},
        update=Update.ON_DELETE,
        not_understood=() if idle else [f"its pods come from {runtime.kind} {runtime.name}, which berth does not read"],
    )


TRAIN_JOB = Adapter("trainer.kubeflow.org/v1alpha1", "TrainJob", "trainjobs", TrainJobJson, describe)
