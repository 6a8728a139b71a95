"""What keeps a pod that has a node from starting, as far as berth can know."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from berth.engine.state.cluster import Cluster
from berth.model.pod import Pod
from berth.model.storage import Driver, Volume, VolumeClaim

NODE_NOT_READY, FAILED_ATTACH = "NodeNotReady", "FailedAttachVolume"
_NO_KUBELET = "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"


class Obstacle(NamedTuple):
    reason: str
    message: str


class Kubelets:
    def __init__(self, cluster: Cluster, pods: Sequence[Pod]) -> None:
        self._cluster, self._pods = cluster, pods

    def start(self, pod: Pod, node: str) -> Obstacle | None:
        known = self._cluster.nodes.get(node)
        if known is None:
            return None
        if not known.ready and any(taint.key in _NO_KUBELET for taint in known.taints):
            return Obstacle(NODE_NOT_READY, f"it goes to {node}, which is not ready")
        claims = list(self._attached_to_one_node(pod)) if pod.claims else []
        for claim in claims:
            for uid, its_node in self._users.get(claim, {}).items():
                user = self._cluster.residents.get(uid)
                if user and user.node == its_node != node:
                    holder = f"{user.pod.key} has it on {its_node}"
                    why = f"Multi-Attach error: it goes to {node}, but its claim {claim} is ReadWriteOnce, and {holder}"
                    return Obstacle(FAILED_ATTACH, why)
        for claim in claims:
            self._users.setdefault(claim, {})[pod.uid] = node
        return None

    @cached_property
    def _users(self) -> dict[str, dict[str, str]]:
        """By a claim's key: where each pod that has used it was started. It may have left since."""
        users: dict[str, dict[str, str]] = {}
        for pod in self._pods:
            for key in pod.volume_claim_keys if pod.node_name else ():
                users.setdefault(key, {})[pod.uid] = pod.node_name
        return users

    def _attached_to_one_node(self, pod: Pod) -> Iterator[str]:
        """The keys of such claims. The scheduler does not mind them, so it may send the pod to another node."""
        objects = self._cluster.objects
        for key in pod.volume_claim_keys:
            claim = objects(VolumeClaim).get(key)
            volume = objects(Volume).get(claim.volume) if claim else None
            if volume and volume.driver and volume.modes == ("ReadWriteOnce",):
                driver = objects(Driver).get(volume.driver)
                if driver is None or driver.attaches:
                    yield key
