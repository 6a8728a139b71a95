"""Turns what a Reader has collected into the model, with the pods that workloads stand for."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from msgspec.structs import replace

from berth.engine.state.indexes import SelectorIndex
from berth.manifests.admission import Admission
from berth.manifests.budgets import completed, needs_completing
from berth.manifests.claims import MadeClaims
from berth.manifests.pod_groups import priority_warnings
from berth.manifests.pods import PodBuilder
from berth.manifests.reader import EXTRAS, Found, Reader
from berth.manifests.unknown_fields import UnknownFieldUse, unknown_field_uses
from berth.manifests.workload_schema import WorkloadJson
from berth.manifests.workloads import Rollout, Workload
from berth.model.errors import BadInput
from berth.model.kinds import source_for
from berth.model.limits import MAX_MADE_PODS
from berth.model.objects import Object
from berth.model.pod import Pod
from berth.model.selectors import PodSelector
from berth.model.wire.base import decode_loosely, kept_annotations
from berth.model.wire.decoding import from_document
from berth.model.wire.pod import parse_pod_in_part
from berth.model.workloads import DisruptionBudget, ReplicaSet, StatefulSet


@dataclass
class Input:
    objects: list[Object] = field(default_factory=list)  # all but pods
    pods: list[Pod] = field(default_factory=list)  # those that are written out
    made: list[Pod] = field(default_factory=list)  # those that workloads stand for
    rollouts: list[Rollout] = field(default_factory=list)
    samples: dict[str, Pod] = field(default_factory=dict)  # a pod of each workload, by "kind/namespace/name"
    with_own_claims: set[str] = field(default_factory=set)  # those samples whose replicas each get volumes
    unknown_fields: list[UnknownFieldUse] = field(default_factory=list)  # each is among the warnings too
    warnings: list[str] = field(default_factory=list)


def assemble(reader: Reader) -> Input:
    return _Assembly(reader).result


@contextmanager
def _located(found: Found, key: str) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise error.within(found.origin, f"{found.written.kind} {key}") from None


class _Assembly:
    def __init__(self, reader: Reader) -> None:
        self._found = reader.found
        self.result = result = Input(warnings=reader.warnings)
        self._admission = Admission(
            (found.written for kind in EXTRAS for found in self._of(kind).values()), result.warnings
        )
        self._add_pods(PodBuilder(reader.decode_pod, self._admission))
        for kind, of_kind in self._found.items():
            for key, found in of_kind.items() if kind != "Pod" else ():
                self._add_object(key, found)
        self._add_workloads()
        self._complete_budgets()
        result.unknown_fields = unknown_field_uses(chain(result.pods, result.made, result.objects), result.samples)
        result.warnings += [use.warning for use in result.unknown_fields]
        result.warnings += priority_warnings(result.objects, chain(result.pods, result.made))

    def _of(self, kind: str) -> dict[str, Found]:
        return self._found.get(kind, {})

    def _refuse(self, error: BadInput, key: str, found: Found) -> None:
        kind = found.written.kind if found.written else "Pod"
        if not found.existing:
            raise error.within(found.origin, f"{kind} {key}") from None
        self.result.warnings.append(f"left out {kind} {key}: {error}")

    def _add_pods(self, builder: PodBuilder) -> None:
        for key, found in self._of("Pod").items():
            try:
                self.result.pods.append(builder.build(key, found))
            except BadInput as error:
                if found.existing and (pod := parse_pod_in_part(found.raw)):
                    self.result.pods.append(pod)
                else:
                    self._refuse(error, key, found)

    def _add_object(self, key: str, found: Found) -> None:
        written = found.written
        try:
            if isinstance(written, Object):
                self.result.objects.append(written)
            elif source := source_for(written.api_version, written.kind):
                if written.kind == "DaemonSet":
                    template = written.spec.template
                    template.spec = self._admission.admit(template.spec, written.metadata.namespace or "default")
                self.result.objects.append(source.parse.build(written))
        except BadInput as error:
            self._refuse(error, key, found)

    def _add_workloads(self) -> None:
        workloads: list[tuple[Workload, Found]] = []
        for kind in ("Deployment", ReplicaSet.__name__, StatefulSet.__name__, "Job"):
            for key, found in self._of(kind).items():
                if isinstance(found.written, WorkloadJson) and self._stands_alone(found):
                    with _located(found, key):
                        workloads.append((Workload(found.written, self._admission), found))
        if not workloads:
            return
        index: SelectorIndex[Workload] = SelectorIndex(lambda _: {})
        jobs = {(workload.namespace, workload.name): workload for workload, _ in workloads if workload.kind == "Job"}
        for workload, _ in workloads:
            if workload.kind != "Job":
                index.add(workload.selects, workload)
        for pod in self.result.pods:
            job = pod.owner.name if pod.owner and pod.owner.kind == "Job" else pod.labels.get("job-name", "")
            for workload in [jobs[pod.namespace, job]] if (pod.namespace, job) in jobs else index.matching(pod):
                if workload.may_own(pod):
                    workload.pods.append(pod)
        taken = {pod.key for pod in self.result.pods}
        for workload, found in workloads:
            with _located(found, f"{workload.namespace}/{workload.name}"):
                self._expand(workload, found, taken)

    def _stands_alone(self, found: Found) -> bool:
        """Not a ReplicaSet whose Deployment speaks for it, nor one that is only there for its selector."""
        metadata = found.written.metadata
        owner, namespace = metadata.controller, metadata.namespace or "default"
        if owner and owner.kind == "Deployment" and f"{namespace}/{owner.name}" in self._of("Deployment"):
            return False
        return found.written.spec.template is not None or found.written.kind in ("Deployment", "Job")

    def _expand(self, workload: Workload, found: Found, taken: set[str]) -> None:
        result, live = self.result, workload.live
        rolls = self._is_rollout(workload, found)
        sample = workload.sample(None if rolls or not live else live[-1])
        key = f"{workload.kind.lower()}/{workload.namespace}/{workload.name}"
        result.samples[key] = sample
        if workload.written.spec.volume_claim_templates:
            result.with_own_claims.add(key)
        if found.existing:
            return  # its controller has made what it can
        if len(result.made) + workload.wanted > MAX_MADE_PODS:
            raise BadInput(f"the workloads stand for more than {MAX_MADE_PODS:,} pods", "spec.replicas")
        if controller := workload.controller(sample):
            result.objects.append(controller)
        if rolls and workload.kind == "StatefulSet":
            taken -= {pod.key for pod in live}
        made = workload.make(sample, workload.wanted if rolls else max(0, workload.wanted - len(live)), taken)
        pods = list(map(MadeClaims(workload, self._found, result.objects, result.warnings).give, made))
        if rolls:
            result.rollouts.append(workload.rollout(pods))
            superseded = {pod.uid for pod in live if pod.pending}
            result.pods = [pod for pod in result.pods if pod.uid not in superseded] if superseded else result.pods
        elif sample.node_name:
            result.pods += pods
        else:
            result.made += pods

    def _is_rollout(self, workload: Workload, found: Found) -> bool:
        earlier, live = found.earlier, workload.live
        if found.existing or not live:
            return False
        if earlier is None or not isinstance(earlier.written, WorkloadJson) or not earlier.written.spec.template:
            # A running berth keeps no templates, so its pods must tell.
            new = workload.sample()
            from_berth = all(
                type(self._of("Pod")[pod.key].written) is Pod for pod in live if pod.key in self._of("Pod")
            )
            return from_berth and not any(
                (pod.demand, pod.shape.images) == (new.demand, new.shape.images) for pod in live
            )
        if not (earlier.existing or earlier.written.metadata.uid):
            return bool(_template(earlier) != _template(found))
        # The API server has filled in defaults, so only what berth reads can be compared.
        before, after = (
            replace(version.sample(), labels={}, owner=None)
            for version in (Workload(earlier.written, self._admission), workload)
        )
        return before != after

    def _complete_budgets(self) -> None:
        objects, found = self.result.objects, self._of(DisruptionBudget.__name__)
        index: SelectorIndex[int] = SelectorIndex(lambda _: {})
        from_files: dict[int, tuple[DisruptionBudget, list[Pod]]] = {}  # by place among the objects
        for place, budget in enumerate(objects):
            if isinstance(budget, DisruptionBudget) and needs_completing(found[budget.key]):
                index.add(PodSelector(budget.selector, (budget.namespace,)), place)
                from_files[place] = budget, []
        for pod in self.result.pods if from_files else ():
            for place in index.matching(pod) if not pod.finished else ():
                from_files[place][1].append(pod)
        for place, (budget, pods) in from_files.items():
            objects[place] = completed(budget, found[budget.key].written, pods, self._of("Pod"))


def _template(found: Found) -> Any:
    return decode_loosely(found.raw)["spec"]["template"]


def extras_to_save(reader: Reader) -> list[Any]:
    """What a snapshot needs beside the model, decoded again so that only the fields that berth reads remain."""
    saved = []
    for kind, extra in EXTRAS.items():
        for found in reader.found.get(kind, {}).values() if extra.plural else ():
            clean: Any = from_document(decode_loosely(found.raw), extra.schema)
            clean.api_version, clean.kind = extra.api_version, kind
            template = clean.spec.template if isinstance(clean, WorkloadJson) else None
            for metadata in (clean.metadata, *([template.metadata] if template else [])):
                metadata.annotations = kept_annotations(metadata.annotations) or None
            saved.append(clean)
    return saved
