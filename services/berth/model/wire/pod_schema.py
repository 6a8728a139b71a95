"""A Pod's fields. Commands, arguments and environment values are never decoded."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, field

from berth.model.errors import suggestion
from berth.model.quantity import Quantity
from berth.model.wire.base import UNKNOWN_FIELDS, Condition, Metadata, Resource, Wire
from berth.model.wire.pod_claims import ClaimStatusJson, PodClaimJson
from berth.model.wire.pod_volumes import Volume
from berth.model.wire.rules import Affinity, SpreadConstraint, Toleration

Int32 = Annotated[int, Meta(ge=-(2**31), lt=2**31)]
PortNumber = Annotated[int, Meta(ge=0, le=65535)]
PreemptionPolicy = Literal["PreemptLowerPriority", "Never"]


class Resources(Wire):
    unread = "claims"

    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}


class Port(Wire):
    unread = "name"

    container_port: PortNumber = 0
    host_port: PortNumber = 0
    protocol: Literal["", "TCP", "UDP", "SCTP"] = ""
    host_ip: str = field(default="", name="hostIP")


class RuntimeSettings(Wire):
    """Settings for the kubelet. A new one often needs a feature that the node must declare; a misspelt one does not."""

    @classmethod
    def may_matter(cls, unknown_field: str) -> bool:
        return not suggestion(unknown_field, (cls.unread or "").split(), cutoff=0.8)


class SecurityContext(RuntimeSettings):
    """Of a pod or a container, since charts often mix up the two."""

    unread = """capabilities privileged seLinuxOptions windowsOptions runAsUser runAsGroup runAsNonRoot
        readOnlyRootFilesystem allowPrivilegeEscalation procMount supplementalGroups supplementalGroupsPolicy fsGroup
        sysctls fsGroupChangePolicy seccompProfile appArmorProfile seLinuxChangePolicy"""


class VolumeMount(RuntimeSettings):
    unread = "name readOnly mountPath subPath mountPropagation subPathExpr recursiveReadOnly"

    bind_mount_options: tuple[str, ...] = ()


class RestartRule(Wire):
    unread = "exitCodes"

    action: str = ""


class Container(Wire):
    unread = """command args workingDir envFrom env resizePolicy volumeDevices livenessProbe readinessProbe
        startupProbe lifecycle terminationMessagePath terminationMessagePolicy imagePullPolicy stdin stdinOnce tty"""

    name: str = ""
    image: str = ""
    resources: Resources = field(default_factory=Resources)
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] = ()
    volume_mounts: tuple[VolumeMount, ...] = ()
    security_context: SecurityContext | None = None

    @property
    def sidecar(self) -> bool:
        """Whether, as an init container, it keeps running."""
        return self.restart_policy == "Always"


class Named(Wire):
    name: str


class SchedulingGroup(Wire):
    unread = ""

    pod_group_name: str = ""


class PodSpec(Wire):
    unread = """ephemeralContainers restartPolicy terminationGracePeriodSeconds dnsPolicy
        serviceAccountName serviceAccount automountServiceAccountToken hostPID hostIPC shareProcessNamespace
        imagePullSecrets hostname subdomain hostAliases dnsConfig readinessGates enableServiceLinks
        setHostnameAsFQDN os hostnameOverride evictionResponders"""

    containers: Annotated[tuple[Container, ...], Meta(min_length=1)]
    init_containers: tuple[Container, ...] = ()
    resources: Resources | None = None
    overhead: dict[str, Quantity] | None = None
    runtime_class_name: str = ""
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[PodClaimJson, ...] = ()
    host_network: bool = False
    host_users: bool = True
    security_context: SecurityContext | None = None
    active_deadline_seconds: int | None = None

    node_name: str = ""
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()

    scheduler_name: str = ""
    priority: Int32 | None = None
    priority_class_name: str = ""
    preemption_policy: PreemptionPolicy | None = None
    scheduling_gates: tuple[Named, ...] = ()
    scheduling_group: SchedulingGroup | None = None

    unknown_fields: tuple[str, ...] = field(default=(), name=UNKNOWN_FIELDS)


class StateDetail(Wire):
    reason: str = ""
    exit_code: int = 0
    finished_at: datetime | None = None


class ContainerState(Wire):
    waiting: StateDetail | None = None
    terminated: StateDetail | None = None


class ContainerStatus(Wire):
    name: str = ""
    restart_count: int = 0
    state: ContainerState = field(default_factory=ContainerState)
    resources: Resources | None = None
    allocated_resources: dict[str, Quantity] = {}


class PodStatus(Wire):
    unread = "observedGeneration message hostIP hostIPs podIP podIPs qosClass resize volumeHealth"

    phase: Literal["", "Pending", "Running", "Succeeded", "Failed", "Unknown"] = ""
    reason: str = ""
    nominated_node_name: str = ""
    start_time: datetime | None = None
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    ephemeral_container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[ClaimStatusJson, ...] = ()
    extended_resource_claim_status: ClaimStatusJson | None = None
    resources: Resources | None = None  # of the pod as a whole: what it runs with,
    allocated_resources: dict[str, Quantity] | None = None  # and what the node has granted

    @classmethod
    def may_matter(cls, unknown_field: str) -> bool:
        """A status bears on other pods only by saying what this one holds."""
        return "resource" in unknown_field.lower()


class PodJson(Resource, kw_only=True):
    unread = ""

    spec: PodSpec
    status: PodStatus | None = None


class PodTemplate(Wire):
    unread = ""

    spec: PodSpec
    metadata: Metadata = field(default_factory=Metadata)
