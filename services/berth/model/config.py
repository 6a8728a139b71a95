"""`KubeSchedulerConfiguration`, decoded. Plugin names and arguments are checked where the plugins are built."""

from __future__ import annotations

from typing import Annotated, Any

from msgspec import UNSET, Meta, UnsetType, field
from msgspec.structs import replace

from berth.model.duration import parse_duration
from berth.model.errors import BadInput
from berth.model.strict import Strict, convert

API_VERSION = "kubescheduler.config.k8s.io/v1"
DEFAULT_SCHEDULER_NAME = "berth"

Positive = Annotated[int, Meta(ge=1)]


class PluginRef(Strict, frozen=True):
    name: str
    weight: Annotated[int, Meta(ge=0, le=10_000)] = 0


class PluginSet(Strict, frozen=True):
    enabled: tuple[PluginRef, ...] = ()
    disabled: tuple[PluginRef, ...] = ()


class Plugins(Strict, frozen=True):
    multi_point: PluginSet = PluginSet()
    pre_enqueue: PluginSet = PluginSet()
    queue_sort: PluginSet = PluginSet()
    pre_filter: PluginSet = PluginSet()
    filter: PluginSet = PluginSet()
    post_filter: PluginSet = PluginSet()
    pre_score: PluginSet = PluginSet()
    score: PluginSet = PluginSet()
    reserve: PluginSet = PluginSet()
    permit: PluginSet = PluginSet()
    pre_bind: PluginSet = PluginSet()
    bind: PluginSet = PluginSet()
    post_bind: PluginSet = PluginSet()

    # kube-scheduler's extension points for PodGroups. While unset they are not sent to clients, which may be older.
    placement_generate: PluginSet | UnsetType = UNSET
    placement_feasible: PluginSet | UnsetType = UNSET
    placement_score: PluginSet | UnsetType = UNSET
    pod_group_post_filter: PluginSet | UnsetType = UNSET

    @property
    def for_pod_groups(self) -> dict[str, PluginSet]:
        """Those of the extension points for PodGroups that name a plugin."""
        points = {
            "placementGenerate": self.placement_generate,
            "placementFeasible": self.placement_feasible,
            "placementScore": self.placement_score,
            "podGroupPostFilter": self.pod_group_post_filter,
        }
        return {name: plugins for name, plugins in points.items() if plugins is not UNSET and plugins != PluginSet()}


class PluginConfig(Strict, frozen=True):
    name: str
    args: dict[str, Any] = {}


class ProfileConfig(Strict, frozen=True):
    scheduler_name: str = DEFAULT_SCHEDULER_NAME
    plugins: Plugins = Plugins()
    plugin_config: tuple[PluginConfig, ...] = ()
    percentage_of_nodes_to_score: Annotated[int, Meta(ge=0, le=100)] = 0


class ManagedResource(Strict, frozen=True):
    name: str
    ignored_by_scheduler: bool = False


class ExtenderTls(Strict, frozen=True):
    insecure: bool = False
    server_name: str = ""
    cert_file: str = ""
    key_file: str = ""
    ca_file: str = ""
    cert_data: bytes = b""
    key_data: bytes = b""
    ca_data: bytes = b""


class Extender(Strict, frozen=True):
    url_prefix: str
    filter_verb: str = ""
    preempt_verb: str = ""
    prioritize_verb: str = ""
    bind_verb: str = ""
    weight: int = 0
    enable_https: bool = field(default=False, name="enableHTTPS")
    tls_config: ExtenderTls | None = None
    http_timeout: str = "5s"
    node_cache_capable: bool = False
    managed_resources: tuple[ManagedResource, ...] = ()
    ignorable: bool = False

    def __post_init__(self) -> None:
        if self.prioritize_verb and self.weight <= 0:
            raise BadInput("an extender with a prioritizeVerb needs a positive weight")
        parse_duration(self.http_timeout)

    @property
    def timeout(self) -> float:
        return parse_duration(self.http_timeout) or 5.0


