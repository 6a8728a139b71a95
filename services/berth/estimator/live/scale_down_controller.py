"""The live scale-down. Every round it plans the savings, and takes the steps that have been due for long enough.

Steps that move pods are taken one at a time. Empty nodes go side by side.
"""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Collection, Iterator, Mapping

from msgspec.structs import replace
from prometheus_client import Counter, Gauge

from berth.disruption.course import State
from berth.disruption.execution import Execution
from berth.disruption.reserving import check_moves
from berth.estimator.catalog.prices import Prices, Rates
from berth.estimator.live.cooldowns import Cooldowns, Hold
from berth.estimator.live.drains import Drains, as_step
from berth.estimator.live.planner import Planner, Snapshot, refused_pods
from berth.estimator.live.resizer import Resizer
from berth.estimator.savings.answer import unmanaged
from berth.estimator.savings.plan import Bounds, SavingsPlan, Step
from berth.estimator.savings.planning import plan_savings
from berth.estimator.survey import survey
from berth.estimator.vetting import Vetting
from berth.model.controls import BINDS, EVICTIONS, SCALING
from berth.model.errors import BadInput
from berth.model.node import Node
from berth.model.node_pools import NODE_POOL
from berth.model.objects import Object
from berth.model.outage import Outage
from berth.model.pod import Pod
from berth.model.quantity import amounts
from berth.model.reservation import Reservation
from berth.rpc.settings import Settings
from berth.store.engine_view import EngineView
from berth.store.store import Actor
from berth.telemetry.trouble import Trouble

log = logging.getLogger(__name__)

PRICE = Gauge("berth_price_per_hour", "What the nodes cost now, and would after the latest plan.", ["plan"])
UNNEEDED = Gauge("berth_unneeded_nodes", "Nodes that the latest plan would remove.")
STEPS = Counter("berth_scale_down_steps", "Steps of a scale-down that have ended.", ["outcome"])
SAVED = Counter("berth_saved_per_hour", "The sum of what the finished steps save in an hour.")

_SETBACKS_NOTE = "scale-down setbacks"
_MOST_AT_ONCE = 10
_MARGIN = 0.1  # of a new node's price: what it must save to be worth the disruption
_EXTENDER_SECONDS = 30.0


