"""The kinds that matter only for the pods that they make, change or refuse. The scheduler needs none of them."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

from berth.controllers import batch
from berth.controllers.adapters.catalogue import ADAPTERS
from berth.controllers.adapters.description import Adapter
from berth.controllers.admission import Admission, PriorityClassJson, RuntimeClassJson
from berth.controllers.daemon_set import DaemonSet
from berth.controllers.deployment import Deployment
from berth.controllers.described import DescribedWorkload
from berth.controllers.limit_ranges import LimitRangeJson
from berth.controllers.schema import AutoscalerJson, CronJobJson, QuotaJson, WorkloadJson
from berth.controllers.stateful_set import StatefulSet
from berth.controllers.workload import Names, Workload
from berth.model.objects import group_of


class Extra(NamedTuple):
    api_version: str
    plural: str  # empty for a kind that is not worth listing for a question
    namespaced: bool
    schema: type
    workload: Callable[[Any, Admission, Names], Workload] | None = None
    scalable: bool = False  # an autoscaler may set its `spec.replicas`
    adapter: Adapter | None = None


def _adapted(adapter: Adapter) -> tuple[str, Extra]:
    name = f"Job.{group_of(adapter.api_version)}" if adapter.kind == "Job" else adapter.kind
    workload = partial(DescribedWorkload, adapter)
    return name, Extra(adapter.api_version, adapter.plural, True, adapter.schema, workload, adapter.scalable, adapter)


AUTOSCALERS = "HorizontalPodAutoscaler", "ScaledObject"
ADMISSION_RULES = "PriorityClass", "RuntimeClass", "LimitRange"

# By kind, with its group where Kubernetes has the same kind.
EXTRAS = {
    "Deployment": Extra("apps/v1", "deployments", True, WorkloadJson, Deployment, scalable=True),
    "ReplicaSet": Extra("apps/v1", "", True, WorkloadJson, batch.ReplicaSet, scalable=True),
    "StatefulSet": Extra("apps/v1", "statefulsets", True, WorkloadJson, StatefulSet, scalable=True),
    "DaemonSet": Extra("apps/v1", "daemonsets", True, WorkloadJson, DaemonSet),
    "Job": Extra("batch/v1", "jobs", True, WorkloadJson, batch.Job),
    "CronJob": Extra("batch/v1", "cronjobs", True, CronJobJson, batch.CronJob),
    **dict(map(_adapted, ADAPTERS)),
    "HorizontalPodAutoscaler": Extra("autoscaling/v2", "horizontalpodautoscalers", True, AutoscalerJson),
    "ScaledObject": Extra("keda.sh/v1alpha1", "scaledobjects", True, AutoscalerJson),
    "ResourceQuota": Extra("v1", "resourcequotas", True, QuotaJson),
    "PriorityClass": Extra("scheduling.k8s.io/v1", "priorityclasses", False, PriorityClassJson),
    "RuntimeClass": Extra("node.k8s.io/v1", "runtimeclasses", False, RuntimeClassJson),
    "LimitRange": Extra("v1", "limitranges", True, LimitRangeJson),
}


@lru_cache(maxsize=256)
def extra_name(api_version: str, kind: str) -> str | None:
    """Its name in EXTRAS, whatever its version."""
    group = group_of(api_version)
    names = (name for name in (f"{kind}.{group}", kind) if name in EXTRAS)
    return next((name for name in names if group_of(EXTRAS[name].api_version) == group), None)
