"""Nodes and their taints."""

from __future__ import annotations

from typing import Literal

from berth.model.objects import Object, Value

Effect = Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]


class Taint(Value, frozen=True):
    key: str
    effect: Effect
    value: str = ""

    @property
    def is_hard(self) -> bool:
        """Whether it keeps off the pods that do not tolerate it."""
        return self.effect != "PreferNoSchedule"


CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


class Node(Object, frozen=True, kw_only=True):
    """It has no version and no heartbeat, so two reports of a node are equal unless something that matters changed."""

    labels: dict[str, str] = {}
    allocatable: dict[str, int] = {}  # CPU in millicores; all else in whole units
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    images: dict[str, int] = {}  # each name of each image, and its size in bytes
    annotations: dict[str, str] = {}  # only those that a scheduler, autoscaler or descheduler reads
    ready: bool = True
    terminating: bool = False
    created: float = 0.0
    declared_features: tuple[str, ...] = ()
    unknown_fields: tuple[str, ...] = ()  # as a pod's
    provider_id: str = ""
    capacity: dict[str, int] = {}  # of the resources of which only a part is allocatable

    def capacity_of(self, resource: str) -> int:
        """What the machine has. If only its allocatable CPU is known, that is rounded up to whole cores."""
        if resource in self.capacity:
            return self.capacity[resource]
        allocatable = self.allocatable.get(resource, 0)
        return -(-allocatable // 1000) * 1000 if resource == "cpu" else allocatable