class ScaleDownController:
    def __init__(
        self,
        settings: Settings,
        planner: Planner,
        view: EngineView,
        actor: Actor,
        drains: Drains,
        resizer: Resizer | None,
    ) -> None:
        self._settings, self._planner, self._view = settings, planner, view
        self._actor, self._drains, self._resizer = actor, drains, resizer
        self._cooldowns = Cooldowns(settings.scale_down_after_seconds)
        self._trouble = Trouble(stops_scheduling=False)

    async def run(self) -> None:
        worked = 0.0
        self._cooldowns.note_unneeded((), time.time())  # nobody has watched them meanwhile
        while True:
            await asyncio.sleep(self._settings.plan_seconds + 2 * worked)  # it plans at most a third of the time
            await self._view.follower.loaded()
            began = time.monotonic()
            plan = await self._plan()
            worked = time.monotonic() - began
            if plan and self._settings.scale_down != "plan":
                await self._follow(plan)

    def note_scale_up(self, pods: Collection[Pod]) -> None:
        self._cooldowns.note_scale_up(pods, self._view.replica.pods.values(), time.time())

    async def _plan(self) -> SavingsPlan | None:
        if self._resizer:
            await self._resizer.refresh()
        kept, plan = await self._kept_nodes(), None
        try:
            if self._resizer is None or self._resizer.is_known:
                snapshot = Snapshot.of(self._view.replica, self._resizer)
                plan = await asyncio.to_thread(self._plan_savings, snapshot, kept, self._drains.nodes)
        except BadInput as error:
            self._trouble.report("scale_down", f"cannot plan a scale-down: {error}")
        unneeded = [node for step in plan.steps for node in step.remove] if plan else []
        self._cooldowns.note_unneeded(unneeded, time.time())
        UNNEEDED.set(len(unneeded))
        if plan:
            self._report(plan, kept)
        return plan

    async def _kept_nodes(self) -> dict[str, Hold]:
        """The setbacks are in this process and in a note in Redis, and each copy restores the other."""
        store, cooldowns = self._view.follower.store, self._cooldowns
        cooldowns.recall(note := await store.note(_SETBACKS_NOTE))
        replica = self._view.replica
        kept = cooldowns.kept(replica.of(Node), replica.pods.values(), time.time())
        if (setbacks := cooldowns.setbacks()) != note:
            await store.swap_note(self._actor, _SETBACKS_NOTE, note, setbacks)
        return kept

    def _plan_savings(self, snapshot: Snapshot, kept: Mapping[str, Hold], leaving: set[str]) -> SavingsPlan:
        """It runs in a thread."""
        settings, world = self._settings, self._planner.world(snapshot)
        pools, prices = survey(world.engine, world.now, world.warnings, Vetting(()), Rates()), Prices(world.cluster)
        not_ours = unmanaged(world, pools)
        if self._resizer:
            pools = [pool for pool in pools if pool.group.key in snapshot.views]
            members = {member.name for pool in pools for member in pool.members}
            not_ours = dict.fromkeys(world.cluster.nodes.rows.keys() - members, "it is in no group of the provider")
        bounds = Bounds(
            max_moves=0 if settings.scale_down == "empty" else None,
            headroom=settings.scale_down_headroom,
            limits=amounts(settings.limits),
            add_nodes=settings.scale_down in ("plan", "replace"),
            keep={
                **not_ours,
                **{node: hold.why for node, hold in kept.items()},
                **dict.fromkeys(leaving, "it is being removed already"),
            },
            closed=frozenset(leaving),
        )
        by_node = {node.name: prices.of(node) for node in world.cluster.nodes}
        for pool in pools:
            pool.group = replace(pool.group, price=pool.price * (1 + _MARGIN))
        with self._planner.extenders(world, _EXTENDER_SECONDS) as extenders:
            return _without_margin(plan_savings(world.engine, pools, by_node, world.now, bounds, extenders))

    def _report(self, plan: SavingsPlan, kept: Mapping[str, Hold]) -> None:
        PRICE.labels("now").set(plan.price_now)
        PRICE.labels("consolidated").set(plan.price_consolidated)
        PRICE.labels("planned").set(plan.price_planned)
        if outage := self._outage():
            self._trouble.report("scale_down", f"no node is drained: {outage.problem}")
        elif pinned := sorted(node for node, hold in kept.items() if hold.until == math.inf):
            self._trouble.report(
                "scale_down", f"{len(pinned)} node(s) stay, such as {pinned[0]}: {kept[pinned[0]].why}"
            )
        else:
            self._trouble.clear()

    def _outage(self) -> Outage | None:
        """Of a kind that limits disruption."""
        outages = self._view.replica.of(Outage).values()
        return next((outage for outage in outages if outage.kind in ("DisruptionBudget", "NodePool")), None)

    async def _follow(self, plan: SavingsPlan) -> None:
        is_first = True  # whether all earlier steps have been taken
        for step in plan.steps:
            if not (self._is_due(step) and self._is_possible(step, is_first=is_first)):
                is_first &= not (step.moves or step.add)
                continue
            if await self._would_be_bought_again(step):
                self._cooldowns.postpone(step.remove, "a pod that waits would get a new node at once", time.time())
                return
            if not self._may_start(step):
                return
            has_a_budget = any(NODE_POOL in self._view.replica.of(Node)[node].labels for node in step.remove)
            execution = self._start(step)
            if step.moves:
                await self._drains.until_drained(execution)
            if execution.failure or step.add or has_a_budget:
                return  # the rest of the plan knows neither what has joined, nor what is left of a NodePool's budget

    def _is_due(self, step: Step) -> bool:
        """Its nodes have been unneeded for the whole wait, and their groups have been at rest."""
        now, nodes = time.time(), set(step.remove)
        for view in self._resizer.views.values() if self._resizer else ():
            newest = max((member.created for member in view.members), default=0.0)
            has_grown = view.coming or now - newest < self._settings.scale_down_after_seconds
            if (has_grown or view.is_changing) and any(member.name in nodes for member in view.members):
                return False
        return all(self._cooldowns.is_due(node, now) for node in nodes)

    def _is_possible(self, step: Step, *, is_first: bool) -> bool:
        if not (step.moves or self._resizer):
            return False  # an empty node is for the other autoscaler
        if step.add:
            return is_first  # nothing can be checked before the nodes are bought
        view = self._view
        return check_moves(as_step(step).groups, view.engine, view.replica.pods, time.time()) is None

    def _may_start(self, step: Step) -> bool:
        replica = self._view.replica
        taken = self._drains.nodes | {reservation.node for reservation in replica.of(Reservation).values()}
        return (
            self._view.follower.current
            and not any(map(replica.paused, (SCALING, BINDS, EVICTIONS) if step.moves else (SCALING, BINDS)))
            and not self._outage()
            and (self._resizer is None or self._resizer.may_resize)
            and self._drains.under_way < _MOST_AT_ONCE
            and all(node in replica.of(Node) and node not in taken for node in step.remove)
        )

    async def _would_be_bought_again(self, step: Step) -> bool:
        """A pod that waits may be about to use the room, or the nodes may be what shows that more would not help it."""
        if not refused_pods(self._view.replica):
            return False
        before = Snapshot.of(self._view.replica, self._resizer)
        after = _after(before, step, self._drains.nodes)

        def nodes_added(snapshot: Snapshot) -> int:
            return len(self._planner.scale_up(snapshot, {}).plan.added)

        return await asyncio.to_thread(lambda: (added := nodes_added(after)) > 0 and added > nodes_added(before))

    def _start(self, step: Step) -> Execution:
        moved = [move.pod for move in step.moves]
        attempt = self._cooldowns.begin(step.remove, moved, self._view.replica.pods.values(), time.time())

        def on_end(execution: Execution) -> None:
            is_done = execution.state is State.DONE
            has_failed = execution.state is State.FAILED and not execution.was_interrupted
            failure = execution.failure if has_failed else ""
            self._cooldowns.end(attempt, time.time(), failure, has_disrupted=execution.has_disrupted)
            STEPS.labels("done" if is_done else "failed" if has_failed else "interrupted").inc()
            SAVED.inc(step.saving if is_done else 0)

        return self._drains.start(step, on_end)


