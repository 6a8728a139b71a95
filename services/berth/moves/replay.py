"""Carries out moves in the engine's cluster as the scheduler would see them. Every plan is checked in this way."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from berth.engine.engine import Engine
from berth.engine.state.ephemeral_claims import renew_ephemeral_claims
from berth.model.decision import ExtenderResults, Placed
from berth.model.pod import Pod
from berth.moves.replacing import WITHOUT_DISPLACING

AskExtenders = Callable[[Pod], ExtenderResults | None]  # about the pod as given, on the cluster as it then is


class Replayed(NamedTuple):
    pending: list[Placed]
    replacements: list[Placed]


class Refused(NamedTuple):
    why: str


def replay(
    engine: Engine,
    pending: Sequence[Pod],
    evicted: Sequence[Pod],
    targets: Mapping[str, str],
    now: float,
    ask_extenders: AskExtenders = lambda _: None,
) -> Replayed | Refused:
    """The evicted pods go, and the pending pods and the replacements take their `targets`, which are by UID.

    If any is refused, nothing changes.
    """
    # Unlike anti-affinity, a pod's spread constraints do not bind later pods, which could restore the skew behind it.
    pending_go_last = has_hard_spread(pending)
    turns = pending, [pod.replacement() for pod in evicted]
    with engine.cluster.what_if() as trial:
        for pod in evicted:
            engine.cluster.remove_pod(pod.uid)
            renew_ephemeral_claims(engine.cluster, pod)
        placed: list[list[Placed]] = []
        for pods in reversed(turns) if pending_go_last else turns:
            results = {pod.uid: answer for pod in pods if (answer := ask_extenders(pod))}
            options = replace(WITHOUT_DISPLACING, hints=targets, only_hints=True, extender_results=results)
            placed.append([])
            for decision in engine.plan(pods, now, options):
                if not isinstance(decision, Placed):
                    return Refused(f"{decision.pod.key} is refused: {decision.message}")
                if decision.node != targets[decision.pod.uid]:
                    return Refused(f"{decision.pod.key} would not go to {targets[decision.pod.uid]}")
                placed[-1].append(decision)
        trial.keep()
    return Replayed(*reversed(placed)) if pending_go_last else Replayed(*placed)


def has_hard_spread(pods: Sequence[Pod]) -> bool:
    return any(rule.hard for pod in pods for rule in pod.shape.spread)
