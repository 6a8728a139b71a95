"""Fair queues."""

from __future__ import annotations

from berth.model.objects import Object

QUEUE_LABEL = "berth.dev/queue"
DEFAULT_QUEUE = "default"


class FairQueue(Object, frozen=True, kw_only=True):
    """A share of the cluster, for the pods that name it in their label or are in one of its namespaces."""

    weight: float = 1.0
    quota: dict[str, int] = {}  # the most that its pods may ask for together
    namespaces: tuple[str, ...] = ()
