"""What an adapter says of a workload: which pods it wants, which of them go together, and how they are updated."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from berth.model.wire.pod_schema import PodTemplate


@dataclass(frozen=True)
class PodSet:
    """Pods from one template, named NAME-0, NAME-1 and so on."""

    name: str
    template: PodTemplate
    count: int
    labels: Mapping[str, str] = field(default_factory=dict)  # that the controller adds to the template's


@dataclass(frozen=True)
class Replica:
    """Pods that are made and replaced together. A job has one; a LeaderWorkerSet has one for each group."""

    name: str  # of its gang, so unique in the namespace
    pod_sets: Sequence[PodSet]
    min_members: int = 0  # so many are placed at once, or none; 0: no gang
    topology_key: str = ""  # a gang's members all go to one domain of this key


class RollingUpdate(NamedTuple):
    """In replicas. Blue-green is a surge of all of them."""

    max_surge: int
    max_unavailable: int


class Update(Enum):
    RECREATE = auto()  # all old pods go, and then the new ones are made
    ON_DELETE = auto()  # old pods stay; only those that are missing are made from the new template
    IMMUTABLE = auto()  # the API server refuses a changed template


@dataclass(frozen=True)
class Description:
    """A suspended or finished workload has no replicas."""

    replicas: Sequence[Replica]
    selector: Mapping[str, str]  # labels that all its pods have, and no others in the namespace
    update: RollingUpdate | Update  # what a changed template does
    not_understood: Sequence[str] = ()  # what could change an answer and is not modelled


class Adapter(NamedTuple):
    api_version: str  # any version of the group is read with the same schema
    kind: str
    plural: str
    schema: type  # a Resource with only the fields that are read
    describe: Callable[[Any], Description]  # raises BadInput
