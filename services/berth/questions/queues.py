"""The queues: what each is guaranteed, uses, borrows and waits for."""

from __future__ import annotations

from collections.abc import Mapping

from berth.engine.state.queue_status import QueueStatus, overcommitments, statuses_of
from berth.model.quantity import spell
from berth.questions.queues_answer import QueuesAnswer, QueueSummary
from berth.questions.world import World


def queues(world: World) -> QueuesAnswer:
    statuses = statuses_of(world.cluster.shares, (pod for pod in world.pending if not pod.terminating))
    if world.scope.narrows:
        in_scope = _names_in_scope(world)
        statuses = [status for status in statuses if status.name in in_scope]
    return QueuesAnswer(list(map(_summary, statuses)), [*world.all_warnings(), *overcommitments(world.cluster.shares)])


def _names_in_scope(world: World) -> set[str]:
    """The queues of the pods that are asked about, that of their namespace, and all above those."""
    shares = world.cluster.shares
    accounts = {shares.account_of(pod) for pod in world.pods_in_scope() if not pod.finished}
    for name, queue in shares.queues.items():
        if world.scope.only_namespace in queue.namespaces:
            accounts.add(shares.tree.accounts[name])
    return {above.name for account in accounts for above in account.lineage}


def _summary(status: QueueStatus) -> QueueSummary:
    return QueueSummary(
        name=status.name,
        parent=status.parent,
        depth=status.depth,
        source=status.source,
        weight=status.weight,
        guaranteed=_quantities(status.guaranteed),
        quota=_quantities(status.quota),
        used=_quantities(status.used),
        borrowed=_quantities(status.borrowed),
        waiting=_quantities(status.waiting),
        running_pods=status.running_pods,
        waiting_pods=status.waiting_pods,
        error=status.error,
    )


def _quantities(amounts: Mapping[str, int]) -> dict[str, str]:
    return {resource: spell(resource, amount) for resource, amount in amounts.items()}
