"""What takes room on a node."""

from __future__ import annotations

from msgspec import Struct

from berth.model.pod import Pod
from berth.model.reservation import Hold


class Resident(Struct, frozen=True, gc=False):
    """A pod that is bound to the node or assumed on it, or room that is reserved there for one."""

    key: str  # the pod's UID, or `reserved_key` of the reservation's name
    pod: Pod
    node: str
    reserved: bool = False
    holds: tuple[Hold, ...] = ()


def reserved_key(name: str) -> str:
    """A pod that is to be moved has a home and a reservation at once, so their keys must differ."""
    return f"reserved {name}"
