"""`DeschedulerPolicy` (descheduler/v1alpha2)."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from berth.manifests.reader import Reader
from berth.model.errors import BadInput, suggestion
from berth.model.selectors import Selector, parse_selector
from berth.model.strict import convert
from berth.moves.limits import EvictionLimits
from berth.moves.policy_schema import (
    API_VERSION,
    EVICTOR,
    MAKE_ROOM,
    MakeRoomRules,
    Names,
    PolicyJson,
    ProfileJson,
    args_of,
    make_room_rules,
)
from berth.moves.protections import EvictorArgs
from berth.rebalancer.strategies import STRATEGIES
from berth.rebalancer.strategies.base import Strategy


class StrategyConfig(NamedTuple):
    strategy: type[Strategy]
    args: Any
    evictor: EvictorArgs


class Policy(NamedTuple):
    strategies: tuple[StrategyConfig, ...] = ()  # all that deschedule, then all that balance
    nodes: Selector = Selector()
    limits: EvictionLimits = EvictionLimits()
    evictor: EvictorArgs = EvictorArgs()  # for evictions that a TASPolicy asks for
    warnings: tuple[str, ...] = ()
    make_room: tuple[MakeRoomRules, ...] = ()

    @property
    def priority_classes(self) -> set[str]:
        """Those that its thresholds name."""
        evictors = (
            self.evictor,
            *(config.evictor for config in self.strategies),
            *(rules.evictor for rules in self.make_room),
        )
        return {evictor.priority_threshold.name for evictor in evictors} - {""}


def read_policy(path: Path) -> Policy:
    (reader := Reader()).read_path(path)
    if not reader.policies:
        raise BadInput("it holds no DeschedulerPolicy", str(path))
    return parse_policy(*reader.policies[-1])


def parse_policy(origin: str, document: Any) -> Policy:
    try:
        if document.get("apiVersion") != API_VERSION:
            raise BadInput(f"expected {API_VERSION}, got {document.get('apiVersion')!r}", "apiVersion")
        written = convert(document, PolicyJson)
        strategies = tuple(
            config
            for point in ("deschedule", "balance")
            for profile in written.profiles
            for config in _enabled_at(profile, point)
        )
        doubts = [doubt for config in strategies for doubt in config.strategy.doubts(config.args)]
        evictors = [args_of(profile, EVICTOR, EvictorArgs) for profile in written.profiles]
        unused = {
            "gracePeriodSeconds has no effect: each pod gets its own": written.grace_period_seconds,
            "metricsCollector has no effect: use --metrics-source": written.metrics_collector,
            "metricsProviders has no effect: use --metrics-source": written.metrics_providers,
            "evictionFailureEventNotification has no effect": written.eviction_failure_event_notification,
        }
        return Policy(
            strategies,
            parse_selector(written.node_selector),
            written.limits,
            next(iter(evictors), EvictorArgs()),
            (*(warning for warning, value in unused.items() if value is not None), *dict.fromkeys(doubts)),
            make_room_rules(written),
        )
    except BadInput as error:
        raise error.within(origin, "DeschedulerPolicy") from None


def _enabled_at(profile: ProfileJson, point: str) -> list[StrategyConfig]:
    names: Names = getattr(profile.plugins, point)
    known = (*STRATEGIES, MAKE_ROOM)
    for name in (*names.enabled, *(entry.name for entry in profile.plugin_config if entry.name != EVICTOR)):
        if name not in known:
            raise BadInput(f'unknown strategy "{name}"{suggestion(name, known)}', f"profile {profile.name}")
    wanted = (STRATEGIES[name] for name in names.enabled if name not in (*names.disabled, MAKE_ROOM))
    return [
        StrategyConfig(
            strategy, args_of(profile, strategy.__name__, strategy.Args), args_of(profile, EVICTOR, EvictorArgs)
        )
        for strategy in wanted
    ]
