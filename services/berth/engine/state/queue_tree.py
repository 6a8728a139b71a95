"""Queues as a tree of accounts, and what is wrong with it. A queue that is wrong never stops one outside its branch."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from berth.model.errors import suggestion
from berth.model.quantity import spell
from berth.model.queues import FairQueue


class QueueError(NamedTuple):
    reason: str  # one word, as a condition has
    message: str


class Account:
    """One queue's limits and use, those of the queues below it included.

    Pods are charged to leaves only. A queue that has children gets a leaf for its own pods, which has no limits.
    """

    def __init__(self, name: str, queue: FairQueue | None = None) -> None:
        self.name, self.queue = name, queue
        self.weight = queue.weight if queue else 1.0
        self.quota: dict[str, int] = {}
        self.guaranteed: dict[str, int] = {}  # as far as the quota and the parent's guarantee allow
        self.used: defaultdict[str, int] = defaultdict(int)
        self.children: list[Account] = []
        self.lineage: tuple[Account, ...] = (self,)  # itself, its parent, and so on to the top
        self.with_quota: tuple[Account, ...] = ()  # those of its lineage that have one
        self.leaf = self
        self.min_runtime = 0.0
        self.reclaimable = queue.reclaimable if queue else True
        self.errors: list[QueueError] = []
        self.broken = ""  # why its pods must wait: the limits above it are not known

    def borrowed(self) -> dict[str, int]:
        beyond = {resource: used - self.guaranteed.get(resource, 0) for resource, used in self.used.items()}
        return {resource: amount for resource, amount in beyond.items() if amount > 0}


Claimants = frozenset[Account] | None  # the only queues whose guarantees a pod may call on; None: any of its own


class QueueTree:
    def __init__(self, queues: Mapping[str, FairQueue], counted_as: Callable[[str], str]) -> None:
        """`counted_as` gives one name to the resources that are one limit, as a DeviceClass's are."""
        self._counted_as = counted_as
        self._written: dict[str, str] = {}
        self.accounts = {name: Account(name, queues[name]) for name in sorted(queues)}
        self._link(queues)
        self.in_order = self._parents_first()
        for account in self.in_order:
            self._inherit(account, queues[account.name])
        for account in reversed(self.in_order):
            self._sum_up_guarantees(account)
        for account in self.in_order:
            self._bound_guarantees(account)
        self.named_in_guarantees = {resource for account in self.in_order for resource in account.guaranteed}
        self.has_min_runtime = any(account.min_runtime for account in self.in_order)
        self.guaranteed: Counter[str] = Counter()  # in all; only those above 0
        for account in self.in_order:
            if len(account.lineage) == 1:
                self.guaranteed += Counter(account.guaranteed)

    def written(self, resource: str) -> str:
        """The name that the Queues use for it."""
        return self._written.get(resource, resource)

    def spell(self, resource: str, amount: int) -> str:
        return f"{spell(resource, amount)} {self.written(resource)}"

    def _link(self, queues: Mapping[str, FairQueue]) -> None:
        """A queue whose parent is missing, or that is part of a cycle, is left at the top."""
        on_cycles = _cycles(queues)
        for name, account in self.accounts.items():
            parent = queues[name].parent
            if name in on_cycles:
                account.broken = f'Queue "{name}" is its own ancestor: {" -> ".join(on_cycles[name])}'
            elif parent in queues:
                self.accounts[parent].children.append(account)
            elif parent:
                hint = suggestion(parent, queues.keys() - {name})
                account.broken = f'Queue "{name}" has the parent "{parent}", and there is no such Queue{hint}'
            if account.broken:
                account.errors.append(QueueError("Cycle" if name in on_cycles else "MissingParent", account.broken))

    def _parents_first(self) -> list[Account]:
        """Each branch is whole before the next begins. Also gives each account its lineage."""
        children = {child for account in self.accounts.values() for child in account.children}
        in_order, stack = [], [account for account in reversed(self.accounts.values()) if account not in children]
        while stack:
            account = stack.pop()
            in_order.append(account)
            for child in reversed(account.children):
                child.lineage = child, *account.lineage
                stack.append(child)
        return in_order

    def _inherit(self, account: Account, queue: FairQueue) -> None:
        account.quota, account.guaranteed = self._limits(queue.quota), self._limits(queue.guaranteed)
        account.with_quota = tuple(above for above in account.lineage if above.quota)
        for parent in account.lineage[1:2]:
            account.min_runtime, account.broken = parent.min_runtime, parent.broken
            account.errors += parent.errors[:1] if parent.broken else []
        if queue.min_runtime is not None:
            account.min_runtime = queue.min_runtime
        if account.children:
            leaf = account.leaf = Account(account.name)
            leaf.lineage, leaf.with_quota = (leaf, *account.lineage), account.with_quota
            leaf.min_runtime, leaf.broken = account.min_runtime, account.broken

    def _limits(self, written: Mapping[str, int]) -> dict[str, int]:
        limits: dict[str, int] = {}
        for name, amount in written.items():
            resource = self._counted_as(name)
            self._written.setdefault(resource, name)
            limits[resource] = min(amount, limits.get(resource, amount))
        return limits

    def _sum_up_guarantees(self, account: Account) -> None:
        """Of a resource that its guarantee does not name, a parent is guaranteed what its children are."""
        for resource, amount in _total(account.children).items():
            account.guaranteed.setdefault(resource, min(amount, account.quota.get(resource, amount)))
        for resource, most in account.quota.items():
            if (amount := account.guaranteed.get(resource, 0)) > most:
                account.guaranteed[resource] = most
                message = (
                    f'Queue "{account.name}" is guaranteed {self.spell(resource, amount)}, '
                    f"which is above its quota of {spell(resource, most)}"
                )
                account.errors.append(QueueError("ExcessGuarantees", message))

    def _bound_guarantees(self, parent: Account) -> None:
        """Children that are promised more than their parent has share what it has, in proportion."""
        for resource, total in _total(parent.children).items():
            available = parent.guaranteed[resource]
            if total <= available:
                continue
            error = QueueError(
                "ExcessGuarantees",
                f'the children of Queue "{parent.name}" are guaranteed {self.spell(resource, total)} in all, '
                f"which is above its own {spell(resource, available)}, so their guarantees are cut in proportion",
            )
            parent.errors.append(error)
            for child in parent.children:
                if child.guaranteed.get(resource):
                    child.guaranteed[resource] = child.guaranteed[resource] * available // total
                    child.errors.append(error)


def _total(accounts: Iterable[Account]) -> Counter[str]:
    total: Counter[str] = Counter()
    for account in accounts:
        total.update(account.guaranteed)
    return total


def _cycles(queues: Mapping[str, FairQueue]) -> dict[str, list[str]]:
    """For each queue that is its own ancestor, the way from it back to itself."""
    cycles: dict[str, list[str]] = {}
    seen: set[str] = set()
    for first in queues:
        path, name = [], first
        while name in queues and name not in seen:
            seen.add(name)
            path.append(name)
            name = queues[name].parent
        cycle = path[path.index(name) :] if name in path else []
        for place, member in enumerate(cycle):
            cycles[member] = [*cycle[place:], *cycle[:place], member]
    return cycles
