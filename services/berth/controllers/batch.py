"""Jobs, CronJobs and ReplicaSets: what their descriptions leave out."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from msgspec.structs import replace

from berth.controllers.adapters.built_in import CRON_JOB, JOB, REPLICA_SET
from berth.controllers.adapters.description import Description
from berth.controllers.admission import Admission
from berth.controllers.described import DescribedWorkload
from berth.controllers.workload import Names, Timing, Workload, differ
from berth.model import workloads
from berth.model.pod import Pod
from berth.model.quantity import amounts
from berth.model.wire.pod_schema import PodTemplate
from berth.model.wire.selectors import selector


class Job(DescribedWorkload):
    def __init__(self, written: Any, admission: Admission, names: Names) -> None:
        super().__init__(JOB, written, admission, names)

    @cached_property
    def description(self) -> Description:
        """A file may have the pods that succeeded, and no status to count them."""
        status = self.written.status
        succeeded = max(status.succeeded, sum(pod.phase == "Succeeded" for pod in self.pods))
        return JOB.describe(replace(self.written, status=replace(status, succeeded=succeeded)))

    def may_own(self, pod: Pod) -> bool:
        return Workload.may_own(self, pod)

    def immutable_change(self) -> str:
        if self.before is None:
            return ""
        old, new = self.before.written.spec, self.written.spec
        # An Indexed Job may change its completions together with its parallelism.
        if old.completions is not None and new.completions not in (None, old.completions, new.parallelism):
            return "spec.completions"
        return "" if old.suspend and _is_only_steered(old.template, new.template) else super().immutable_change()


def _is_only_steered(old: PodTemplate, new: PodTemplate) -> bool:
    """A suspended Job may be told where to run, as a queue does."""
    directives = "node_selector", "affinity", "tolerations", "scheduling_gates"
    is_steered = any(differ(getattr(old.spec, name), getattr(new.spec, name)) for name in directives)
    return is_steered and _requests(old) == _requests(new)


def _requests(template: PodTemplate) -> list[dict[str, int]]:
    return [amounts(container.resources.requests) for container in template.spec.containers]


class CronJob(DescribedWorkload):
    timing = Timing.AFTER

    def __init__(self, written: Any, admission: Admission, names: Names) -> None:
        super().__init__(CRON_JOB, written, admission, names)


class ReplicaSet(DescribedWorkload):
    def __init__(self, written: Any, admission: Admission, names: Names) -> None:
        super().__init__(REPLICA_SET, written, admission, names)
        self.selector = selector(written.spec.selector)

    def may_own(self, pod: Pod) -> bool:
        return Workload.may_own(self, pod)

    def spread_by(self) -> workloads.ReplicaSet:
        return workloads.ReplicaSet(name=self.name, namespace=self.namespace, selector=self.selector)
