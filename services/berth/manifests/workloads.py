"""The pods that a Deployment, ReplicaSet, StatefulSet or Job stands for."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from berth.manifests.admission import Admission
from berth.manifests.workload_schema import WorkloadJson
from berth.model.errors import BadInput
from berth.model.pod import Claim, Owner, Pod
from berth.model.selectors import PodSelector, Selector
from berth.model.wire.pod import build_pod
from berth.model.wire.pod_schema import PodJson
from berth.model.wire.selectors import selector
from berth.model.wire.workloads import count_of, namespace_of
from berth.model.workloads import Controller, ReplicaSet, StatefulSet

_HASH = "pod-template-hash"


@dataclass
class Rollout:
    name: str
    old: list[Pod]
    new: list[Pod]
    surge: int
    unavailable: int


class Workload:
    def __init__(self, written: WorkloadJson, admission: Admission) -> None:
        self.written, self._admission = written, admission
        self.kind, self.name, self.namespace = written.kind, written.metadata.name, namespace_of(written)
        self.pods: list[Pod] = []  # its own among the input's
        if (template := written.spec.template) is None:
            raise BadInput("a template is required", "spec")
        self._labels = template.metadata.labels
        if self.kind == "Job":
            self._selector = Selector.of({"job-name": self.name})
            self._labels = self._labels | {"job-name": self.name, "batch.kubernetes.io/job-name": self.name}
        else:
            self._selector = selector(written.spec.selector)
            if not self._selector.matches(self._labels):
                raise BadInput("it does not match the template's labels", "spec.selector")
        self._template = template

    @property
    def selects(self) -> PodSelector:
        return PodSelector(self._selector, (self.namespace,))

    def may_own(self, pod: Pod) -> bool:
        if pod.owner is None:
            return True
        return (
            pod.owner.kind == "ReplicaSet"
            if self.kind == "Deployment"
            else (pod.owner.kind, pod.owner.name) == (self.kind, self.name)
        )

    def sample(self, like: Pod | None = None) -> Pod:
        """A pod from the template. If it is to be `like` one that runs, it gets that one's revision and controller."""
        labels, owner = self._labels, Owner(self.kind, self.name, self.written.metadata.uid)
        if self.kind == "Deployment" and like and like.owner and _HASH in like.labels:
            labels, owner = labels | {_HASH: like.labels[_HASH]}, like.owner
        elif self.kind == "Deployment":
            revision = hashlib.blake2b(msgspec.json.encode(self._template), digest_size=5).hexdigest()
            labels, owner = labels | {_HASH: revision}, Owner("ReplicaSet", f"{self.name}-{revision}")
        metadata = replace(self._template.metadata, name=self.name, namespace=self.namespace, labels=labels, uid="")
        try:
            spec = self._admission.admit(self._template.spec, self.namespace)
            return replace(build_pod(PodJson(metadata, spec=spec)), owner=owner)
        except BadInput as error:
            raise error.within("spec.template") from None

    def controller(self, sample: Pod) -> Controller | None:
        """The object by whose selector its pods are spread by default."""
        if self.kind == "Job" or sample.owner is None:
            return None
        revision = Selector.of({_HASH: sample.labels[_HASH]} if self.kind == "Deployment" else {})
        kind = StatefulSet if self.kind == "StatefulSet" else ReplicaSet
        return kind(name=sample.owner.name, namespace=self.namespace, selector=self._selector & revision)

    @property
    def live(self) -> list[Pod]:
        return [pod for pod in self.pods if not (pod.finished or pod.terminating)]

    @property
    def wanted(self) -> int:
        spec, status = self.written.spec, self.written.status
        if self.kind != "Job":
            return spec.replicas
        if spec.suspend or any(
            condition.type in ("Complete", "Failed") and condition.status == "True" for condition in status.conditions
        ):
            return 0
        done = max(status.succeeded, sum(pod.phase == "Succeeded" for pod in self.pods))
        if spec.completions is None:
            return 0 if done else spec.parallelism
        return max(0, min(spec.parallelism, spec.completions - done))

    def make(self, sample: Pod, count: int, taken: set[str]) -> Iterator[Pod]:
        """Pods NAME-0, NAME-1, ..., but for the keys that are taken."""
        spec = self.written.spec
        numbered = ((number, f"{self.name}-{number}") for number in itertools.count(spec.ordinals.start))
        free = (candidate for candidate in numbered if f"{self.namespace}/{candidate[1]}" not in taken)
        for number, name in itertools.islice(free, count):
            pod = renamed(sample, name)
            if self.kind == "StatefulSet":
                own = {"statefulset.kubernetes.io/pod-name": name, "apps.kubernetes.io/pod-index": str(number)}
                claims = (Claim(f"{template.metadata.name}-{name}") for template in spec.volume_claim_templates)
                pod = replace(pod, labels=pod.labels | own, claims=(*pod.claims, *claims))
            taken.add(pod.key)
            yield pod

    def rollout(self, new: list[Pod]) -> Rollout:
        spec, old = self.written.spec, [pod for pod in self.live if pod.node_name]
        if self.kind == "Deployment" and spec.strategy.type != "Recreate":
            steps = spec.strategy.rolling_update
            surge = count_of(steps.max_surge, len(new), round_up=True)
            unavailable = count_of(
                "25%" if steps.max_unavailable is None else steps.max_unavailable, len(new), round_up=False
            )
        elif self.kind == "StatefulSet":
            surge, unavailable = (
                0,
                count_of(spec.update_strategy.rolling_update.max_unavailable or 1, len(new), round_up=True),
            )
        else:
            surge, unavailable = 0, len(new)
        return Rollout(f"{self.kind} {self.namespace}/{self.name}", old, new, surge, unavailable or int(not surge))


def renamed(sample: Pod, name: str) -> Pod:
    """A new pod like the sample. The claim of an ephemeral volume is named after its pod."""
    claims = tuple(
        Claim(name + claim.name.removeprefix(sample.name), True) if claim.ephemeral else claim
        for claim in sample.claims
    )
    return replace(sample, name=name, uid=f"{sample.namespace}/{name} (new)", claims=claims)
