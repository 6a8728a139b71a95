"""Pods, and what they ask of a node."""

from __future__ import annotations

from operator import attrgetter

from msgspec import msgpack
from msgspec.structs import replace

from berth.model.digests import short_digest
from berth.model.objects import Object, Value
from berth.model.shape import Shape

CPU = "cpu"
MEMORY = "memory"
PODS = "pods"
EPHEMERAL_STORAGE = "ephemeral-storage"
SYSTEM_CRITICAL = 2_000_000_000  # the lower of the two built-in priorities

FINISHED_PHASES = "Succeeded", "Failed"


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


class PodResourceClaim(Value, frozen=True):
    """An entry of `spec.resourceClaims`. With a template, and nothing else set, its claim is *implied*."""

    name: str
    claim: str = ""  # the ResourceClaim that the spec names, or that was made from the template
    template: str = ""
    awaited: bool = False  # a cluster has the pod, and its controller has yet to make the claim
    unneeded: bool = False  # the controller found that the pod needs no claim here

    @property
    def is_implied(self) -> bool:
        return not (self.claim or self.awaited or self.unneeded)

    def for_a_new_pod(self) -> PodResourceClaim:
        return PodResourceClaim(self.name, template=self.template) if self.template else self


class Disk(Value, frozen=True):
    """A volume written inline in the pod that attaches to a node."""

    source: str  # the field that names it, such as `gcePersistentDisk` or `iscsi`
    identity: str
    read_only: bool = False


class PodSet(Value, frozen=True):
    """Members of a gang that ask for a topology of their own, by Kueue's annotations. Each is a node label's key."""

    name: str = ""
    required: str = ""
    preferred: str = ""


class Gang(Value, frozen=True):
    """A pod's membership of a gang in its own namespace."""

    name: str
    min_members: int = 0  # 0: a PodGroup says
    topology_key: str = ""  # all members go to one domain of this key
    role: str = ""  # Volcano's task, which a PodGroup's `minTaskMember` names
    preferred_topology: tuple[str, ...] = ()  # keys of further levels, the widest first
    pod_set: PodSet | None = None
    min_of_role: int = 0  # from a workload whose PodGroup is yet to be made


GangKey = tuple[str, str]  # its namespace and name

ALLOCATIONS_ANNOTATION = "berth.dev/allocations"
FENCE_ANNOTATION = "berth.dev/fence"


class Allocation(Value, frozen=True):
    """Something besides resources that a pod has, such as a volume, a device or a token. It outlasts the bind."""

    plugin: str
    key: str
    value: str = ""


# The fields that bear on where pods fit. A plugin declares which of them it reads, and the rest follows from here.
_REQUIREMENTS = "shape", "demand", "claims", "disks"  # what the pod's node must offer
FIT_FIELDS = (
    *_REQUIREMENTS,
    "resource_claims",
    "active_deadline",
    *("namespace", "labels", "owner", "gang", "priority", "preempts", "count_finished"),  # how it stands to other pods
    *("gates", "unsupported", "unfenced", "terminating", "finished"),  # whether it counts, or may be placed, at all
)
_requirements, _fit_fields = attrgetter(*_REQUIREMENTS), attrgetter(*FIT_FIELDS)


