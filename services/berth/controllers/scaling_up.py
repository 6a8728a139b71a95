"""How many more replicas the API server would admit and the scheduler would place."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

from berth.controllers.api_server import ApiServer
from berth.controllers.template import Template
from berth.model.decision import Decision, Placed
from berth.model.pod import Pod


class MoreReplicas(NamedTuple):
    on_nodes: Counter[str]
    stopped_by: str  # empty if all of them fit


def try_replicas(
    api: ApiServer, pods: Iterable[tuple[Pod, Template | None]], place: Callable[[Pod], Decision]
) -> MoreReplicas:
    """Until the first that is refused. The quotas are left as they were, and the cluster is not."""
    on_nodes, stopped_by, admitted = Counter[str](), "", []
    for pod, template in pods:
        if stopped_by := api.admit(pod, template):
            break
        admitted.append(pod)
        if not isinstance(decision := place(pod), Placed):
            stopped_by = decision.message
            break
        on_nodes[decision.node] += 1
    for pod in admitted:
        api.quotas.release(pod)
    return MoreReplicas(on_nodes, stopped_by)
