"""What takes capacity on a node."""

from __future__ import annotations

from msgspec import Struct

from berth.model.pod import Allocation, Pod


class Resident(Struct, frozen=True, gc=False):
    """A pod that is bound to the node or assumed on it, or capacity that is reserved there for one."""

    key: str  # the pod's UID, or `reserved_key` of the reservation's name
    pod: Pod
    node: str
    reserved: bool = False
    allocations: tuple[Allocation, ...] = ()

    @property
    def holds(self) -> tuple[Allocation, ...]:
        """The earlier name, which plugins may use."""
        return self.allocations


def reserved_key(name: str) -> str:
    """A pod that is to be moved has a node and a reservation at once, so their keys must differ."""
    return f"reserved {name}"
