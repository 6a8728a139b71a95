"""PodLifeTime: pods that meet all of the criteria that are given, of age, state, conditions, exit code and owner."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta

from berth.model.errors import BadInput
from berth.model.pod import Pod
from berth.model.strict import Strict
from berth.model.wire.pod_conditions import PodCondition, unpack_conditions
from berth.moves.policy_schema import NameFilter
from berth.rebalancer.strategies.base import Strategy, Violation
from berth.rebalancer.strategies.lifecycle import StateArgs

Seconds = Annotated[int, Meta(ge=0)]

# What a sound pod passes through.
_STATES_OF_A_START = {"Pending", "ContainerCreating", "PodInitializing", "Running"}
_CONDITIONS_OF_A_START = (
    *(PodCondition(kind, "True") for kind in ("PodScheduled", "Initialized", "ContainersReady", "Ready")),
    *(PodCondition(kind, "False", "ContainersNotReady") for kind in ("ContainersReady", "Ready")),
    *(PodCondition("PodReadyToStartContainers", status) for status in ("True", "False")),
    PodCondition("Initialized", "False", "ContainersNotInitialized"),
)


class ConditionFilter(Strict, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    min_time_since_last_transition_seconds: Seconds | None = None

    def __post_init__(self) -> None:
        if not (self.type or self.status or self.reason) and self.min_time_since_last_transition_seconds is None:
            raise BadInput("give type, status, reason or minTimeSinceLastTransitionSeconds")

    def describes(self, condition: PodCondition) -> bool:
        pairs = (self.type, condition.type), (self.status, condition.status), (self.reason, condition.reason)
        return all(wanted in ("", actual) for wanted, actual in pairs)

    def matches(self, condition: PodCondition, now: float) -> bool:
        wait = self.min_time_since_last_transition_seconds
        return self.describes(condition) and (wait is None or 0 < condition.since <= now - wait)


class LifeTimeArgs(StateArgs, frozen=True):
    max_pod_life_time_seconds: Seconds | None = None
    conditions: tuple[ConditionFilter, ...] = ()
    exit_codes: tuple[int, ...] = ()
    owner_kinds: NameFilter = NameFilter()
    including_ephemeral_containers: bool = False

    def __post_init__(self) -> None:
        if self.max_pod_life_time_seconds is None and not (self.states or self.conditions or self.exit_codes):
            raise BadInput("give maxPodLifeTimeSeconds, states, conditions or exitCodes")

    def states_of(self, pod: Pod) -> set[str]:
        return super().states_of(pod).union(pod.ephemeral_reasons if self.including_ephemeral_containers else ())


class PodLifeTime(Strategy):
    Args = LifeTimeArgs
    args: LifeTimeArgs

    @staticmethod
    def doubts(args: LifeTimeArgs) -> list[str]:
        at_once = (wanted for wanted in args.conditions if not wanted.min_time_since_last_transition_seconds)
        by_conditions = any(wanted.describes(usual) for wanted in at_once for usual in _CONDITIONS_OF_A_START)
        matches_a_new_pod = (
            args.max_pod_life_time_seconds is None
            and not args.exit_codes
            and (not args.states or _STATES_OF_A_START.intersection(args.states))
            and (not args.conditions or by_conditions)
        )
        endless = "PodLifeTime matches pods that have just started, so it would evict each replacement too"
        return [f"{endless}: give maxPodLifeTimeSeconds"] if matches_a_new_pod else []

    def missing_data(self) -> list[str]:
        if not self.args.conditions:
            return []
        bound = [resident.pod for resident in self.context.running if resident.pod.node_name] + self.context.finished
        if not bound or any(pod.conditions for pod in bound):
            return []
        return ["PodLifeTime has conditions, and no pod has any: a watcher stores them only with --pod-conditions"]

    def violations(self) -> Iterator[Violation]:
        finished = [(pod, pod.node_name) for pod in self.context.finished if self.covers(pod)]
        due = [(pod, node) for pod, node in (*self.pods(), *finished) if self._is_due(pod)]
        for pod, node in sorted(due, key=lambda entry: entry[0].created):
            yield Violation(pod, node)

    def _is_due(self, pod: Pod) -> bool:
        args, now = self.args, self.context.now
        if args.max_pod_life_time_seconds is not None and not 0 < pod.created < now - args.max_pod_life_time_seconds:
            return False
        exit_codes = {*pod.exit_codes, *(pod.init_exit_codes if args.including_init_containers else ())}
        if args.exit_codes and exit_codes.isdisjoint(args.exit_codes):
            return False
        if not args.owner_kinds.covers(pod.owner.kind if pod.owner else ""):
            return False
        return args.admit(pod) and (not args.conditions or self._has_a_condition(pod))

    def _has_a_condition(self, pod: Pod) -> bool:
        conditions, now = unpack_conditions(pod.conditions), self.context.now
        return any(wanted.matches(condition, now) for wanted in self.args.conditions for condition in conditions)
