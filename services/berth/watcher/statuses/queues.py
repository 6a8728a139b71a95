"""The status of berth's Queues, and whether a queue could ever admit a PodGroup. No I/O."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import msgspec

from berth.engine.state.queue_status import QueueStatus
from berth.engine.state.shares import Shares
from berth.model.errors import BadInput
from berth.model.pod import PODS, Gang, Pod, Requests
from berth.model.quantity import amounts, spell
from berth.model.wire.queues import parse_queue
from berth.model.workloads import PodGroup
from berth.watcher.statuses.changes import condition, conditions_of, with_condition
from berth.watcher.statuses.observed import Fields, Observed

_NUMBERS = "guaranteed", "used", "borrowed", "waiting", "runningPods", "waitingPods", "summary"


def queue_status(queue: Observed, numbers: QueueStatus | None, now: float) -> Fields:
    """`numbers` is None for a Queue that is not in the model."""
    if numbers is None:
        if not (error := _why_unreadable(queue)):
            return {}  # it is on its way there
        valid, status = condition("Valid", False, "InvalidSpec", error), dict.fromkeys(_NUMBERS)
    else:
        valid = condition("Valid", not numbers.error, numbers.error_reason or "Valid", numbers.error)
        status = _spelt_numbers(numbers)
    generation = {"observedGeneration": queue.metadata.generation}
    return status | generation | {"conditions": with_condition(conditions_of(queue.status), valid | generation, now)}


def _spelt_numbers(numbers: QueueStatus) -> Fields:
    limited = {*numbers.guaranteed, *numbers.quota, *numbers.borrowed}
    summary = {
        "guaranteed": _as_text(numbers.guaranteed, limited),
        "used": _as_text(numbers.used, limited or numbers.used),
        "borrowed": _as_text(numbers.borrowed, limited),
    }
    return {
        "guaranteed": _spelt(numbers.guaranteed),
        "used": _spelt(numbers.used),
        "borrowed": _spelt(numbers.borrowed),
        "waiting": _spelt(numbers.waiting),
        "runningPods": numbers.running_pods,
        "waitingPods": numbers.waiting_pods,
        "summary": summary,
    }


def _spelt(by_resource: Mapping[str, int]) -> dict[str, str]:
    return {resource: spell(resource, amount) for resource, amount in by_resource.items()}


def _as_text(by_resource: Mapping[str, int], shown: Collection[str]) -> str:
    return ",".join(f"{resource}={quantity}" for resource, quantity in _spelt(by_resource).items() if resource in shown)


def _why_unreadable(queue: Observed) -> str:
    try:
        parse_queue(msgspec.json.encode({"metadata": {"name": queue.metadata.name}, "spec": queue.spec}))
    except BadInput as error:
        return str(error)
    return ""


def why_never_admitted(group: PodGroup, min_resources: object, shares: Shares, member: Pod | None) -> str:
    """Empty if its queue could admit a Volcano PodGroup, were nothing else in it. `member` is any of its pods."""
    if not shares.queues:
        return ""
    member = member or Pod(name="", uid="", namespace=group.namespace, gang=Gang(group.name))
    leaf = shares.account_of(member)
    if leaf.broken:
        return leaf.broken
    try:
        least = amounts(min_resources) if isinstance(min_resources, dict) else {}
    except BadInput:
        return ""  # the quota holds for its pods all the same
    pods = least.pop(PODS, 0)
    whole_group = Pod(name="", uid="", demand=Requests(tuple(sorted(least.items()))))
    asked = {**shares.asked(whole_group), PODS: pods}
    for account in leaf.with_quota:
        for resource, most in account.quota.items():
            if asked.get(resource, 0) > most:
                quota, needed = shares.tree.spell(resource, most), spell(resource, asked[resource])
                return f'Queue "{account.name}" has a quota of {quota}, and the PodGroup\'s minResources are {needed}'
    return ""