def _without_margin(plan: SavingsPlan) -> SavingsPlan:
    """The plan was made with dearer new nodes, so that it has no step that saves less than the margin."""
    margins = [sum(node.price for node in step.add) * _MARGIN / (1 + _MARGIN) for step in plan.steps]
    steps = [step._replace(saving=step.saving + margin) for step, margin in zip(plan.steps, margins, strict=True)]
    return plan._replace(steps=steps, price_planned=plan.price_planned - sum(margins))


def _after(snapshot: Snapshot, step: Step, leaving: set[str]) -> Snapshot:
    """Once the step is done and the leaving nodes have gone. New nodes, and the pods for them, are left out."""
    gone, new = leaving | set(step.remove), {node.name for node in step.add}
    targets = {move.pod.uid: move.target for move in step.moves if move.target not in new}

    def objects() -> Iterator[Object]:
        for obj in snapshot.objects:
            if isinstance(obj, Pod) and obj.uid in targets:
                yield replace(obj, node_name=targets[obj.uid], allocations=())
            elif not ((isinstance(obj, Pod) and obj.node_name in gone) or (isinstance(obj, Node) and obj.name in gone)):
                yield obj

    views = {}
    for key, view in snapshot.views.items():
        lost = sum(member.name in gone for member in view.members)
        views[key] = view._replace(planned=replace(view.planned, target_size=view.planned.target_size - lost))
    return Snapshot(list(objects()), snapshot.refused, views)
