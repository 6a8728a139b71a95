"""Queues: how teams share a cluster."""

from __future__ import annotations

from berth.model.objects import Object

QUEUE_LABEL = "berth.dev/queue"
DEFAULT_QUEUE = "default"

# Users write the first, as an annotation. Volcano's job controller and KubeRay write the second, as a label.
VOLCANO_QUEUE_ANNOTATION = "scheduling.volcano.sh/queue-name"
VOLCANO_QUEUE_LABEL = "volcano.sh/queue-name"


class FairQueue(Object, frozen=True, kw_only=True):
    """A share of the cluster, for the pods that name it in their label or are in one of its namespaces."""

    weight: float = 1.0
    quota: dict[str, int] = {}  # the most that its pods, and those of the queues below it, may ask for together
    namespaces: tuple[str, ...] = ()
    parent: str = ""
    guaranteed: dict[str, int] = {}  # lent while idle, and taken back by preemption
    min_runtime: float | None = None  # seconds for which other queues leave its pods alone; None: as its parent says
    reclaimable: bool = True  # False: it keeps what it has borrowed


class VolcanoQueue(FairQueue, frozen=True, kw_only=True):
    """A kind of its own, since both APIs may have a queue of one name, and either may be unreadable by itself."""

    not_honoured: tuple[str, ...] = ()  # its fields that berth does not follow, each with what it does instead
