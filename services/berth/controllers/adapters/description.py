"""What an adapter says of a workload: which pods it wants, which of them go together, and how they are updated."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from berth.model.counts import count_of
from berth.model.wire.pod_schema import PodTemplate
from berth.model.wire.volumes import ClaimJson


class PodSet(Struct, frozen=True):
    """Pods from one template, named NAME-0, NAME-1 and so on."""

    name: str
    template: PodTemplate
    count: int
    # The controller adds these to the template's, and they tell the set's pods from the workload's others.
    labels: Mapping[str, str] = {}
    first_index: int = 0
    index_label: str = ""  # a label whose value is the number in the pod's name
    fixed_names: bool = False  # a pod's successor has its name, as in a StatefulSet

    def pod_names(self) -> list[str]:
        return [f"{self.name}-{index}" for index in range(self.first_index, self.first_index + self.count)]

    def own_labels(self, pod_name: str) -> dict[str, str]:
        """Those that one pod has beyond the set's."""
        return {self.index_label: pod_name.rpartition("-")[2]} if self.index_label else {}


class Replica(Struct, frozen=True):
    """Pods that are made and replaced together. A job has one; a LeaderWorkerSet has one for each group."""

    name: str  # of its gang, so unique in the namespace
    pod_sets: Sequence[PodSet]
    min_members: int = 0  # so many are placed at once, or none; 0: no gang
    topology_key: str = ""  # a gang's members all go to one domain of this key
    after: Sequence[str] = ()  # earlier replicas that must have completed, and so freed their nodes, before it is made
    min_per_task: Mapping[str, int] = {}  # of `min_members`, by Volcano's task


class RollingUpdate(NamedTuple):
    """In replicas. An old one goes as soon as enough are available without it."""

    max_surge: int
    max_unavailable: int
    partition: int = 0  # so many of the first replicas keep the old template

    @classmethod
    def as_a_deployment(cls, max_surge: int | str, max_unavailable: int | str, replicas: int) -> RollingUpdate:
        """If both come to 0, one replica may be unavailable, or the update could never begin."""
        surge = count_of(max_surge, replicas, round_up=True)
        unavailable = count_of(max_unavailable, replicas, round_up=False)
        return cls(surge, unavailable if surge else max(1, unavailable))


class Stage(NamedTuple):
    new: int  # so many new replicas must all run,
    old: int  # and only then are the old ones cut down to so many


class StagedUpdate(NamedTuple):
    """Blue-green has one stage. A canary that shifts traffic has one for each step."""

    stages: Sequence[Stage]


class Update(Enum):
    RECREATE = auto()  # all old pods go, and then the new ones are made
    ON_DELETE = auto()  # old pods stay; only those that are missing are made from the new template
    IMMUTABLE = auto()  # the API server refuses a changed template


class Reference(NamedTuple):
    """Another object in the namespace."""

    kind: str
    name: str


class Description(Struct, frozen=True):
    """A suspended or finished workload has no replicas."""

    replicas: Sequence[Replica]
    selector: Mapping[str, str]  # labels that all its pods have, and no others in the namespace
    update: RollingUpdate | StagedUpdate | Update  # what a changed template does
    not_understood: Sequence[str] = ()  # what could change a verdict and is not modelled
    warnings: Sequence[str] = ()  # what the reader should know, but leaves the verdict as it is
    claims: Sequence[ClaimJson] = ()  # that the controller makes for its pods, unless they exist
    revision_label: str = ""  # a label whose value is a hash of the pod's template
    avoids_old_pods: bool = False  # in an update, no new pod may share a node with an old one
    # What a rolling update starts beside the replicas, which it then replaces in place. If none, new ones surge.
    surge_replicas: Sequence[Replica] = ()
    template_from: Reference | None = None  # then there are no replicas, until `Adapter.with_template` supplies it


def with_replicas(written: Any, replicas: int) -> Any:
    return replace(written, spec=replace(written.spec, replicas=replicas))


class Adapter(NamedTuple):
    api_version: str  # any version of the group is read with the same schema
    kind: str
    plural: str
    schema: type  # a Resource with only the fields that are read
    describe: Callable[[Any], Description]  # raises BadInput
    scalable: bool = False  # an autoscaler may set its `spec.replicas`, which is None where a manifest omits it
    with_template: Callable[[Any, PodTemplate], Any] | None = None
    resized: Callable[[Any, int], Any] = with_replicas  # only to see which pods it would have at another size
