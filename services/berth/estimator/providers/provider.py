"""What berth asks of whatever adds and removes machines.

A provider keeps no record of berth's requests, and berth may die between any two. So each request is made against the
provider's present state, and is harmless when it is repeated.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple, Protocol

from berth.disruption.commands import Result
from berth.model.groups import NodeGroup
from berth.model.node import Node


class ProviderDown(Exception):
    """It does not say what its groups are."""


class ProvidedGroup(NamedTuple):
    group: NodeGroup
    failed: int = 0  # of the machines that the target size counts: those that cannot be made
    error: str = ""  # of one of them, such as that its type is out of stock
    leaving: frozenset[str] = frozenset()  # the names of the members that the target size no longer counts
    is_changing: bool = False  # by a rollout or by deletions that it does not name, so no node of it can be removed
    is_unreadable: bool = False  # so only its name is known, and `error` says why


class Provider(Protocol):
    async def groups(self, in_cluster: Collection[NodeGroup], nodes: Collection[Node]) -> Sequence[ProvidedGroup]:
        """Those that it can resize. Raises ProviderDown."""

    async def grow(self, group: NodeGroup, size: int) -> Result:
        """DEFERRED, unless the group still has the target size that it has here."""

    async def cancel(self, group: NodeGroup, members: Collection[Node], *, only_failed: bool) -> Result:
        """Take back the orders for machines that have not joined. No member is lost by it."""

    async def remove(self, group: NodeGroup, node: Node) -> Result:
        """Delete this machine, and lower the target size."""

    async def withdraw(self, group: NodeGroup, node: Node) -> Result:
        """DONE only if the node stays, whatever `remove` was asked before."""
