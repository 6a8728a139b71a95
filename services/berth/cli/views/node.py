"""`berth node`, for people."""

from __future__ import annotations

from berth.cli.screen import Screen, few, plural
from berth.cli.views.dispatch import view
from berth.model.quantity import spell
from berth.questions.answers import Amounts
from berth.questions.node_answer import NodeAnswer, PodOnNode

_ROWS = 40


@view.register(NodeAnswer)
def _node(answer: NodeAnswer, screen: Screen) -> None:
    usage = answer.usage
    screen.heading(
        f"{answer.node} is {answer.state or 'ready'}, with {plural(len(answer.pods), 'pod')}", good=not answer.state
    )
    facts = {"pool": usage.pool, "zone": usage.zone, "taints": ", ".join(answer.taints)}
    screen.line("; ".join(f"{name} {value}" for name, value in facts.items() if value))
    resources = {"cpu": usage.cpu, "memory": usage.memory, "GPUs": usage.gpus, **usage.extended}
    rows = [_amounts(resource, amounts) for resource, amounts in resources.items() if amounts.allocatable]
    screen.table(["resource", "allocatable", "requested", "free"], rows)
    screen.table(["pod", "state", "priority", "cpu", "memory", "also"], list(map(_pod, answer.pods)), _ROWS)
    devices = [
        [f"{device.driver}/{device.device}", device.state, few(device.pods or device.claims or device.taints)]
        for device in answer.devices
    ]
    screen.table(["device", "state", "by"], devices, _ROWS)


def _spelled(resource: str, amount: float) -> str:
    return spell(resource, round(amount * 1000 if resource == "cpu" else amount))


def _amounts(resource: str, amounts: Amounts) -> list[str]:
    return [resource, *(_spelled(resource, part) for part in (amounts.allocatable, amounts.requested, amounts.free))]


def _pod(pod: PodOnNode) -> list[object]:
    others = ", ".join(f"{amount} {resource}" for resource, amount in pod.extended.items())
    return [pod.pod, pod.state, pod.priority, _spelled("cpu", pod.cpu), _spelled("memory", pod.memory), others]
