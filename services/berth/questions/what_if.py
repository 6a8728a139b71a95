"""From a request's what-if flags to rehearsals. `check`, `simulate`, `estimate` and `capacity` all use them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from berth.controllers.disturbance import Disturbance
from berth.controllers.workload import Workload
from berth.engine.state.budgets import charge_for
from berth.model.errors import BadInput, suggestion
from berth.model.groups import NodeGroup
from berth.model.node_pools import NodePool
from berth.model.pod import Pod
from berth.model.selectors import Requirement, parse_selector
from berth.questions.answers import EstimateAnswer, SimulateAnswer, UnschedulablePod
from berth.questions.requests import WhatIfRequest
from berth.questions.world import World

if TYPE_CHECKING:
    from berth.controllers.rehearsal import Rehearsal, Schedule
    from berth.controllers.stuck import Stuck

Plan = TypeVar("Plan", SimulateAnswer, EstimateAnswer)


def disturbances(world: World, request: WhatIfRequest) -> Iterator[tuple[str, Disturbance]]:
    """First what the flags ask for, and then, with --lose-each, that and each loss. Each is named by its loss."""
    if request.surge and not request.roll:
        raise BadInput("it says how many nodes join ahead of --roll, which is not given", "--surge")
    drain = list(dict.fromkeys(name for wanted in request.drain for name in _drained(world, wanted)))
    roll = _selected(world, request.roll, "--roll") if request.roll else []
    values: list[str] = []
    if request.lose_each:
        values = sorted(filter(None, world.cluster.nodes.topology(request.lose_each).values))
        if not values:
            raise BadInput(f'no node has the label "{request.lose_each}"', "--lose-each")
    for extra in ("", *(f"{request.lose_each}={value}" for value in values)):
        losses = (*request.lose, extra) if extra else request.lose
        lost = list(dict.fromkeys(name for loss in losses for name in _lost(world, loss)))
        yield extra, Disturbance(lost, drain, roll, request.surge)


def _selected(world: World, text: str, flag: str) -> list[str]:
    try:
        selector = parse_selector(text)
    except BadInput as error:
        raise error.within(flag) from None
    if not (names := sorted(node.name for node in world.cluster.nodes if selector.matches(node.labels))):
        raise BadInput(f'no node matches the selector "{text}"', flag)
    return names


def _drained(world: World, wanted: str) -> list[str]:
    """A node's name, or a label selector."""
    nodes = world.cluster.nodes
    if wanted in nodes.rows:
        return [wanted]
    if any(sign in wanted for sign in "=!(,/") or any(wanted in node.labels for node in nodes):
        return _selected(world, wanted, "--drain")
    raise BadInput(f'there is no node "{wanted}"{suggestion(wanted, nodes.names)}', "--drain")


def _lost(world: World, loss: str) -> list[str]:
    key, equals, value = loss.partition("=")
    if not equals:
        raise BadInput(f'expected LABEL=VALUE, got "{loss}"', "--lose")
    if not (lost := [node.name for node in world.cluster.nodes if node.labels.get(key) == value]):
        raise BadInput(f"no node has the label {loss}", "--lose")
    return lost


def _fail_groups(world: World, losses: Sequence[str]) -> None:
    """A group cannot grow where its nodes are lost."""
    for loss in losses:
        key, _, value = loss.partition("=")
        lost = [node for node in world.cluster.nodes if node.labels.get(key) == value]
        for group in list(world.cluster.objects(NodeGroup).values()):
            like = group.template or next(filter(group.owns, lost), None)
            if like and like.labels.get(key) == value:
                world.cluster.apply(replace(group, failure=f"{loss} is lost"))
        for node_pool in list(world.cluster.objects(NodePool).values()):
            elsewhere = Requirement(key, "NotIn", (value,))
            world.cluster.apply(replace(node_pool, requirements=(*node_pool.requirements, elsewhere)))


def needs_controllers(world: World, disturbance: Disturbance) -> bool:
    """Whether there is more to do than to place the pending pods."""
    inventory = world.input.inventory
    is_disturbed = disturbance.lose or disturbance.drain or disturbance.roll
    has_new_objects = (
        inventory.changed_nodes
        or inventory.new_claims
        or (inventory.new_pods and (inventory.quotas or inventory.limits))
    )
    return bool(is_disturbed or has_new_objects or any(workload.active for workload in inventory.workloads))


