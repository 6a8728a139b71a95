"""What each queue uses of the cluster. Needs no NumPy, since the queue service keeps this account too.

The owner tells it of objects (`object_changed`) and of pods that come and go (`charge`). A change to a Queue only drops
the tree. The next reader builds it anew and charges all the placed pods again, so loading many Queues costs that once.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from berth.engine.state.device_shares import DeviceShares
from berth.engine.state.indexes import discard
from berth.engine.state.queue_tree import Account, QueueError, QueueTree
from berth.model.devices import DeviceClass
from berth.model.errors import suggestion
from berth.model.node import Node
from berth.model.objects import Object
from berth.model.pod import PODS, GangKey, Pod, Requests
from berth.model.quantity import spell
from berth.model.queues import (
    DEFAULT_QUEUE,
    QUEUE_LABEL,
    VOLCANO_QUEUE_ANNOTATION,
    VOLCANO_QUEUE_LABEL,
    FairQueue,
    VolcanoQueue,
)
from berth.model.resource_claims import ResourceClaim, ResourceClaimTemplate
from berth.model.workloads import PodGroup

KINDS: tuple[type[Object], ...] = (
    *(Node, FairQueue, VolcanoQueue, PodGroup),
    *(DeviceClass, ResourceClaim, ResourceClaimTemplate),
)
_SIZES_KEPT = 4096


def is_device(resource: str) -> bool:
    """Extended resources and DeviceClasses have a domain in their names. CPU, memory and the like have none."""
    return "/" in resource


class Shares:
    def __init__(self, placed: Callable[[], Iterable[Pod]] = tuple) -> None:
        """`placed` gives the pods that count at present. While there are no queues, they need not be charged."""
        self.queues: dict[str, FairQueue] = {}
        self.moved: set[Account] = set()  # the leaves whose use has changed, until a Backlog takes them
        self._edition = 0
        self._placed = placed
        self._own_queues: dict[str, FairQueue] = {}
        self._volcano_queues: dict[str, FairQueue] = {}
        self._of_gang: dict[GangKey | None, str] = {}  # as PodGroups say
        self._capacity: defaultdict[str, int] = defaultdict(int)
        self._devices = DeviceShares(self.moved)
        self._tree: QueueTree | None = None
        self._totals: dict[str, int] | None = None
        # These are built with the tree.
        self._of_namespace: dict[str, str] = {}
        self._leaves: dict[str, Account] = {}
        self._members: dict[GangKey | None, dict[str, Pod]] = {}  # of gangs, as far as they are charged
        self._sizes: dict[Requests, dict[str, int]] = {}
        self.guaranteed_devices: frozenset[str] = frozenset()

    # ---- following the cluster ----

    def object_changed(self, old: Any, new: Any) -> None:
        """For any of KINDS. One of them is None if the object came or went."""
        obj = new or old
        if isinstance(obj, Node):
            self._replace_node(old, new)
        elif isinstance(obj, FairQueue):
            self._replace_queue(obj, new)
        elif isinstance(obj, PodGroup):
            self._set_gang_queue((obj.namespace, obj.name), new.queue if new else "")
        elif isinstance(obj, DeviceClass):
            self._devices.set_class(obj.name, new)
            self._tree = None
        elif isinstance(obj, ResourceClaim | ResourceClaimTemplate):
            self._devices.set_spec(obj.key, new and new.spec, is_template=isinstance(obj, ResourceClaimTemplate))

    def _replace_node(self, old: Node | None, new: Node | None) -> None:
        if old and new and old.allocatable == new.allocatable:
            return
        self._totals = None
        for node, sign in ((old, -1), (new, 1)):
            for resource, amount in node.allocatable.items() if node else ():
                self._capacity[resource] += sign * amount

    def _replace_queue(self, queue: FairQueue, new: FairQueue | None) -> None:
        """Of two queues with one name, berth's own counts."""
        name, of_its_kind = queue.name, self._volcano_queues if isinstance(queue, VolcanoQueue) else self._own_queues
        if new:
            of_its_kind[name] = new
        else:
            of_its_kind.pop(name, None)
        if counting := self._own_queues.get(name) or self._volcano_queues.get(name):
            self.queues[name] = counting
        else:
            self.queues.pop(name, None)
        self._tree = None

    @property
    def shadowed(self) -> list[str]:
        """Volcano's Queues that limit or guarantee something, and have the name of one of berth's."""
        hidden = (queue for name, queue in self._volcano_queues.items() if name in self._own_queues)
        return sorted(queue.name for queue in hidden if queue.quota or queue.guaranteed)

    def _set_gang_queue(self, gang: GangKey, name: str) -> None:
        if name == self._of_gang.get(gang, ""):
            return
        members = list(self._members.get(gang, {}).values())
        self._edition += bool(members)
        for member in members:
            self.charge(member, -1)
        if name:
            self._of_gang[gang] = name
        else:
            del self._of_gang[gang]
        for member in members:
            self.charge(member, 1)

    def charge(self, pod: Pod, sign: int) -> None:
        if self._tree is None:
            return
        leaf, size = self.account_of(pod), self._sizes.get(pod.demand) or self._size(pod.demand)
        self.moved.add(leaf)
        for account in leaf.lineage:
            used = account.used
            for resource in size:
                used[resource] += sign * size[resource]
        if pod.resource_claims:
            self._devices.charge(pod, leaf, sign)
        if pod.gang and sign > 0:
            self._members.setdefault(pod.gang_key, {})[pod.uid] = pod
        elif pod.gang and pod.uid in self._members.get(pod.gang_key, ()):
            discard(self._members, pod.gang_key, pod.uid)

    @property
    def tree(self) -> QueueTree:
        return self._tree or self._build()

    @property
    def edition(self) -> int:
        """Changes whenever a placed pod may have come to be in another account."""
        return self._edition if self.tree else 0

    def _build(self) -> QueueTree:
        tree = self._tree = QueueTree(self.queues, self._devices.counted_as)
        self._of_namespace = {space: name for name in tree.accounts for space in self.queues[name].namespaces}
        self._leaves = {name: account.leaf for name, account in tree.accounts.items()}
        self.guaranteed_devices = frozenset(filter(is_device, tree.guaranteed))
        self._members, self._sizes, self._totals = {}, {}, None
        self._edition += 1
        self._devices.clear_use()
        self.moved.clear()
        for pod in self._placed() if self.queues else ():
            self.charge(pod, 1)
        return tree

    # ---- whose a pod is, and what it asks for ----

    def queue_of(self, pod: Pod) -> str:
        return self.account_of(pod).name if self.queues else DEFAULT_QUEUE

    def account_of(self, pod: Pod) -> Account:
        """A leaf. A namespace's queue comes before the label, so that a pod cannot step out of its quota."""
        if self._tree is None:
            self._build()
        name = self._of_namespace.get(pod.namespace) or pod.labels.get(QUEUE_LABEL) or self._volcano_queue_of(pod)
        return self._leaves.get(name) or self._undefined(name)

    def _volcano_queue_of(self, pod: Pod) -> str:
        """Where Volcano has no Queues at all, a name that berth's own do not have either means nothing."""
        name = pod.gang and self._of_gang.get(pod.gang_key)
        name = name or pod.annotations.get(VOLCANO_QUEUE_ANNOTATION) or pod.labels.get(VOLCANO_QUEUE_LABEL)
        return name if name and (self._volcano_queues or name in self.queues) else DEFAULT_QUEUE

    def names_a_volcano_queue(self, pod: Pod) -> bool:
        names = self._of_gang.get(pod.gang_key), pod.annotations.get(VOLCANO_QUEUE_ANNOTATION)
        return any(name and name != DEFAULT_QUEUE for name in (*names, pod.labels.get(VOLCANO_QUEUE_LABEL)))

    def _undefined(self, name: str) -> Account:
        if not self.queues and name != DEFAULT_QUEUE:
            return self._leaves.get(DEFAULT_QUEUE) or self._undefined(DEFAULT_QUEUE)
        account = self._leaves[name] = Account(name)
        if name != DEFAULT_QUEUE:
            account.broken = f'there is no Queue "{name}"{suggestion(name, self.queues)}'
            account.errors.append(QueueError("NotFound", account.broken))
        return account

    def undefined_accounts(self) -> list[Account]:
        """Those that pods have named, and no Queue defines."""
        defined = self.tree.accounts
        return [self._leaves[name] for name in sorted(self._leaves) if name not in defined]

    def asked(self, pod: Pod, account: Account | None = None) -> Mapping[str, int]:
        """What the pod adds to the account, which may hold a shared claim already. Without one, all that it has."""
        size = self._sizes.get(pod.demand) or self._size(pod.demand)
        if not pod.resource_claims:
            return size
        devices = self._devices.asked(pod, account)
        return size | {resource: size.get(resource, 0) + count for resource, count in devices.items()}

    def _size(self, demand: Requests) -> dict[str, int]:
        if len(self._sizes) >= _SIZES_KEPT:
            self._sizes.clear()
        size = self._sizes[demand] = {PODS: 1}
        for name, amount in demand.requests:
            resource = self._devices.counted_as(name)
            size[resource] = size.get(resource, 0) + amount
        return size

    # ---- guarantees and fair shares ----

    @property
    def has_guarantees(self) -> bool:
        return bool(self.queues and self.tree.guaranteed)

    @property
    def protects_pods(self) -> bool:
        """Whether queues have a say in preemption."""
        return bool(self.queues and (self.tree.guaranteed or self.tree.has_min_runtime))

    def guarantee_covers(self, account: Account, asked: Mapping[str, int], times: int = 1) -> bool:
        """Whether the guarantee names some of what is asked for, and the queue would stay within it.

        Of a device that other queues are guaranteed, a queue that does not name it is guaranteed none.
        """
        guaranteed, used, is_named = account.guaranteed, account.used, False
        for resource in asked:
            if resource in guaranteed:
                if used[resource] + asked[resource] * times > guaranteed[resource]:
                    return False
                is_named = True
            elif resource in self.guaranteed_devices:
                return False
        return is_named

    @property
    def totals(self) -> Mapping[str, int]:
        """How much the cluster has of each resource. It is another object once that changes."""
        if self._totals is None:
            totals: defaultdict[str, int] = defaultdict(int)
            for name, amount in self._capacity.items():
                totals[self._devices.counted_as(name)] += amount
            for resource, amount in self.tree.guaranteed.items():
                totals[resource] = totals[resource] or amount  # nodes do not list the devices of a class
            self._totals = {resource: total for resource, total in totals.items() if total}
        return self._totals

    # ---- quotas ----

    def has_quota(self, pod: Pod) -> bool:
        return bool(self.queues and self.account_of(pod).with_quota)

    def objection(self, pod: Pod, beside: Sequence[Pod] = ()) -> str:
        """Why the pod's queue holds it back, if it does. `beside` are pods that count as if they were placed."""
        leaf = self.account_of(pod)
        if leaf.broken or not leaf.with_quota:
            return leaf.broken
        for other in beside:
            self.charge(other, 1)
        objection = self._exceeded_quota(pod, leaf)
        for other in beside:
            self.charge(other, -1)
        return objection

    def _exceeded_quota(self, pod: Pod, leaf: Account) -> str:
        """Of the nearest queue that would be over its own."""
        size = None if pod.resource_claims else self.asked(pod)
        for account in leaf.with_quota:
            asked, quota = size or self.asked(pod, account), account.quota
            for resource in quota:
                if resource in asked and account.used[resource] + asked[resource] > quota[resource]:
                    amount = spell(resource, asked[resource])
                    return f"{self._in_use(account, resource, leaf)}, and the pod asks for {amount}"
        return ""

    def gang_objection(self, members: Sequence[Pod], needed: int) -> str:
        """The quota that even the smallest `needed` of the members exceed together, if there is one."""
        leaf = self.account_of(members[0])
        for account in leaf.with_quota:
            sizes = [self.asked(pod, account) if account in self.account_of(pod).lineage else {} for pod in members]
            for resource, most in account.quota.items():
                least = sum(sorted(size.get(resource, 0) for size in sizes)[: max(needed, 0)])
                if least and account.used[resource] + least > most:
                    gang = "/".join(members[0].gang_key or ())
                    in_use = self._in_use(account, resource, leaf)
                    amount = self.tree.spell(resource, least)
                    return f"{in_use}, and the gang {gang} needs {amount} for {needed} member(s)"
        return ""

    def _in_use(self, account: Account, resource: str, leaf: Account) -> str:
        queue = f'Queue "{account.name}"' + (f', which "{leaf.name}" is part of,' if account.name != leaf.name else "")
        quota, used = self.tree.spell(resource, account.quota[resource]), account.used[resource]
        in_use = f"{spell(resource, used)} is in use" if used else "none is in use"
        return f"{queue} has a quota of {quota}: {in_use}"
