"""What all controllers share: they ask the API server for pods, and hear which of them are available."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from berth.controllers.template import Template
from berth.model.pod import Pod


class Api(Protocol):
    """What a controller may ask of the API server."""

    controllers: dict[str, Controller]  # by a pod's UID

    def is_available(self, pod: Pod) -> bool: ...
    def node_of(self, pod: Pod) -> str: ...
    def pods_on(self, node: str) -> list[Pod]: ...
    def suits(self, pod: Pod, node: str) -> bool: ...
    def suitable_nodes(self, pod: Pod) -> list[str]: ...
    def create(self, pod: Pod, template: Template | None) -> None: ...
    def create_again(self, pod: Pod) -> None: ...
    def complete(self, pod: Pod) -> None: ...
    def delete(self, pod: Pod) -> None: ...


class Progress(NamedTuple):
    new: int  # pods that are available
    old: int

    def __str__(self) -> str:
        return f"{self.new} new pods and {self.old} old ones"


class Controller:
    """By itself it only replaces the pods that it loses."""

    def __init__(self, api: Api, pods: Sequence[Pod]) -> None:
        self.api = api
        self.pods = {pod.uid: pod for pod in pods}  # those that the API server refuses for now are among them
        self.unavailable = {pod.uid: pod for pod in pods if not api.is_available(pod)}
        for pod in pods:
            api.controllers[pod.uid] = self

    def sync(self) -> None:
        """Make and delete what the strategy allows now. It is called again when one of the pods has changed."""

    def unmade(self) -> list[Pod]:
        """Those that wait for their turn."""
        return []

    def has_pods_to_delete(self) -> bool:
        """Whether old or surplus pods wait for their turn."""
        return False

    def progress(self) -> Progress | None:
        """How far an update has come, if it is not done."""
        return None

    def lost(self, pod: Pod) -> None:
        """It has been evicted or preempted, or its node has gone."""
        self.unavailable[pod.uid] = pod
        self.api.create_again(pod)

    def create(self, pod: Pod, template: Template | None) -> None:
        self.pods[pod.uid] = self.unavailable[pod.uid] = pod
        self.api.controllers[pod.uid] = self
        self.api.create(pod, template)

    def delete(self, pod: Pod) -> None:
        self._forget(pod)
        self.api.delete(pod)

    def complete(self, pod: Pod) -> None:
        self._forget(pod)
        self.api.complete(pod)

    def _forget(self, pod: Pod) -> None:
        del self.pods[pod.uid]
        self.unavailable.pop(pod.uid, None)
