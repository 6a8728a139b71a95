"""`DeschedulerPolicy` (descheduler/v1alpha2)."""

from __future__ import annotations

from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from berth.model.config import PluginConfig
from berth.model.errors import BadInput, suggestion
from berth.model.selectors import Selector, parse_selector
from berth.model.strict import Strict, convert
from berth.rebalancer.protections import EvictorArgs
from berth.rebalancer.strategies import STRATEGIES
from berth.rebalancer.strategies.base import Strategy

API_VERSION = "descheduler/v1alpha2"
_EVICTOR = "DefaultEvictor"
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


class Step(NamedTuple):
    strategy: type[Strategy]
    args: Any
    evictor: EvictorArgs


class Policy(NamedTuple):
    steps: tuple[Step, ...] = ()  # all that deschedule, then all that balance
    nodes: Selector = Selector()
    per_node: int | None = None
    per_namespace: int | None = None
    total: int | None = None
    evictor: EvictorArgs = EvictorArgs()  # for evictions that a TASPolicy asks for
    warnings: tuple[str, ...] = ()


def parse_policy(origin: str, document: Any) -> Policy:
    try:
        if document.get("apiVersion") != API_VERSION:
            raise BadInput(f"expected {API_VERSION}, got {document.get('apiVersion')!r}", "apiVersion")
        written = convert(document, PolicyJson)
        steps = tuple(
            step
            for point in ("deschedule", "balance")
            for profile in written.profiles
            for step in _steps(profile, point)
        )
        evictors = [_args(profile, _EVICTOR, EvictorArgs) for profile in written.profiles]
        unused = {
            "gracePeriodSeconds has no effect: each pod gets its own": written.grace_period_seconds,
            "metricsCollector has no effect: use --metrics-source": written.metrics_collector,
            "metricsProviders has no effect: use --metrics-source": written.metrics_providers,
            "evictionFailureEventNotification has no effect": written.eviction_failure_event_notification,
        }
        return Policy(
            steps,
            parse_selector(written.node_selector),
            written.max_no_of_pods_to_evict_per_node,
            written.max_no_of_pods_to_evict_per_namespace,
            written.max_no_of_pods_to_evict_total,
            next(iter(evictors), EvictorArgs()),
            tuple(warning for warning, value in unused.items() if value is not None),
        )
    except BadInput as error:
        raise error.within(origin, "DeschedulerPolicy") from None


def _steps(profile: ProfileJson, point: str) -> list[Step]:
    names: Names = getattr(profile.plugins, point)
    for name in (*names.enabled, *(entry.name for entry in profile.plugin_config if entry.name != _EVICTOR)):
        if name not in STRATEGIES:
            raise BadInput(f'unknown strategy "{name}"{suggestion(name, STRATEGIES)}', f"profile {profile.name}")
    wanted = (STRATEGIES[name] for name in names.enabled if name not in names.disabled)
    return [
        Step(strategy, _args(profile, strategy.__name__, strategy.Args), _args(profile, _EVICTOR, EvictorArgs))
        for strategy in wanted
    ]


def _args(profile: ProfileJson, name: str, kind: type[Any]) -> Any:
    given = next((entry.args for entry in profile.plugin_config if entry.name == name), {})
    try:
        return convert({key: value for key, value in given.items() if key not in ("apiVersion", "kind")}, kind)
    except BadInput as error:
        raise error.within(f"profile {profile.name}", name) from None