def rehearse(
    world: World,
    disturbance: Disturbance,
    schedule: Schedule | None = None,
    *,
    workloads: Sequence[Workload] | None = None,
    changed_nodes: Sequence[str] | None = None,
    pending: Sequence[Pod] | None = None,
    **options: Any,
) -> Rehearsal:
    """By default with every workload that has something to do, every pending pod, and the real scheduler."""
    from berth.controllers.rehearsal import Rehearsal  # many questions need no controller, and they are slow to import

    inventory = world.input.inventory
    rehearsal = Rehearsal(world.engine, inventory, world.now, schedule or world.schedule, disturbance, **options)
    rehearsal.run(
        [workload for workload in inventory.workloads if workload.active] if workloads is None else workloads,
        world.written_pending if pending is None else pending,
        inventory.changed_nodes if changed_nodes is None else changed_nodes,
    )
    world.warnings += rehearsal.api.quotas.warnings()
    return rehearsal


def _pending_before(world: World) -> list[Pod]:
    """Those that neither the change brings, nor a file to a live cluster."""
    found, new_pods = world.reader.found.get("Pod", {}), world.input.inventory.new_pods
    pending = world.written_pending
    if new_pods:
        pending = [pod for pod in pending if pod.uid not in new_pods]
    from_cluster = any(node.existing for node in world.reader.found.get("Node", {}).values())
    return [pod for pod in pending if found[pod.key].existing] if from_cluster else pending


def stuck_before(world: World, *, with_controllers: bool) -> list[Stuck]:
    """What would not run even without the change and the what-if. Controllers make missing pods and victims anew."""
    workloads = world.input.inventory.workloads if with_controllers else ()
    untouched = [workload for workload in workloads if workload.active and not workload.changed]
    pending = _pending_before(world)
    with world.cluster.what_if():
        return rehearse(
            world,
            Disturbance(),
            workloads=untouched,
            pending=pending,
            changed_nodes=(),
            replace_victims=with_controllers,
        ).stuck()


def under_each_disturbance(world: World, request: WhatIfRequest, answer: Callable[[Disturbance], Plan]) -> Plan:
    """With --lose-each, `answer` is asked again for each value of the label."""
    cases = list(disturbances(world, request))
    (_, first), old_pods = cases[0], len(_pending_before(world))
    all_are_new, all_are_old = old_pods == 0, old_pods == len(world.pending)
    if len(cases) == 1 and not needs_controllers(world, first) and (all_are_new or all_are_old):
        main = answer(first)  # no second plan is needed, so this one need not be taken back
        for entry in main.unschedulable:
            entry.new = all_are_new
    else:
        plans = [_on_trial(world, request, loss, disturbance, answer) for loss, disturbance in cases]
        main = plans[0]
        main.outages = plans[1:] or None
        unschedulable = all_unschedulable(main)
        old = {stuck.pod.key for stuck in stuck_before(world, with_controllers=False)} if unschedulable else set()
        for entry in unschedulable:
            entry.new = entry.pod not in old
    main.warnings = world.all_warnings()
    return main


def _on_trial(
    world: World, request: WhatIfRequest, loss: str, disturbance: Disturbance, answer: Callable[[Disturbance], Plan]
) -> Plan:
    with world.cluster.what_if():
        _fail_groups(world, (*request.lose, loss) if loss else request.lose)
        _warn_of_slow_drains(world, disturbance.drain)
        plan = answer(disturbance)
    plan.lose = loss or None
    return plan


def all_unschedulable(answer: SimulateAnswer | EstimateAnswer) -> list[UnschedulablePod]:
    """Those of the outages too."""
    return [*answer.unschedulable, *(entry for outage in answer.outages or () for entry in outage.unschedulable)]


def left_out(world: World, rehearsal: Rehearsal) -> list[UnschedulablePod]:
    """For `simulate` and `estimate`, which give a pod without a controller a place too, and warn."""
    stuck = rehearsal.stuck()
    world.warnings += [f"{entry.message}, which would block the drain" for entry in stuck if entry.blocks_drain]
    world.warnings += [
        f"{pod.key} has no controller, so nothing would make it again"
        for pod, _ in rehearsal.displaced
        if not pod.owner
    ]
    world.warnings += [
        f"PersistentVolumeClaim {key} is refused: {why}" for key, why in rehearsal.refused_claims.items()
    ]
    return [UnschedulablePod(pod=entry.pod.key, message=entry.message, reason=entry.reason) for entry in stuck]


def _warn_of_slow_drains(world: World, nodes: Sequence[str]) -> None:
    pods = (pod for node in nodes for pod in world.cluster.pods_on(node) if not pod.belongs_to_its_node)
    budgets = (budget for pod in pods if (budget := charge_for(pod, world.cluster).budget))
    for (key, allowed), count in Counter((budget.key, budget.allowed) for budget in budgets).items():
        if 0 < allowed < count:
            world.warnings.append(f"PodDisruptionBudget {key} lets only {allowed} of {count} pods leave at a time")