class Config(Strict, frozen=True):
    api_version: str = API_VERSION
    kind: str = "KubeSchedulerConfiguration"
    profiles: tuple[ProfileConfig, ...] = (ProfileConfig(),)
    extenders: tuple[Extender, ...] = ()
    pod_initial_backoff_seconds: Positive = 1
    pod_max_backoff_seconds: Positive = 10
    percentage_of_nodes_to_score: Annotated[int, Meta(ge=0, le=100)] = 0

    # Settings of the kube-scheduler process, which mean nothing to berth.
    parallelism: int | UnsetType = UNSET
    leader_election: dict[str, Any] | UnsetType = UNSET
    client_connection: dict[str, Any] | UnsetType = UNSET
    enable_profiling: bool | UnsetType = UNSET
    enable_contention_profiling: bool | UnsetType = UNSET
    delay_cache_until_active: bool | UnsetType = UNSET

    @property
    def scheduler_names(self) -> tuple[str, ...]:
        return tuple(profile.scheduler_name for profile in self.profiles)

    @property
    def ignored_resources(self) -> frozenset[str]:
        """Resources that an extender accounts for in the scheduler's place."""
        managed = (resource for extender in self.extenders for resource in extender.managed_resources)
        return frozenset(resource.name for resource in managed if resource.ignored_by_scheduler)

    def confined_to(self, selector: str) -> Config:
        """With the NodePool plugin in every profile, unless the selector is empty."""

        def confined(profile: ProfileConfig) -> ProfileConfig:
            filters = replace(profile.plugins.filter, enabled=(*profile.plugins.filter.enabled, PluginRef("NodePool")))
            args = (*profile.plugin_config, PluginConfig("NodePool", {"selector": selector}))
            return replace(profile, plugins=replace(profile.plugins, filter=filters), plugin_config=args)

        return replace(self, profiles=tuple(map(confined, self.profiles))) if selector else self

    def without_secrets(self) -> Config:
        """What a client needs in order to answer as the server would, short of calling its extenders."""
        hidden = (replace(extender, url_prefix="hidden", tls_config=None) for extender in self.extenders)
        return replace(self, extenders=tuple(hidden))

    @property
    def warnings(self) -> list[str]:
        """One line for each setting that has no effect in berth."""
        unused = {
            "parallelism": (self.parallelism, "berth evaluates all nodes at once; use --workers"),
            "leaderElection": (self.leader_election, "berth's services hold leases of their own"),
            "clientConnection": (self.client_connection, "use --kubeconfig; berth follows the server's throttling"),
            "enableProfiling": (self.enable_profiling, "berth has no pprof endpoint"),
            "enableContentionProfiling": (self.enable_contention_profiling, "berth has no pprof endpoint"),
            "delayCacheUntilActive": (self.delay_cache_until_active, "berth has no standby cache"),
        }
        lines = [f"{name} has no effect: {why}" for name, (value, why) in unused.items() if value is not UNSET]
        shares = {
            self.percentage_of_nodes_to_score,
            *(profile.percentage_of_nodes_to_score for profile in self.profiles),
        }
        if shares - {0, 100}:
            lines.append("percentageOfNodesToScore has no effect: berth scores every node")
        for profile in self.profiles:
            lines += [
                f"plugins.{point} has no effect: berth places PodGroups without plugins of their own"
                for point in profile.plugins.for_pod_groups
            ]
        return lines


def parse_config(document: object) -> Config:
    """Check and decode a configuration that has been read from YAML or JSON."""
    if not isinstance(document, dict):
        raise BadInput("expected a KubeSchedulerConfiguration object")
    for name, wanted in (("kind", "KubeSchedulerConfiguration"), ("apiVersion", API_VERSION)):
        if document.get(name) != wanted:
            raise BadInput(f"expected {wanted}, got {document.get(name)!r}", name)
    config = convert({name: value for name, value in document.items() if value != []}, Config)
    if repeated := [name for name in config.scheduler_names if config.scheduler_names.count(name) > 1]:
        raise BadInput(f'two profiles have the schedulerName "{repeated[0]}"', "profiles")
    if config.pod_max_backoff_seconds < config.pod_initial_backoff_seconds:
        raise BadInput("must not be less than podInitialBackoffSeconds", "podMaxBackoffSeconds")
    if sum(bool(extender.bind_verb) for extender in config.extenders) > 1:
        raise BadInput("only one extender may have a bindVerb", "extenders")
    return config
