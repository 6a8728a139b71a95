"""All that the controllers need to know of the input, besides the engine's cluster."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property

from msgspec import Struct

from berth.controllers.limit_ranges import Limit, objections, with_defaults
from berth.controllers.provisioning import Provisioner
from berth.controllers.schema import QuotaJson
from berth.controllers.workload import Workload
from berth.model.pod import Pod
from berth.model.storage import VolumeClaim
from berth.model.wire.pod_schema import PodSpec


class Inventory(Struct, eq=False, dict=True):
    workloads: Sequence[Workload]
    pods: Sequence[Pod]  # those that are written out
    quotas: Sequence[QuotaJson]
    limits: Mapping[str, Sequence[Limit]]  # of the LimitRanges, by namespace
    provisioner: Provisioner
    new_pods: Collection[str]  # the UIDs of the pending pods that the change brings
    new_claims: Mapping[str, VolumeClaim]  # by key: the unbound claims that the change brings
    changed_nodes: Sequence[str]  # those that the change brings or alters
    is_ready: Callable[[Pod], bool]
    written_spec: Callable[[Pod], PodSpec | None]  # a snapshot has none

    @cached_property
    def _workloads(self) -> dict[str, Workload]:
        return {pod.uid: workload for workload in self.workloads for pod in workload.pods}

    def workload_of(self, pod: Pod) -> Workload | None:
        return self._workloads.get(pod.uid)

    def spec_of(self, pod: Pod) -> PodSpec | None:
        """Its own, or else that of the template that it was made from."""
        if spec := self.written_spec(pod):
            return spec
        workload = self.workload_of(pod)
        template = (workload.before or workload).template_of(pod) if workload else None
        return template.spec if template else None

    def objection_to(self, pod: Pod) -> str:
        """Why a LimitRange refuses a new pod like this one of the input, if it does."""
        limits = self.limits.get(pod.namespace, ())
        spec = self.spec_of(pod) if limits else None
        if spec is None:
            return ""
        return next(objections(with_defaults(spec, limits), dict(pod.demand.requests), limits), "")
