"""Kinds that berth cannot read at present."""

from __future__ import annotations

from berth.model.objects import Object

EVERY_NAMESPACE = "*"

_VOLUMES = "pods whose volumes depend on them wait"
_DEVICES = "pods that need devices wait"
_SPREAD = "pods without spread rules of their own may be spread less well"
_EFFECTS = {
    "PodGroup": "gangs that use them wait",
    "KueueTopology": "gangs with Kueue's required topology wait",
    "FairQueue": "pods that are known to be in a queue wait",
    "VolcanoQueue": "pods that name one wait",
    "TelemetryPolicy": "pods with a telemetry policy wait",
    "DisruptionBudget": "no pod is preempted or evicted",
    "NodeGroup": "scale-up plans with those last read, and resizes none of them",
    **dict.fromkeys(("NodePool", "InstanceType"), "plans use those last read, if any"),
    "DaemonSet": "no node group is resized",
    **dict.fromkeys(("Volume", "VolumeClaim", "StorageClass", "Driver", "Capacity"), _VOLUMES),
    **dict.fromkeys(("AttachLimits", "Attachment"), _VOLUMES),
    **dict.fromkeys(("ResourceSlice", "DeviceClass", "DeviceTaintRule", "ResourceClaim"), _DEVICES),
    "ResourceClaimTemplate": "plans leave out pods whose claims are still to be made",
    **dict.fromkeys(("Service", "ReplicaSet", "StatefulSet", "ReplicationController"), _SPREAD),
}


class Outage(Object, frozen=True, kw_only=True):
    """Its name is the resource's, as in `podgroups.scheduling.x-k8s.io`. The objects that were last read are kept."""

    kind: str  # the model's
    why: str
    namespaces: tuple[str, ...] = ()  # for Queues: those that were in one before the store was lost

    @property
    def problem(self) -> str:
        return f"{self.name} cannot be read: {self.why}"

    @property
    def warning(self) -> str:
        effect = _EFFECTS.get(self.kind, "they are not taken into account")
        return f"{self.name} cannot be read, so {effect}: {self.why}"
