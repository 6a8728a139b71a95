"""What `node` answers."""

from __future__ import annotations

from msgspec import Struct

from berth.questions.answers import NodeUsage


class PodOnNode(Struct, rename="camel", kw_only=True):
    pod: str
    state: str  # its phase, Terminating, or Reserved
    owner: str  # KIND/NAMESPACE/NAME; empty without a controller
    priority: int
    cpu: float  # in cores
    memory: float  # in bytes
    extended: dict[str, str]


class DeviceOnNode(Struct, rename="camel", kw_only=True):
    driver: str
    pool: str
    device: str
    state: str  # Free, Allocated, Shared, Overlapped or Tainted
    claims: list[str]
    pods: list[str]
    taints: list[str]


class NodeAnswer(Struct, rename="camel", kw_only=True):
    node: str
    state: str  # why it takes no pods; empty if it does
    usage: NodeUsage
    labels: dict[str, str]
    taints: list[str]
    pods: list[PodOnNode]
    devices: list[DeviceOnNode]
    warnings: list[str]
