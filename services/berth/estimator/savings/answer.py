"""`savings`: one plan for the cluster of a question, and the answer that tells it."""

from __future__ import annotations

import math

from berth.engine.placement.options import Options
from berth.estimator.catalog.prices import Prices, Rates
from berth.estimator.estimating import extender_filters, groups_from_files
from berth.estimator.holds import is_permanent
from berth.estimator.pools import Pool
from berth.estimator.savings.caveats import about_the_input, about_the_moves
from berth.estimator.savings.plan import AddedNode, Bounds, Step
from berth.estimator.savings.planning import plan_savings
from berth.estimator.survey import survey
from berth.estimator.vetting import Vetting
from berth.model.decision import Placed
from berth.model.errors import BadInput
from berth.model.groups import NodeGroup
from berth.model.node_pools import NodePool
from berth.model.quantity import amounts
from berth.model.well_known import capacity_type_of, instance_type_of, zone_of
from berth.questions.answers import PlannedMove
from berth.questions.requests import SavingsRequest
from berth.questions.savings_answer import HourlyPrices, KeptNode, NodeToAdd, SavingsAnswer, SavingsStep
from berth.questions.world import World


def savings(world: World, request: SavingsRequest) -> SavingsAnswer:
    cluster, rates, headroom = world.cluster, Rates.parse(request.price), parse_headroom(request.headroom)
    if (request.max_moves or 0) < 0:
        raise BadInput("it cannot be below 0", "--max-moves")
    if request.selector or (request.namespace and not request.all_namespaces):
        world.warnings.append("the plan is for the whole cluster: -n and -l do not narrow it")
    pools = survey(world.engine, world.now, world.warnings, Vetting(groups_from_files(world)), rates)
    pricing = Prices(cluster, rates)
    prices = {node.name: pricing.of(node) for node in cluster.nodes}
    world.warnings += pricing.warnings
    _make_room_for_pending_pods(world)
    bounds = Bounds(
        max_moves=request.max_moves, headroom=headroom, limits=amounts(request.limits), keep=unmanaged(world, pools)
    )
    world.warnings += about_the_input(cluster, pools, bounds, prices)
    with extender_filters(world) as extenders:
        plan = plan_savings(world.engine, pools, prices, world.now, bounds, extenders)
    world.warnings += about_the_moves(cluster, plan)
    return SavingsAnswer(
        price_per_hour=HourlyPrices(
            now=round(plan.price_now, 6),
            consolidated=round(plan.price_consolidated, 6),
            planned=round(plan.price_planned, 6),
            lower_bound=math.floor(plan.lower_bound * 1e4 + 1e-3) / 1e4,
        ),
        steps=list(map(_step, plan.steps)),
        kept=[KeptNode(node, why, prices[node]) for node, why in plan.kept.items()],
        warnings=world.all_warnings(),
    )


def parse_headroom(text: str) -> float:
    """A percentage, or a fraction. A bare number from 1 up can only be meant as a percentage."""
    try:
        number = float(text.removesuffix("%") if text else 0)
    except ValueError:
        number = math.nan
    headroom = number / 100 if text.endswith("%") or number >= 1 else number
    if not 0 <= headroom < 1:
        raise BadInput(f'"{text}" is not a part of a node below 100%, such as 10% or 0.1', "--headroom")
    return headroom


def _make_room_for_pending_pods(world: World) -> None:
    """A saving must not take the room that they are about to get."""
    options = Options(extender_results=world.extender_results(world.pending), preempt=False)
    decisions = world.engine.plan(world.pending, world.now, options)
    if left := [decision.pod.key for decision in decisions if not isinstance(decision, Placed)]:
        which = f"{len(left):,} pending pod(s), such as {left[0]},"
        world.warnings.append(f"{which} cannot run now and are not planned for: see `berth estimate`")


def unmanaged(world: World, pools: list[Pool]) -> dict[str, str]:
    """Where groups or NodePools are declared, the other nodes are somebody else's."""
    if not world.cluster.objects(NodeGroup) and not world.cluster.objects(NodePool):
        return {}
    members = {member.name for pool in pools for member in pool.members}
    outside = (node for node in world.cluster.nodes if node.name not in members and not is_permanent(node))
    return {node.name: "it is in no node group or NodePool" for node in outside}


def _step(step: Step) -> SavingsStep:
    return SavingsStep(
        add=list(map(_node_to_add, step.add)),
        moves=[PlannedMove(pod=move.pod.key, source=move.source, target=move.target) for move in step.moves],
        remove=step.remove,
        saving_per_hour=round(step.saving, 6),
    )


def _node_to_add(node: AddedNode) -> NodeToAdd:
    template = node.pool.template
    return NodeToAdd(
        name=node.name,
        instance_type=instance_type_of(template),
        zone=zone_of(template),
        capacity_type=capacity_type_of(template),
        group=node.pool.name,
        price_per_hour=node.price,
    )
