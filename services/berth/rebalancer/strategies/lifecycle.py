"""Pods that should be replaced or cleared away, wherever they are."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta

from berth.model.pod import Pod
from berth.moves.policy_schema import Scoped
from berth.rebalancer.strategies.base import Strategy, Violation


class StateArgs(Scoped, frozen=True):
    states: tuple[str, ...] = ()
    including_init_containers: bool = False

    def states_of(self, pod: Pod) -> set[str]:
        return {pod.phase, *pod.reasons, *(pod.init_reasons if self.including_init_containers else ())}

    def admit(self, pod: Pod) -> bool:
        return not self.states or not self.states_of(pod).isdisjoint(self.states)


class RestartArgs(StateArgs, frozen=True, kw_only=True):
    pod_restart_threshold: Annotated[int, Meta(ge=1)]


class RemovePodsHavingTooManyRestarts(Strategy):
    Args = RestartArgs

    def violations(self) -> Iterator[Violation]:
        for pod, node in self.pods():
            restarts = pod.restarts + (pod.init_restarts if self.args.including_init_containers else 0)
            if restarts >= self.args.pod_restart_threshold and self.args.admit(pod):
                yield Violation(pod, node)


class FailedArgs(Scoped, frozen=True):
    exclude_owner_kinds: tuple[str, ...] = ()
    min_pod_lifetime_seconds: Annotated[int, Meta(ge=0)] = 3600
    reasons: tuple[str, ...] = ()
    exit_codes: tuple[int, ...] = ()
    including_init_containers: bool = False


class RemoveFailedPods(Strategy):
    Args = FailedArgs

    def violations(self) -> Iterator[Violation]:
        args, with_init = self.args, self.args.including_init_containers
        for pod in self.context.finished:
            reasons = {*pod.reasons, *(pod.init_reasons if with_init else ())}
            codes = {*pod.exit_codes, *(pod.init_exit_codes if with_init else ())}
            if (
                pod.phase == "Failed"
                and self.covers(pod)
                and self.context.now - pod.created >= args.min_pod_lifetime_seconds
                and not (pod.owner and pod.owner.kind in args.exclude_owner_kinds)
                and (not args.reasons or reasons.intersection(args.reasons))
                and (not args.exit_codes or codes.intersection(args.exit_codes))
            ):
                yield Violation(pod, pod.node_name)
