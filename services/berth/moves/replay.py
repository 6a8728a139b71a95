"""Carries out moves in the engine's cluster as the scheduler would see them. Every plan is checked in this way."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from berth.engine.engine import Engine
from berth.engine.placement.options import Options
from berth.model.decision import ExtenderResults, Placed
from berth.model.pod import Pod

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
    """The evicted pods go, and then the pending pods and the replacements take their `targets`, which are by UID.

    If any is refused, nothing changes.
    """
    with engine.cluster.what_if() as trial:
        for pod in evicted:
            engine.cluster.remove_pod(pod.uid)
        placed: list[list[Placed]] = []
        for pods in (pending, [pod.replacement() for pod in evicted]):
            options = Options(
                hints=targets,
                only_hints=True,
                preempt=False,
                take_reservations=False,
                use_own_reservation=False,
                extender_results={pod.uid: results for pod in pods if (results := ask_extenders(pod))},
            )
            placed.append([])
            for decision in engine.plan(pods, now, options):
                if not isinstance(decision, Placed):
                    return Refused(f"{decision.pod.key} is refused: {decision.message}")
                if decision.node != targets[decision.pod.uid]:
                    return Refused(f"{decision.pod.key} would not go to {targets[decision.pod.uid]}")
                placed[-1].append(decision)
        if crowded_out := next((first for first in placed[0] if not _keeps_its_spread(first, engine, now)), None):
            return Refused(f"the replacements would break the spread constraints of {crowded_out.pod.key}")
        trial.keep()
    return Replayed(*placed)


def _keeps_its_spread(placed: Placed, engine: Engine, now: float) -> bool:
    """Unlike anti-affinity, its constraints do not bind the replacements, which could restore the skew behind it."""
    if not any(rule.hard for rule in placed.pod.shape.spread):
        return True
    with engine.cluster.what_if():
        engine.cluster.remove_pod(placed.pod.uid)
        blockers = engine.evaluate(placed.pod, now).blockers()
    row = engine.cluster.nodes.rows[placed.node]
    return not any(plugin.name == "PodTopologySpread" and rejection.nodes[row] for plugin, rejection in blockers)
