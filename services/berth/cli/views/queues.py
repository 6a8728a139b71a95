"""`berth queues`, for people."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from berth.cli.screen import Screen, plural
from berth.cli.views.dispatch import view
from berth.questions.queues_answer import QueuesAnswer, QueueSummary

_ROWS = 200
_COLUMNS = "queue", "weight", "running", "pending", "resource", "guaranteed", "quota", "used", "borrowed", "waiting"


@view.register(QueuesAnswer)
def _queues(answer: QueuesAnswer, screen: Screen) -> None:
    queues = answer.queues
    if not queues:
        screen.heading("No queues: pods go by priority, then by age", good=True)
        return
    waiting = sum(queue.waiting_pods for queue in queues if not queue.parent)
    wrong = sum(bool(queue.error) for queue in queues)
    with_errors = f", {wrong} with an error" if wrong else ""
    screen.heading(f"{plural(len(queues), 'queue')}{with_errors}, {plural(waiting, 'pod')} pending", good=not wrong)
    screen.table(_COLUMNS, list(_rows(queues)), _ROWS)
    for error in dict.fromkeys(queue.error for queue in queues if not queue.source):  # the others are warnings
        screen.line(error, "red")


def _rows(queues: Sequence[QueueSummary]) -> Iterator[list[object]]:
    """One for each queue and each resource that some queue is guaranteed, or that its own quota names."""
    guaranteed = {resource for queue in queues for resource in queue.guaranteed}
    limited = guaranteed or {resource for queue in queues for resource in queue.quota} or {"cpu"}
    for queue, (branch, below) in zip(queues, _branches(queues), strict=True):
        first: list[object] = [branch + queue.name, f"{queue.weight:g}", queue.running_pods, queue.waiting_pods]
        for resource in sorted(limited | queue.quota.keys()):
            amounts = queue.guaranteed, queue.quota, queue.used, queue.borrowed, queue.waiting
            yield [*first, resource, *(amount.get(resource, "-") for amount in amounts)]
            first = [below, "", "", ""]


def _branches(queues: Sequence[QueueSummary]) -> Iterator[tuple[str, str]]:
    """The lines of the tree in front of each queue's name, and in front of the rows below it."""
    last_child = {queue.parent: queue.name for queue in queues}
    below: dict[str, str] = {}
    for queue in queues:
        if queue.parent:
            is_last, above = last_child[queue.parent] == queue.name, below[queue.parent]
            below[queue.name] = above + ("   " if is_last else "│  ")
            yield above + ("└─ " if is_last else "├─ "), below[queue.name]
        else:
            below[queue.name] = ""
            yield "", ""
