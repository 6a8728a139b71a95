"""Turns what a Reader has collected into the model, with the pods that workloads stand for."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain

from msgspec.structs import replace

from berth.controllers.admission import Admission
from berth.controllers.inventory import Inventory
from berth.controllers.provisioning import Provisioner
from berth.controllers.schema import QuotaJson
from berth.controllers.template import new_claim
from berth.controllers.workload import Timing, Workload, required_template
from berth.engine.state.indexes import SelectorIndex
from berth.manifests.budgets import completed, needs_completing
from berth.manifests.extras import ADMISSION_RULES
from berth.manifests.hooks import timing_of
from berth.manifests.pod_groups import priority_warnings, topology_warnings
from berth.manifests.pods import PodBuilder
from berth.manifests.reader import Found, Reader
from berth.manifests.readiness import Readiness
from berth.manifests.unknown_fields import UnknownFieldUse, unknown_field_uses
from berth.manifests.versions import after_applying, applied_to
from berth.manifests.workloads import WorkloadFinder
from berth.model.errors import BadInput
from berth.model.kinds import source_for
from berth.model.limits import MAX_MADE_PODS
from berth.model.objects import Object
from berth.model.pod import Pod
from berth.model.selectors import PodSelector
from berth.model.storage import VolumeClaim
from berth.model.wire.pod import parse_pod_in_part
from berth.model.wire.pod_schema import PodSpec
from berth.model.workloads import DisruptionBudget


@dataclass
class Input:
    objects: list[Object] = field(default_factory=list)  # all but pods
    pods: list[Pod] = field(default_factory=list)  # those that are written out
    made: list[Pod] = field(default_factory=list)  # those that workloads lack
    rolled_out: list[Pod] = field(default_factory=list)  # those that are to replace a workload's present pods
    unknown_fields: list[UnknownFieldUse] = field(default_factory=list)  # each is among the warnings too
    warnings: list[str] = field(default_factory=list)
    not_understood: list[str] = field(default_factory=list)  # those of the warnings that leave a verdict open
    inventory: Inventory = field(init=False, compare=False)

    @cached_property
    def samples(self) -> dict[str, Pod]:
        """A pod of each workload, by "kind/namespace/name"."""
        return _samples(self.inventory.workloads)


def assemble(reader: Reader) -> Input:
    return _Assembly(reader).result


def sample_key(workload: Workload) -> str:
    return f"{workload.kind.lower()}/{workload.namespace}/{workload.name}"


def _samples(workloads: Iterable[Workload]) -> dict[str, Pod]:
    samples = {}
    for workload in workloads:
        with contextlib.suppress(BadInput):  # an odd one of a live cluster
            if workload.kind != "DaemonSet" and workload.templates:
                samples[sample_key(workload)] = workload.templates[-1].sample
    return samples


def _is_at_rest(workload: Workload) -> bool:
    """Its pods speak for it, so its template need not be read."""
    return bool(workload.pods) and not workload.active


class _Assembly:
    def __init__(self, reader: Reader) -> None:
        self._reader, self._found = reader, reader.found
        self.result = result = Input(warnings=reader.warnings, not_understood=reader.not_understood)
        rules = (found.written for kind in ADMISSION_RULES for found in self._of(kind).values())
        self._admission = Admission(rules, result.warnings)
        self._add_pods(PodBuilder(reader.decode_pod, self._admission))
        for kind, of_kind in self._found.items():
            for found in of_kind.values() if kind != "Pod" else ():
                self._add_object(found)
        self._add_workloads()
        self._complete_budgets()
        templates = _samples(workload for workload in result.inventory.workloads if not _is_at_rest(workload))
        result.unknown_fields = unknown_field_uses(chain(result.pods, result.made), result.objects, templates)
        result.warnings += [use.warning for use in result.unknown_fields]
        result.warnings += priority_warnings(result.objects, chain(result.pods, result.made))
        result.warnings += topology_warnings(chain(result.pods, result.made))

    def _of(self, kind: str) -> dict[str, Found]:
        return self._found.get(kind, {})

    def _add_pods(self, builder: PodBuilder) -> None:
        for key, found in self._of("Pod").items():
            if found.in_change and not timing_of(found):
                continue
            try:
                self.result.pods.append(builder.build(key, found))
            except BadInput as error:
                if not found.existing:
                    raise error.within(found.origin, f"Pod {key}") from None
                if pod := parse_pod_in_part(found.raw):
                    self.result.pods.append(pod)
                else:
                    self.result.warnings.append(f"left out Pod {key}: {error}")

    def _add_object(self, found: Found) -> None:
        if isinstance(found.written, Object):
            self.result.objects.append(found.written)
            return
        try:
            obj = self._built(found)
            if obj and found.in_change and found.earlier and (earlier := self._built(found.earlier)):
                obj = applied_to(earlier, obj)
        except BadInput as error:
            self._reader.report(error, found)
        else:
            self.result.objects += [obj] if obj else []

    def _built(self, found: Found) -> Object | None:
        """None for a kind that the model lacks."""
        written = found.written
        if isinstance(written, Object):
            return written
        if not (source := source_for(written.api_version, written.kind)):
            return None
        if written.kind == "DaemonSet":
            template = required_template(written.spec.template)
            template = replace(template, spec=self._admission.admit(template.spec, written.metadata.namespace))
            written = replace(written, spec=replace(written.spec, template=template))
        return source.parse.build(written)

    def _add_workloads(self) -> None:
        result, found_pods = self.result, self._of("Pod")
        finder = WorkloadFinder(self._reader, self._admission, result.pods)
        result.inventory = Inventory(
            workloads=list(finder.workloads),
            pods=result.pods,
            quotas=[after_applying(found, QuotaJson) for found in self._of("ResourceQuota").values()],
            limits=self._admission.limits,
            provisioner=Provisioner(result.objects, result.warnings),
            new_pods=self._new_pods(),
            new_claims=self._new_claims(),
            changed_nodes=[name for name, found in self._of("Node").items() if found.in_change],
            is_ready=Readiness(result.pods, found_pods),
            written_spec=partial(_written_spec, self._reader, self._admission, self._of("Pod")),
        )
        result.warnings += finder.not_understood
        result.not_understood += finder.not_understood
        wanted = 0
        for workload, found in finder.workloads.items():
            with self._reader.locating(found):
                wanted += sum(version.wanted for version in (workload, workload.before) if version and version.active)
                if wanted > MAX_MADE_PODS:
                    raise BadInput(f"the workloads stand for more than {MAX_MADE_PODS:,} pods", "spec.replicas")
                self._add_workload(workload, found)

    def _new_pods(self) -> set[str]:
        found = self._of("Pod")
        pods = self.result.pods if self._reader.changed_objects else ()
        return {pod.uid for pod in pods if pod.pending and found[pod.key].in_change}

    def _new_claims(self) -> dict[str, VolumeClaim]:
        new = {key: found.written for key, found in self._of("VolumeClaim").items() if _is_new(found)}
        return {key: new_claim(claim.metadata.name, claim.metadata.namespace, claim.spec) for key, claim in new.items()}

    def _add_workload(self, workload: Workload, found: Found) -> None:
        result = self.result
        for template in () if _is_at_rest(workload) else workload.templates:
            _ = template.sample  # so that a fault in it is named with its file
        if workload.kind == "CronJob" and not (workload.active or found.existing or found.in_change):
            result.warnings.append("the pods of CronJobs that have not started are not counted")
        if not workload.active:
            return
        doubts = [f"{workload.id}: {doubt}" for doubt in workload.doubts]
        result.not_understood += doubts if workload.changed else []
        result.warnings += [f"{workload.id}: {note}" for note in (*workload.not_understood, *workload.notes)]
        result.objects += filter(None, [workload.spread_by()])
        if workload.timing is Timing.WITH_THE_CHANGE:
            self._add_its_pods(workload)

    def _add_its_pods(self, workload: Workload) -> None:
        """For the questions that look at pods one by one. A rehearsal makes them anew, each in its turn."""
        result, provisioner, live = self.result, self.result.inventory.provisioner, workload.live
        new = workload.new_pods(live)
        for pod, template in new:
            for claim in template.claims_of(pod):
                if claim.key not in provisioner.claims:
                    result.objects += provisioner.provide(claim, workload.name)
        pods = [pod for pod, _ in new]
        if len(live) + len(pods) > workload.wanted:
            result.rolled_out += pods
        elif pods and all(pod.node_name for pod in pods):
            result.pods += pods
            workload.pods += pods
        else:
            result.made += pods

    def _complete_budgets(self) -> None:
        objects, found = self.result.objects, self._of(DisruptionBudget.__name__)
        index: SelectorIndex[int] = SelectorIndex(lambda _: {})
        from_files: dict[int, tuple[DisruptionBudget, list[Pod]]] = {}  # by place among the objects
        for place, budget in enumerate(objects):
            if isinstance(budget, DisruptionBudget) and needs_completing(found[budget.key]):
                index.add(PodSelector(budget.selector, (budget.namespace,)), place)
                from_files[place] = budget, []
        pods = self.result.pods if from_files else []
        if all(found[budget.key].written.status.disruptions_allowed is not None for budget, _ in from_files.values()):
            pods = [pod for pod in pods if pod.phase == "Pending"]  # only those bear on a budget that has a status
        for pod in pods:
            for place in index.matching(pod) if not pod.finished else ():
                from_files[place][1].append(pod)
        for place, (budget, covered) in from_files.items():
            objects[place] = completed(budget, found[budget.key].written, covered, self._of("Pod"))


def _is_new(found: Found) -> bool:
    """One with a UID is from a cluster's dump."""
    return found.in_change and not (found.existing or found.earlier or found.written.metadata.uid)


def _written_spec(reader: Reader, admission: Admission, pods: dict[str, Found], pod: Pod) -> PodSpec | None:
    """Not a method: the result keeps it, and that cycle would keep all that a service was sent until it collects."""
    found = pods.get(pod.key)
    if found is None or not len(found.raw) or isinstance(found.written, Pod):
        return None
    try:
        return admission.admit((found.written or reader.decode_pod(found)).spec, pod.namespace)
    except BadInput:  # a live pod that was read only in part
        return None
