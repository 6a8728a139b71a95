"""`rebalance`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from berth.model.errors import NoPolicy
from berth.model.telemetry import TelemetryPolicy
from berth.questions.answers import Eviction, KeptPod, PendingReservation, RebalanceAnswer
from berth.questions.moving import priorities_of
from berth.questions.requests import RebalanceRequest
from berth.questions.world import World
from berth.rebalancer.plan import Move, Plan, PlanInputs
from berth.rebalancer.planning import make_plan
from berth.rebalancer.policy import Policy, parse_policy
from berth.rebalancer.restraints import Restraints, workload_sizes


def rebalance(world: World, request: RebalanceRequest) -> RebalanceAnswer:
    plan = plan_for(world, request, _restraints(world, request) if request.served else None)
    world.warnings += plan.warnings
    reservations = [PendingReservation(pod.key, node) for group in plan.moves for pod, node in group[0].pending]
    return RebalanceAnswer(
        evictions=[_eviction(move) for group in plan.moves for move in group],
        kept=[KeptPod(pod.key, why) for pod, why in plan.kept],
        warnings=world.all_warnings(),
        reservations=reservations or None,
    )


def _restraints(world: World, request: RebalanceRequest) -> Restraints:
    """What the running rebalancer would hold back."""
    return Restraints(
        window_seconds=request.balance_window_seconds,
        sizes=workload_sizes(world.input.pods),
        evictions=Counter(request.recent_evictions),
        unbound=frozenset(request.unbound),
    )


def _eviction(move: Move) -> Eviction:
    for_pod = move.pending[0].pod.key if move.pending else None
    return Eviction(pod=move.pod.key, source=move.source, target=move.target, strategy=move.strategy, for_pod=for_pod)


def plan_for(
    world: World,
    request: RebalanceRequest,
    restraints: Restraints | None = None,
    priorities: Mapping[str, int] | None = None,
) -> Plan:
    """`priorities` are of PriorityClasses that are not among the objects."""
    reader, ours = world.reader, world.engine.profiles.by_name
    if not (reader.policies or world.cluster.objects(TelemetryPolicy)):
        from_server = ", and the server told of no --policy" if request.served else ""
        raise NoPolicy(f"there is no DeschedulerPolicy among the objects{from_server}")
    inputs = PlanInputs(
        now=world.now,
        finished=[pod for pod in world.input.pods if pod.finished],
        priorities={**priorities_of(world), **(priorities or {})},
        is_ours=lambda pod: not request.served or pod.scheduler_name in ours,
        move_others=request.other_schedulers,
        ask_extenders=lambda pod: world.extender_results([pod if pod.pending else pod.replacement()]).get(pod.uid),
        restraints=restraints,
        pending=world.pending,
    )
    return make_plan(world.engine, parse_policy(*reader.policies[-1]) if reader.policies else Policy(), inputs)
