"""Whether moving running pods would spare some of a purchase."""

from __future__ import annotations

from collections.abc import Callable

from berth.estimator.answer import Estimate
from berth.model.pod import Pod
from berth.questions.answers import EstimateAnswer, WithMoves
from berth.questions.moving import Mover, planned_moves
from berth.questions.world import World

_STEPS = 6_000  # fewer than the rebalancer takes, since this is only a remark beside the answer
_MOST_PODS_TO_REPLAN = 1000  # with a catalogue, where a plan for more takes seconds


def with_moves(
    world: World, answer: EstimateAnswer, pending: list[Pod], replan: Callable[[list[Pod]], Estimate]
) -> WithMoves | None:
    """None unless as many pods would run for less. The cluster is left as it was."""
    if len(pending) > _MOST_PODS_TO_REPLAN and any(node.node_pool for node in answer.new_nodes):
        return None
    warnings = list(world.warnings)
    with world.cluster.what_if():
        helped = Mover(world, served=False, steps=_STEPS).moves_for(pending)
        left = [pod for pod in pending if pod.uid not in world.cluster.residents]
        after = replan(left).answer() if helped else None
    world.warnings[:] = warnings  # none of the further ones could change the answer itself
    if after is None or len(after.unschedulable) > len(answer.unschedulable) or _cost(after) >= _cost(answer):
        return None
    return WithMoves(
        moves=[move for group in helped for move in planned_moves(group)],
        pods=[placed.pod.key for group in helped for placed in group.placed],
        scale_up=after.scale_up,
        price_per_hour=after.price_per_hour,
    )


def _cost(answer: EstimateAnswer) -> tuple[float, int]:
    return answer.price_per_hour, sum(increase.add for increase in answer.scale_up)
