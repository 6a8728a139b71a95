"""Pods, and what they ask of a node."""

from __future__ import annotations

from hashlib import blake2b

from msgspec import msgpack
from msgspec.structs import replace

from berth.model.objects import Object, Value
from berth.model.shape import Shape

CPU = "cpu"
MEMORY = "memory"
PODS = "pods"
EPHEMERAL_STORAGE = "ephemeral-storage"


class Requests(Value, frozen=True):
    """A pod's effective requests: containers, init containers, sidecars, pod-level requests, resize and overhead."""

    requests: tuple[tuple[str, int], ...] = ()  # sorted by name, without zeros; CPU in millicores
    scored_cpu: int = 0  # as NodeResourcesFit scores it, with 100m for each missing request
    scored_memory: int = 0  # likewise, with 200Mi

    def of(self, resource: str) -> int:
        for name, amount in self.requests:
            if name == resource:
                return amount
        return 0


class Owner(Value, frozen=True):
    """The pod's controller."""

    kind: str
    name: str
    uid: str = ""


class Claim(Value, frozen=True):
    name: str
    ephemeral: bool = False  # made from the pod's own template, so the pod must own it


class Disk(Value, frozen=True):
    """A volume written inline in the pod that attaches to a node."""

    source: str  # the field that names it, such as `gcePersistentDisk` or `iscsi`
    identity: str
    read_only: bool = False


class Gang(Value, frozen=True):
    """A pod's membership of a gang in its own namespace."""

    name: str
    min_members: int = 0  # 0: a PodGroup says
    topology_key: str = ""  # all members go to one domain of this key


class Pod(Object, frozen=True, kw_only=True):
    uid: str  # in files that give none, the pod's key
    version: str = ""  # resourceVersion
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}  # only those that a scheduler, autoscaler or descheduler reads
    shape: Shape = Shape()
    demand: Requests = Requests()
    claims: tuple[Claim, ...] = ()
    disks: tuple[Disk, ...] = ()
    owner: Owner | None = None

    scheduler_name: str = "default-scheduler"
    priority: int = 0
    priority_class: str = ""
    preempts: bool = True  # False for `preemptionPolicy: Never`
    gates: tuple[str, ...] = ()
    gang: Gang | None = None
    count_finished: float = 0.0  # seconds, from `berth.dev/count-finished`
    unsupported: tuple[str, ...] = ()  # why berth must not place this pod, such as a resource claim

    node_name: str = ""
    nominated_node: str = ""
    phase: str = "Pending"
    terminating: bool = False
    preempted: bool = False  # has the condition DisruptionTarget with the reason PreemptionByScheduler
    condition: tuple[str, str] | None = None  # the reason and message of a false PodScheduled condition
    unfenced: bool = False  # a bind that an earlier epoch sent with this version may still land

    # Seconds since 1970; 0 if unknown.
    created: float = 0.0
    started: float = 0.0
    finished_at: float = 0.0

    # What only eviction cares about.
    ready: bool = False
    local_storage: bool = False
    mirror: bool = False
    restarts: int = 0
    init_restarts: int = 0
    reasons: tuple[str, ...] = ()  # the pod's own, and those of its waiting and terminated containers
    init_reasons: tuple[str, ...] = ()
    exit_codes: tuple[int, ...] = ()
    init_exit_codes: tuple[int, ...] = ()

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def pending(self) -> bool:
        return not self.node_name and not self.finished

    @property
    def claim_on_node(self) -> tuple[object, ...]:
        """Everything about the pod, but for its node, that bears on where it and others fit."""
        return (
            self.labels,
            self.demand,
            self.shape,
            self.terminating,
            self.finished,
            self.gang,
            self.gates,
            self.unsupported,
            self.count_finished,
            self.unfenced,
        )

    @property
    def needs_digest(self) -> int:
        """Changes whenever a node that was chosen for the pod might no longer do."""
        return int.from_bytes(blake2b(msgpack.encode((self.demand, self.shape, self.claims)), digest_size=7).digest())

    def shares_gang_with(self, other: Pod) -> bool:
        """A member that is leaving is in no gang any more."""
        if not (self.gang and other.gang) or other.terminating:
            return False
        return (self.namespace, self.gang.name) == (other.namespace, other.gang.name)

    def at_version(self, version: str) -> Pod:
        return replace(self, version=version)
