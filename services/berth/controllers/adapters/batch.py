"""What batch workloads have in common: who starts them, when they have ended, and whether they are gangs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from berth.controllers.adapters.description import PodSet
from berth.model.errors import BadInput
from berth.model.wire.base import Metadata, Wire
from berth.model.wire.pod import GANG_LABEL, VOLCANO_GANG

KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"
MOST_PODS = 150_000  # the largest cluster that Kubernetes supports

# An operator makes PodGroups only if it was started with a flag, which no manifest shows. These names are the sign.
GANG_SCHEDULERS = {"volcano", "scheduler-plugins-scheduler", "kai-scheduler", "koord-scheduler", "yunikorn"}


class StatusCondition(Wire):
    """Without the message, which can quote a pod's output."""

    type: str = ""
    status: str = ""


class Conditions(Wire):
    conditions: tuple[StatusCondition, ...] = ()

    def has(self, *types: str) -> bool:
        return any(condition.type in types and condition.status == "True" for condition in self.conditions)


def is_suspended(metadata: Metadata, suspend: bool) -> bool:
    """A new workload is submitted to Kueue suspended, but is meant to run."""
    return suspend and not (KUEUE_QUEUE in metadata.labels and not metadata.uid)


def other_controllers(metadata: Metadata, managed_by: str = "", own_controller: str = "") -> Iterator[str]:
    """Says who else decides whether and where the workload runs."""
    if queue := metadata.labels.get(KUEUE_QUEUE):
        yield f"Kueue decides when it starts, by the quota of queue {queue}, and may add node selectors to its pods"
    if managed_by and managed_by != own_controller:
        yield f"it is managed by {managed_by}, which may run it elsewhere"


def pod_count(pod_sets: Iterable[PodSet]) -> int:
    return sum(pod_set.count for pod_set in pod_sets)


def check_size(count: int, where: str) -> None:
    if count > MOST_PODS:
        raise BadInput(f"it asks for {count:,}, and no cluster holds more than {MOST_PODS:,} pods", where)


def wants_gang(pod_sets: Sequence[PodSet]) -> bool:
    """Whether the operator would put the pods in a gang. Templates that name a gang of their own keep that."""
    templates = [pod_set.template for pod_set in pod_sets]
    named_already = any(
        GANG_LABEL in template.metadata.labels
        or VOLCANO_GANG in (template.metadata.annotations or {})
        or template.spec.scheduling_group
        for template in templates
    )
    return not named_already and any(template.spec.scheduler_name in GANG_SCHEDULERS for template in templates)