class Pod(Object, frozen=True, kw_only=True):
    uid: str  # in files that give none, the pod's key
    version: str = ""  # resourceVersion
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}  # only those that a scheduler, autoscaler or descheduler reads
    shape: Shape = Shape()
    demand: Requests = Requests()
    claims: tuple[Claim, ...] = ()
    disks: tuple[Disk, ...] = ()
    resource_claims: tuple[PodResourceClaim, ...] = ()
    extended_resource_claim: str = ""  # the ResourceClaim that a scheduler made for its extended resources
    owner: Owner | None = None

    scheduler_name: str = "default-scheduler"
    priority: int = 0
    priority_class: str = ""
    preempts: bool = True  # False for `preemptionPolicy: Never`
    gates: tuple[str, ...] = ()
    gang: Gang | None = None
    count_finished: float = 0.0  # seconds, from `berth.dev/count-finished`
    active_deadline: int = 0  # `activeDeadlineSeconds`; 0 if it has none
    unsupported: tuple[str, ...] = ()  # why berth must not place this pod
    unknown_fields: tuple[str, ...] = ()  # paths of fields that may bear on scheduling, and were not taken into account

    node_name: str = ""
    allocations: tuple[Allocation, ...] = ()  # of a bound pod, from its annotation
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
    local_storage_in_memory: bool = False  # all of it
    mirror: bool = False
    restarts: int = 0
    init_restarts: int = 0
    reasons: tuple[str, ...] = ()  # the pod's own, and those of its waiting and terminated containers
    init_reasons: tuple[str, ...] = ()
    exit_codes: tuple[int, ...] = ()
    init_exit_codes: tuple[int, ...] = ()
    ephemeral_reasons: tuple[str, ...] = ()
    conditions: bytes = b""  # of a bound pod; `unpack_conditions` reads them

    @property
    def uid_as_claim_owner(self) -> str:
        """Empty for a pod with no ephemeral claim, whose UID bears on nothing."""
        return self.uid if any(claim.ephemeral for claim in self.claims) else ""

    @property
    def volume_claim_keys(self) -> list[str]:
        return [f"{self.namespace}/{claim.name}" for claim in self.claims]

    @property
    def resource_claim_keys(self) -> set[str]:
        """Of the ResourceClaims that its spec or its status names."""
        names = {self.extended_resource_claim, *(entry.claim for entry in self.resource_claims)}
        return {f"{self.namespace}/{name}" for name in names if name}

    @property
    def belongs_to_its_node(self) -> bool:
        return self.mirror or bool(self.owner and self.owner.kind in ("DaemonSet", "Node"))

    @property
    def workload(self) -> tuple[str, str]:
        """The kind and name of its controller, or its own. A Deployment stands for all of its ReplicaSets."""
        if self.owner is None:
            return "Pod", self.name
        kind, name, revision = self.owner.kind, self.owner.name, self.labels.get("pod-template-hash")
        if kind == "ReplicaSet" and revision and name.endswith(f"-{revision}"):
            return "Deployment", name.removesuffix(f"-{revision}")
        return kind, name

    @property
    def finished(self) -> bool:
        return self.phase in FINISHED_PHASES

    @property
    def pending(self) -> bool:
        return not self.node_name and self.phase not in FINISHED_PHASES

    @property
    def active(self) -> bool:
        """Whether its controller counts it, with a node or without."""
        return not (self.terminating or self.phase in FINISHED_PHASES)

    @property
    def runs(self) -> bool:
        """Whether it has a node, and is staying."""
        return bool(self.node_name) and self.active

    @property
    def gang_key(self) -> GangKey | None:
        return (self.namespace, self.gang.name) if self.gang else None

    @property
    def requirements_digest(self) -> int:
        """Changes whenever a node that was chosen for the pod might no longer do."""
        # Claims come last, and only if there are any, so that every release gives other pods the same digest.
        requirements = *_requirements(self), *self.resource_claims
        return int.from_bytes(short_digest(msgpack.encode(requirements), 7))

    def fits_like(self, other: Pod) -> bool:
        """Whether nothing differs, but perhaps the node, that bears on where the pod and others fit."""
        return bool(_fit_fields(self) == _fit_fields(other))

    def without_spread_or_affinity(self) -> Pod:
        """For asking about one node in a plan: those rules may rest on nodes and pods that are still to come."""
        return replace(self, shape=replace(self.shape, spread=(), affinity=()))

    def with_new_claims(self) -> Pod:
        """Without the resource claims that were made for this very pod."""
        if not (self.resource_claims or self.extended_resource_claim):
            return self
        entries = tuple(entry.for_a_new_pod() for entry in self.resource_claims)
        return replace(self, resource_claims=entries, extended_resource_claim="")

    def replacement(self) -> Pod:
        """The pod that a controller would make in this one's place."""
        return replace(
            self.with_new_claims(),
            node_name="",
            nominated_node="",
            allocations=(),
            phase="Pending",
            started=0.0,
            ready=False,
            conditions=b"",
            terminating=False,
        )

    def at_version(self, version: str) -> Pod:
        return replace(self, version=version)
