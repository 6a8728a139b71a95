"""What berth does to a cluster. One adapter speaks to Kubernetes, and the other to the standalone registry."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, Protocol, runtime_checkable

from berth.cluster.replies import Reply
from berth.model.gang_mark import GangMark
from berth.model.pod import Pod
from berth.model.storage import Volume, VolumeClaim
from berth.model.writes import AllocationWrite, ClaimWrite, GiveVolume


class ObservedPod(NamedTuple):
    """A pod as the cluster has it at this moment."""

    version: str = ""
    node: str = ""
    gone: bool = False
    terminating: bool = False
    needs_digest: int = 0


class PodEvent(NamedTuple):
    pod: Pod
    reason: str
    action: str
    note: str
    warning: bool = False


class ClusterPort(Protocol):
    binds_at_once: int

    async def bind(self, pod: Pod, node: str, version: str, summary: str, allocations: str = "") -> Reply:
        """It lands only if the pod still has this UID and version. `allocations` is their record, if there is one."""

    async def record_allocations(self, pod: Pod, version: str, allocations: str) -> tuple[Reply, str]:
        """Annotate the pod, if it still has this version. Returns its version after that: the same, if it had them."""

    async def look(self, pod: Pod) -> ObservedPod | None:
        """None if there was no answer."""

    async def fence(self, pod: Pod) -> ObservedPod | None:
        """Write to the pod, so that no bind made with an earlier version can land."""

    async def report(self, pod: Pod, reason: str, message: str, nominated: str) -> Reply:
        """Set the PodScheduled condition, if the pod still has this version."""

    async def preempt(self, victim: Pod, by: Pod | None) -> Reply:
        """Delete the victim, unless it has finished. One that has no node goes only if it still has this version.

        `by` is None for the rest of a gang whose preemptor has gone.
        """

    async def mark(self, member: Pod, mark: GangMark | None) -> Reply:
        """Give a bound pod the mark, or take its mark off."""

    async def evict(self, pod: Pod, *, dry_run: bool = False) -> Reply: ...

    async def give_volume(self, claim: VolumeClaim, volume: Volume | None, node: str) -> Reply:
        """Promise the volume to the claim, or ask for one to be made for the node."""

    async def write_claim(self, write: ClaimWrite) -> Reply: ...

    async def label_node(self, name: str, labels: dict[str, str | None]) -> Reply: ...

    async def emit(self, event: PodEvent) -> Reply: ...


@runtime_checkable
class BatchPort(Protocol):
    """A cluster that takes many binds in one request, and keeps neither their summaries nor events."""

    async def bind_all(self, binds: Iterable[tuple[Pod, str, str, str]]) -> list[Reply]:
        """Each has a pod, a node, a version and allocations, as for `bind`, and succeeds or fails by itself."""


async def send_write(cluster: ClusterPort, write: AllocationWrite) -> Reply:
    if isinstance(write, GiveVolume):
        return await cluster.give_volume(write.claim, write.volume, write.node)
    return await cluster.write_claim(write)
