"""`rebalance`."""

from __future__ import annotations

from berth.answers.question import Answer
from berth.answers.world import World
from berth.manifests.admission import BUILT_IN_PRIORITIES
from berth.model.errors import BadInput
from berth.model.telemetry import TelemetryPolicy
from berth.rebalancer.plan import Circumstances, Plan
from berth.rebalancer.planning import make_plan
from berth.rebalancer.policy import Policy, parse_policy
from berth.rebalancer.restraints import Restraints


def rebalance(world: World) -> Answer:
    plan = plan_for(world)
    world.warnings += plan.warnings
    moves = (move for group in plan.moves for move in group)
    return world.answer(
        evictions=[{"pod": x.pod.key, "from": x.source, "to": x.target, "strategy": x.strategy} for x in moves],
        kept=[{"pod": pod.key, "why": why} for pod, why in plan.kept],
    )


def plan_for(world: World, restraints: Restraints | None = None) -> Plan:
    reader, question, ours = world.reader, world.question, world.engine.profiles.by_name
    if not (reader.policies or world.cluster.objects(TelemetryPolicy)):
        raise BadInput("there is no DeschedulerPolicy among the objects")
    priorities = {pod.priority_class: pod.priority for pod in world.input.pods if pod.priority_class}
    priorities |= {name: found.written.value for name, found in reader.found.get("PriorityClass", {}).items()}
    given = Circumstances(
        now=world.now,
        finished=[pod for pod in world.input.pods if pod.finished],
        priorities=BUILT_IN_PRIORITIES | priorities,
        is_ours=lambda pod: not question.served or pod.scheduler_name in ours,
        move_others=question.other_schedulers,
        ask_extenders=lambda pod: world.extender_results([pod.replacement()]).get(pod.uid),
        restraints=restraints,
    )
    return make_plan(world.engine, parse_policy(*reader.policies[-1]) if reader.policies else Policy(), given)
