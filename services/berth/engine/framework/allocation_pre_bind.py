"""PreBind for berth's own plugins, which write their allocations to the cluster and wait for its controllers.

A plugin says what to write and what to wait for. The binder does the I/O, under its limits on requests.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import ClassVar, Protocol, TypeVar

from berth.engine.framework.plugin import Plugin
from berth.model.objects import Object
from berth.model.pod import Allocation
from berth.model.writes import AllocationWrite

K = TypeVar("K", bound=Object)


class AllocationFailed(Exception):
    """Says why the pod cannot be bound after all. It is planned again."""


class ClusterAccess(Protocol):
    def objects(self, kind: type[K]) -> Mapping[str, K]:
        """By key, as the watcher last saw them. Ask again after each await."""

    async def write(self, write: AllocationWrite) -> None:
        """Raises AllocationFailed, also if the write may yet land."""

    async def wait_until(self, condition: Callable[[], bool], seconds: float) -> bool:
        """Whether it came true in time. Raises AllocationFailed if the pod's assumption ends first.

        The condition is tested after each batch of changes, so it may never see a state that was brief.
        """


class AllocationPreBind(Plugin):
    watches: ClassVar[tuple[type[Object], ...]] = ()  # the kinds that it may ask `objects` for
    activity: ClassVar[str]  # begins the pod's message if the step fails, such as "binding volumes"

    @abstractmethod
    async def carry_out(self, node: str, allocations: tuple[Allocation, ...], cluster: ClusterAccess) -> None:
        """Runs before any PreBind plugin, for a pod that has allocations of this plugin. It may run twice."""
