"""What each queue is guaranteed, uses, borrows and waits for. Needs no NumPy, so that any service can work it out."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from berth.engine.state.queue_tree import Account, QueueTree
from berth.engine.state.shares import Shares
from berth.model.pod import PODS, Pod
from berth.model.quantity import spell
from berth.model.queues import VolcanoQueue


class QueueStatus(NamedTuple):
    """Amounts include the queues below it, and are as the scheduler counts them: CPU in millicores."""

    name: str
    parent: str  # empty at the top, where a queue with a missing parent or in a cycle is too
    depth: int
    source: str  # "berth", "volcano", or empty for a queue that pods name and no object defines
    weight: float
    guaranteed: dict[str, int]
    quota: dict[str, int]
    used: dict[str, int]
    borrowed: dict[str, int]  # beyond the guarantee, of the resources that any queue is guaranteed
    waiting: dict[str, int]
    running_pods: int
    waiting_pods: int
    error: str
    error_reason: str  # Cycle, MissingParent, ExcessGuarantees or NotFound; empty without an error


def statuses_of(shares: Shares, waiting: Iterable[Pod]) -> list[QueueStatus]:
    """Each parent is followed by its children. Without any Queue there are none."""
    if not shares.queues:
        return []
    asked: defaultdict[Account, Counter[str]] = defaultdict(Counter)
    for pod in waiting:
        leaf, size = shares.account_of(pod), shares.asked(pod)
        for account in leaf.lineage:
            asked[account].update(size)
    tree = shares.tree
    undefined = [account for account in shares.undefined_accounts() if account.used[PODS] or asked[account]]
    return [_status(account, asked[account], tree) for account in (*tree.in_order, *undefined)]


def _status(account: Account, waiting: Counter[str], tree: QueueTree) -> QueueStatus:
    def as_written(amounts: Mapping[str, int]) -> dict[str, int]:
        return dict(sorted((tree.written(resource), amount) for resource, amount in amounts.items()))

    def listed(amounts: Mapping[str, int]) -> dict[str, int]:
        """Pods are counted apart, unless a limit names them."""
        limited = PODS in account.quota or PODS in tree.guaranteed
        return as_written({name: amount for name, amount in amounts.items() if amount and (name != PODS or limited)})

    return QueueStatus(
        name=account.name,
        parent=account.lineage[1].name if len(account.lineage) > 1 else "",
        depth=len(account.lineage) - 1,
        source="volcano" if isinstance(account.queue, VolcanoQueue) else "berth" if account.queue else "",
        weight=account.weight,
        guaranteed=as_written(account.guaranteed),
        quota=as_written(account.quota),
        used=listed(account.used),
        borrowed=listed({name: amount for name, amount in account.borrowed().items() if name in tree.guaranteed}),
        waiting=listed(waiting),
        running_pods=account.used[PODS],
        waiting_pods=waiting[PODS],
        error="; ".join(error.message for error in account.errors),
        error_reason=account.errors[0].reason if account.errors else "",
    )


def overcommitments(shares: Shares) -> list[str]:
    """Guarantees that the nodes cannot all meet. That is no error, since the cluster may grow."""
    tree = shares.tree
    return [
        f"the queues are guaranteed {tree.spell(resource, amount)} in all, and the nodes have {spell(resource, total)}"
        for resource, amount in sorted(tree.guaranteed.items())
        if amount > (total := shares.totals[resource])
    ]


def queue_warnings(shares: Shares) -> list[str]:
    """What is wrong with the Queues, and what berth does not follow of Volcano's."""
    if not shares.queues:
        return []
    warnings = [error.message for account in shares.tree.in_order for error in account.errors]
    for name, queue in sorted(shares.queues.items()):
        if isinstance(queue, VolcanoQueue):
            warnings += [f'berth does not honour Volcano\'s Queue "{name}" in {field}' for field in queue.not_honoured]
    warnings += [f'Volcano\'s Queue "{name}" is ignored, since berth has one of that name' for name in shares.shadowed]
    return list(dict.fromkeys(warnings))
