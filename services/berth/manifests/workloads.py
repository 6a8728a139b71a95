"""Finds the workloads among what a Reader has collected, their pods, and what the change does to each."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from berth.controllers.adapters.description import with_replicas
from berth.controllers.admission import Admission
from berth.controllers.deployment import Deployment
from berth.controllers.workload import Bounds, Names, Timing, Workload
from berth.engine.state.indexes import SelectorIndex
from berth.manifests.extras import AUTOSCALERS, EXTRAS, Extra
from berth.manifests.hooks import is_hook, timing_of
from berth.manifests.reader import Found, Reader
from berth.manifests.versions import (
    after_applying,
    changes_a_template,
    earlier_version,
    has_manifest,
    replica_sets_amid_rollouts,
    restored_revision,
)
from berth.model.pod import Pod
from berth.model.selectors import PodSelector

_Key = tuple[str, str, str]  # a kind, a namespace and a name


class _Autoscaler(NamedTuple):
    bounds: Bounds
    found: Found


class WorkloadFinder:
    def __init__(self, reader: Reader, admission: Admission, pods: Sequence[Pod]) -> None:
        self._reader, self._admission, self._pods, self._names = reader, admission, pods, Names(pods)
        self._autoscalers = dict(self._find_autoscalers())
        self._replica_sets = replica_sets_amid_rollouts(reader)
        self.not_understood: list[str] = []
        self.workloads: dict[Workload, Found] = {}
        present = {_key_of(found) for _, found in self._candidates()}
        for extra, found in self._candidates():
            if _makes_its_own_pods(extra, found, present) and timing_of(found):
                with reader.locating(found):
                    self.workloads[self._build(extra, found)] = found
        self._give_out_pods()
        for workload, found in self.workloads.items():
            with reader.locating(found):
                self._compare(workload, found)
        for (kind, _, name), (bounds, found) in self._autoscalers.items():
            if found.in_change:
                self.not_understood.append(f"{bounds.autoscaler} scales {kind} {name}, of which berth has no template")

    def _candidates(self) -> Iterator[tuple[Extra, Found]]:
        for name, extra in EXTRAS.items():
            for found in self._reader.found.get(name, {}).values() if extra.workload else ():
                if has_manifest(found):
                    yield extra, found

    def _find_autoscalers(self) -> Iterator[tuple[_Key, _Autoscaler]]:
        """KEDA's own object comes last, so that it holds in place of the HorizontalPodAutoscaler that KEDA makes."""
        for kind in AUTOSCALERS:
            for key, found in self._reader.found.get(kind, {}).items():
                spec, namespace = found.written.spec, found.written.metadata.namespace
                if kind == "ScaledObject":
                    least, most = spec.min_replica_count, spec.max_replica_count
                else:
                    least, most = spec.min_replicas, spec.max_replicas or spec.min_replicas
                target = spec.scale_target_ref.kind, namespace, spec.scale_target_ref.name
                yield target, _Autoscaler(Bounds(f"{kind}/{key}", least, max(least, most), found.in_change), found)

    def _build(self, extra: Extra, found: Found) -> Workload:
        assert extra.workload
        written, earlier = after_applying(found, extra.schema), earlier_version(found)
        autoscaler = self._autoscalers.pop(_key_of(found), None) if extra.scalable else None
        # A cluster's own autoscaler has scaled the cluster's workload already.
        if autoscaler and not (found.existing and autoscaler.found.existing):
            written = _scaled(written, autoscaler.bounds)
            earlier = earlier or (found if autoscaler.found.in_change and not found.in_change else None)
        source = self._template_source(extra, written)
        earlier_source = earlier_version(source) if source and source.in_change else None
        if earlier_source and not found.in_change:
            earlier = earlier or found
        workload = extra.workload(_with_template(extra, written, source), self._admission, self._names)
        if workload.kind == "Job":
            workload.timing = timing_of(found) or workload.timing
        workload.bounds = autoscaler.bounds if autoscaler else None
        if earlier and _has_template(earlier):
            workload.before = extra.workload(
                _with_template(extra, earlier.written, earlier_source or source), self._admission, self._names
            )
            workload.rolls = earlier is not found and changes_a_template(found, earlier)
            replica_sets = self._replica_sets.get(f"{workload.namespace}/{workload.name}")
            if replica_sets and workload.rolls and isinstance(workload, Deployment):
                workload.restored_revision = restored_revision(found, earlier, replica_sets)
            if source and earlier_source:
                workload.rolls |= changes_a_template(source, earlier_source)
        return workload

    def _template_source(self, extra: Extra, written: Any) -> Found | None:
        """The Deployment or ReplicaSet that a Rollout's workloadRef names."""
        adapter = extra.adapter
        reference = adapter.describe(written).template_from if adapter and adapter.with_template else None
        if reference is None or reference.kind not in ("Deployment", "ReplicaSet"):
            return None
        source = self._reader.found.get(reference.kind, {}).get(f"{written.metadata.namespace}/{reference.name}")
        return source if source and has_manifest(source) else None

    def _give_out_pods(self) -> None:
        """By their owners where those tell, and else by their labels."""
        workloads = [workload for workload, found in self.workloads.items() if not is_hook(found)]
        by_name = {(workload.kind, workload.namespace, workload.name): workload for workload in workloads}
        by_labels: SelectorIndex[Workload] = SelectorIndex(lambda _: {})
        for workload in workloads:
            if workload.selector.requirements:
                by_labels.add(PodSelector(workload.selector, (workload.namespace,)), workload)
        for pod in self._pods if workloads else ():
            owner = by_name.get(_owner_of(pod))
            owner = owner or next((workload for workload in by_labels.matching(pod) if workload.may_own(pod)), None)
            if owner:
                owner.pods.append(pod)

    def _compare(self, workload: Workload, found: Found) -> None:
        before, earlier = workload.before, found.earlier or found
        if before:
            before.pods = workload.pods
            differs = workload.rolls or workload.settings != before.settings or bool(workload.refusal)
            workload.changed = differs or earlier.in_change  # a change that has it twice brings it all the same
            # A cluster's file may leave out the pods, which must then be made before they can be replaced.
            is_from_the_clusters_file = not (earlier.existing or earlier.in_change)
            is_changed_later = differs and (found.in_change or earlier is found)
            before.active = is_from_the_clusters_file and is_changed_later and before.wanted > len(before.live)
        elif not found.existing:
            workload.changed = found.in_change
            self._compare_with_its_pods(workload, found)
        lacks_pods = (
            not earlier.existing and workload.timing is Timing.WITH_THE_CHANGE and workload.wanted > len(workload.live)
        )
        workload.active = workload.changed or lacks_pods

    def _compare_with_its_pods(self, workload: Workload, found: Found) -> None:
        """The input has the pods of an earlier version, and not its template."""
        if not (live := workload.live):
            return
        from_cluster = self._reader.found["Pod"][live[0].key].existing
        if not (found.in_change or from_cluster):
            return
        # From a copy, since a workload's templates follow from whether it rolls.
        samples = [template.sample for template in copy.copy(workload).templates]
        running = {(pod.demand, pod.shape.images) for pod in live}
        workload.rolls = not any((sample.demand, sample.shape.images) in running for sample in samples)
        workload.changed = True
        if not workload.rolls:
            doubt = "the input has its pods but not its earlier version, so berth cannot tell whether it rolls out"
            (workload.not_understood if from_cluster else workload.warnings).append(doubt)


