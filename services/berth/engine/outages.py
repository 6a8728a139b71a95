"""Which pods must wait while a kind cannot be read."""

from __future__ import annotations

from berth.engine.cluster import Cluster
from berth.model.outage import Outage
from berth.model.pod import Pod


def awaited_kind(pod: Pod, cluster: Cluster) -> str:
    """Why the pod cannot be judged without a kind that is out, if that is so."""
    for outage in cluster.objects(Outage).values():
        if outage.kind == "PodGroup" and pod.gang:
            return f"its gang needs {outage.name}, which cannot be read: {outage.why}"
    return ""
