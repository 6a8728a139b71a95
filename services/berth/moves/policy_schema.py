"""A `DeschedulerPolicy` (descheduler/v1alpha2) as it is written, and what it says of MakeRoomForPending."""

from __future__ import annotations

from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from berth.model.config import PluginConfig
from berth.model.errors import BadInput
from berth.model.strict import Strict, convert
from berth.model.wire.selectors import LabelSelector
from berth.moves.limits import EvictionLimits
from berth.moves.protections import EvictorArgs

API_VERSION = "descheduler/v1alpha2"
EVICTOR = "DefaultEvictor"
MAKE_ROOM = "MakeRoomForPending"
Limit = Annotated[int, Meta(ge=0)] | None


class Names(Strict, frozen=True):
    enabled: tuple[str, ...] = ()
    disabled: tuple[str, ...] = ()


class Points(Strict, frozen=True):
    deschedule: Names = Names()
    balance: Names = Names()
    filter: Names = Names()
    pre_eviction_filter: Names = Names()
    preevictionfilter: Names = Names()
    presort: Names = Names()
    sort: Names = Names()


class ProfileJson(Strict, frozen=True):
    name: str = ""
    plugin_config: tuple[PluginConfig, ...] = ()
    plugins: Points = Points()


class PolicyJson(Strict, frozen=True):
    api_version: str = API_VERSION
    kind: str = ""
    metadata: dict[str, Any] = {}
    profiles: tuple[ProfileJson, ...] = ()
    node_selector: str = ""
    max_no_of_pods_to_evict_per_node: Limit = None
    max_no_of_pods_to_evict_per_namespace: Limit = None
    max_no_of_pods_to_evict_total: Limit = None
    eviction_failure_event_notification: bool | None = None
    grace_period_seconds: int | None = None
    metrics_collector: dict[str, Any] | None = None
    metrics_providers: tuple[dict[str, Any], ...] | None = None

    @property
    def limits(self) -> EvictionLimits:
        return EvictionLimits(
            self.max_no_of_pods_to_evict_per_node,
            self.max_no_of_pods_to_evict_per_namespace,
            self.max_no_of_pods_to_evict_total,
        )


class NameFilter(Strict, frozen=True):
    """Of namespaces, or of owners' kinds."""

    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.include and self.exclude:
            raise BadInput("give include or exclude, not both")

    def covers(self, name: str) -> bool:
        return name in self.include if self.include else name not in self.exclude


class Scoped(Strict, frozen=True):
    namespaces: NameFilter = NameFilter()
    label_selector: LabelSelector | None = None


class MakeRoomArgs(Scoped, frozen=True):
    """`namespaces` and `labelSelector` choose the pods that may be moved."""

    max_moves: Annotated[int, Meta(ge=1)] = 16  # for each pending pod that they let run
    min_pending_seconds: Annotated[int, Meta(ge=0)] = 0


class MakeRoomRules(NamedTuple):
    args: MakeRoomArgs = MakeRoomArgs()
    evictor: EvictorArgs = EvictorArgs()


def make_room_rules(policy: PolicyJson) -> tuple[MakeRoomRules, ...]:
    """Of each profile that enables the strategy."""
    return tuple(
        MakeRoomRules(args_of(profile, MAKE_ROOM, MakeRoomArgs), args_of(profile, EVICTOR, EvictorArgs))
        for profile in policy.profiles
        if any(
            MAKE_ROOM in names.enabled and MAKE_ROOM not in names.disabled
            for names in (profile.plugins.deschedule, profile.plugins.balance)
        )
    )


def args_of(profile: ProfileJson, name: str, kind: type[Any]) -> Any:
    given = next((entry.args for entry in profile.plugin_config if entry.name == name), {})
    try:
        return convert({key: value for key, value in given.items() if key not in ("apiVersion", "kind")}, kind)
    except BadInput as error:
        raise error.within(f"profile {profile.name}", name) from None