def _key_of(found: Found) -> _Key:
    return found.written.kind, found.written.metadata.namespace, found.written.metadata.name


def _owner_of(pod: Pod) -> _Key:
    """A ReplicaSet's name is its Deployment's and a hash."""
    if pod.owner is None:
        return "", "", ""
    if pod.owner.kind == "ReplicaSet" and (revision := pod.labels.get("pod-template-hash")):
        return "Deployment", pod.namespace, pod.owner.name.removesuffix(f"-{revision}")
    return pod.owner.kind, pod.namespace, pod.owner.name


def _with_template(extra: Extra, written: Any, source: Found | None) -> Any:
    if source and extra.adapter and extra.adapter.with_template:
        return extra.adapter.with_template(written, source.written.spec.template)
    return written


def _has_template(found: Found) -> bool:
    """A ReplicaSet or a StatefulSet may be there only for its selector."""
    return found.written.kind not in ("ReplicaSet", "StatefulSet") or found.written.spec.template is not None


def _makes_its_own_pods(extra: Extra, found: Found, present: set[_Key]) -> bool:
    """Not a ReplicaSet whose Deployment speaks for it, nor a JobSet's Job. A CronJob speaks only for runs to come."""
    metadata = found.written.metadata
    owner = metadata.controller
    is_part = owner and owner.kind != "CronJob" and (owner.kind, metadata.namespace, owner.name) in present
    # A RayService replaces its RayCluster, and so speaks for it. A RayJob does not.
    is_spoken_for = extra.api_version in ("apps/v1", "batch/v1") or (owner and owner.kind == "RayService")
    return _has_template(found) and not (is_part and is_spoken_for)


def _scaled(written: Any, bounds: Bounds) -> Any:
    replicas = 1 if written.spec.replicas is None else written.spec.replicas
    if bounds.leaves_alone(replicas):
        return written
    return with_replicas(written, min(max(replicas, bounds.least), bounds.most))
