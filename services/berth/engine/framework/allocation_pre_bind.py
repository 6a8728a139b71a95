"""PreBind for berth's own plugins, which write their allocations to the cluster and wait for its controllers.

A plugin says what to write and what to wait for. The binder does the I/O, under its limits on requests.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import ClassVar, Protocol, TypeVar

from berth.engine.framework.plugin import Plugin
from berth.model.objects import Object
from berth.model.pod import Allocation, Pod
from berth.model.writes import AllocationWrite

K = TypeVar("K", bound=Object)


class AllocationFailed(Exception):
    """Says why the pod cannot be bound after all. It is planned again."""


class Conflict(AllocationFailed):
    """The object is no longer as the watcher last saw it. A step may wait for the change, and go on from there."""


class ClusterAccess(Protocol):
    """Whatever reads or waits raises AllocationFailed once the pod's assumption has ended."""

    @property
    def pod(self) -> Pod:
        """As the watcher last saw it."""

    def objects(self, kind: type[K]) -> Mapping[str, K]:
        """By key, as the watcher last saw them. Ask again after each await."""

    async def write(self, write: AllocationWrite) -> None:
        """Raises AllocationFailed, also if the write may yet land."""

    async def wait_until(self, condition: Callable[[], bool], seconds: float, about: Collection[str] = ()) -> bool:
        """Whether it came true in time.

        The condition is tested after each batch of changes, so it may never see a state that was brief. With `about`,
        only batches count that change the pod, or an object with one of these keys.
        """

    def tell(self, reason: str, note: str) -> None:
        """Give the pod an event."""


class AllocationPreBind(Plugin):
    watches: ClassVar[tuple[type[Object], ...]] = ()  # the kinds that it may ask `objects` for
    activity: ClassVar[str]  # begins the pod's message if the step fails, such as "binding volumes"

    def has_leftovers(self, pod: Pod) -> bool:
        """Whether an earlier try has written something that the step must undo, even if there are no allocations."""
        return False

    @abstractmethod
    async def carry_out(self, node: str, allocations: tuple[Allocation, ...], cluster: ClusterAccess) -> None:
        """Runs before any PreBind plugin, for a pod that has allocations of this plugin. It may run twice."""
