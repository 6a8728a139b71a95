"""The steps that are under way, and the nodes that an earlier process has left tainted."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Sequence

from prometheus_client import Gauge

from berth.cluster.events import EventQueue
from berth.cluster.nodes import NodeWriter
from berth.cluster.port import ClusterPort, PodEvent
from berth.disruption.course import State
from berth.disruption.execution import Execution
from berth.disruption.executor import Executor
from berth.disruption.step import Move, Step, Timeouts
from berth.estimator.live.nodes import LiveNodes
from berth.estimator.live.resizer import Resizer
from berth.estimator.savings import plan
from berth.model.draining import OWNER_ANNOTATION, Mark, mark_of
from berth.model.node import Node
from berth.rpc.settings import Settings
from berth.store.engine_view import EngineView
from berth.store.store import Actor

log = logging.getLogger(__name__)

DRAINING = Gauge("berth_draining_nodes", "Nodes that berth has tainted, to drain or to remove them.")

STRATEGY = "ScaleDown"
_LOOK_SECONDS = 1.0
_AGAIN_SECONDS = 60.0  # before it resumes a node again whose taint it could not take off
_UNTAINT_SECONDS = 3.0  # on the way out


class Drains:
    def __init__(
        self,
        settings: Settings,
        view: EngineView,
        actor: Actor,
        cluster: ClusterPort,
        writer: NodeWriter,
        events: EventQueue,
        resizer: Resizer | None,
    ) -> None:
        self._view, self._writer, self._events, self._owner = view, writer, events, settings.cluster_name
        self._nodes = LiveNodes(view, writer, resizer)
        settle = min(Timeouts.settle, settings.scale_down_after_seconds)
        timeouts = Timeouts(provision=settings.provision_seconds, settle=settle)
        self._executor = Executor(view, actor, cluster, self._announce_eviction, self._nodes, timeouts)
        self._tasks: dict[Execution, asyncio.Task[None]] = {}
        self._resumed: dict[str, float] = {}  # by node: when
        self._progressed = asyncio.Event()

    @property
    def nodes(self) -> set[str]:
        return {node for execution in self._tasks for node in execution.step.remove}

    @property
    def under_way(self) -> int:
        """Not those that only wait for a node to go, or to be given back."""
        return sum(execution.is_under_way for execution in self._tasks)

    async def run(self) -> None:
        """Raises StoreDown."""
        try:
            while True:
                await self._view.follower.loaded()
                self._resume()
                await asyncio.sleep(_LOOK_SECONDS)
                for execution, task in list(self._tasks.items()):
                    if task.done():
                        task.result()
                        del self._tasks[execution]
        finally:
            await self._give_up()

    def start(self, planned: plan.Step, on_end: Callable[[Execution], None]) -> Execution:
        self._nodes.pools |= {node.pool.group.key: node.pool for node in planned.add}
        execution = self._executor.begin(as_step(planned))
        note = f"Draining it moves {len(planned.moves)} pod(s), in a step that saves {planned.saving:.4g} an hour"
        self._tasks[execution] = asyncio.create_task(self._carry_out(execution, note, on_end))
        return execution

    async def until_drained(self, execution: Execution) -> None:
        while execution.is_under_way:
            await self._progressed.wait()

    def _signal(self) -> None:
        self._progressed.set()
        self._progressed.clear()

    def _resume(self) -> None:
        nodes = self._view.replica.of(Node).values()
        ours = {
            node.name: mark
            for node in nodes
            if (mark := mark_of(node)) and node.annotations.get(OWNER_ANNOTATION) == self._owner
        }
        DRAINING.set(len(ours))
        now = time.monotonic()
        self._resumed = {node: at for node, at in self._resumed.items() if node in ours and now < at + _AGAIN_SECONDS}
        for node in ours.keys() - self.nodes - self._resumed.keys():
            self._resumed[node] = now
            execution = self._executor.resume(node, ours[node])
            self._tasks[execution] = asyncio.create_task(self._carry_out(execution, "", lambda _: None))

    async def _carry_out(self, execution: Execution, note: str, on_end: Callable[[Execution], None]) -> None:
        nodes = execution.step.remove
        try:
            if note:
                await self._announce(nodes, "ScaleDown", note)
            await self._executor.run(execution, on_progress=self._signal)
        finally:
            on_end(execution)
        if execution.state is State.FAILED:
            await self._announce(nodes, "ScaleDownFailed", f"The node stays: {execution.failure}", warning=True)
        else:
            log.info("removed %s", ", ".join(nodes))

    async def _give_up(self) -> None:
        """A successor would undo the drains too. But there may be none, or no Redis for it to work with."""
        tasks, self._tasks, self._resumed = self._tasks, {}, {}
        for task in tasks.values():
            task.cancel()
        await asyncio.gather(*tasks.values(), return_exceptions=True)
        draining = [node for execution in tasks for node, mark in execution.marks.items() if mark is Mark.DRAINING]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_UNTAINT_SECONDS):
                await asyncio.gather(*(self._writer.change_mark(node, Mark.DRAINING, None) for node in draining))
        DRAINING.set(0)

    async def _announce(self, nodes: Sequence[str], reason: str, note: str, *, warning: bool = False) -> None:
        log.log(logging.WARNING if warning else logging.INFO, "%s: %s", ", ".join(nodes), note)
        await asyncio.gather(*(self._writer.emit(node, reason, note, warning=warning) for node in nodes))

    def _announce_eviction(self, move: Move, step: Step) -> None:
        note = f"Evicted so that {move.source} can be removed; its replacement is to run on {move.target}"
        self._events.add(PodEvent(move.pod, "ScaleDown", "Evicting", note))


def as_step(planned: plan.Step) -> Step:
    """Each pod moves alone, since a plan leaves gangs where they are."""
    return Step(
        strategy=STRATEGY,
        add={node.name: node.pool.group.key for node in planned.add},
        groups=[[Move(move.pod, move.source, move.target)] for move in planned.moves],
        remove=planned.remove,
    )
