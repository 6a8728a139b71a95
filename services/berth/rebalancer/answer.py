"""`rebalance`."""

from __future__ import annotations

from berth.controllers.admission import BUILT_IN_PRIORITIES
from berth.model.errors import BadInput
from berth.model.telemetry import TelemetryPolicy
from berth.questions.answers import Eviction, KeptPod, RebalanceAnswer
from berth.questions.requests import RebalanceRequest
from berth.questions.world import World
from berth.rebalancer.plan import Plan, PlanInputs
from berth.rebalancer.planning import make_plan
from berth.rebalancer.policy import Policy, parse_policy
from berth.rebalancer.restraints import Restraints


def rebalance(world: World, request: RebalanceRequest) -> RebalanceAnswer:
    plan = plan_for(world, request)
    world.warnings += plan.warnings
    moves = (move for group in plan.moves for move in group)
    return RebalanceAnswer(
        evictions=[
            Eviction(pod=move.pod.key, source=move.source, target=move.target, strategy=move.strategy) for move in moves
        ],
        kept=[KeptPod(pod.key, why) for pod, why in plan.kept],
        warnings=world.all_warnings(),
    )


def plan_for(world: World, request: RebalanceRequest, restraints: Restraints | None = None) -> Plan:
    reader, ours = world.reader, world.engine.profiles.by_name
    if not (reader.policies or world.cluster.objects(TelemetryPolicy)):
        from_server = ", and the server told of no --policy" if request.served else ""
        raise BadInput(f"there is no DeschedulerPolicy among the objects{from_server}")
    priorities = {pod.priority_class: pod.priority for pod in world.input.pods if pod.priority_class}
    priorities |= {name: found.written.value for name, found in reader.found.get("PriorityClass", {}).items()}
    inputs = PlanInputs(
        now=world.now,
        finished=[pod for pod in world.input.pods if pod.finished],
        priorities=BUILT_IN_PRIORITIES | priorities,
        is_ours=lambda pod: not request.served or pod.scheduler_name in ours,
        move_others=request.other_schedulers,
        ask_extenders=lambda pod: world.extender_results([pod.replacement()]).get(pod.uid),
        restraints=restraints,
    )
    return make_plan(world.engine, parse_policy(*reader.policies[-1]) if reader.policies else Policy(), inputs)
