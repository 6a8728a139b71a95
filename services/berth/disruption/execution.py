"""The course of one step. It does no I/O and reads no clock: ask `next` what to do, do it, and `report` the result.

    ORDERING ─▶ AWAITING_NODES ─▶ TAINTING ─▶ RESERVING ─▶ EVICTING ─▶ AWAITING_REPLACEMENTS ─▶ SETTLING
        │             │               │           ▲                             │                   │
        │             │               │           └──────── the next wave ──────┘                   ▼
        └─────────────┴───────────────┴─── any failure, time-out or pause ──┐   DONE ◀─ AWAITING_REMOVAL ◀─ REMOVING
                                                                            ▼                │                 │
                                                             FAILED ◀── UNDOING ◀────────────┴─────────────────┘

`waves` has the three states that move pods, and `removal` those that taint and remove nodes. Here are the orders, and
what stops a step.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping

from berth.disruption.commands import (
    ChangeMark,
    Command,
    Evict,
    GroupState,
    Observed,
    Order,
    Release,
    Remove,
    Reserve,
    Result,
    Withdraw,
)
from berth.disruption.course import ENDED, Course, State
from berth.disruption.removal import Removal
from berth.disruption.step import Step, Timeouts
from berth.disruption.waves import Waves
from berth.model.controls import BINDS, EVICTIONS, SCALING
from berth.model.draining import Mark, forbids_disruption, mark_of
from berth.model.pod import Pod


class Execution:
    def __init__(self, step: Step, timeouts: Timeouts, seen: Observed, now: float, *, has_provider: bool) -> None:
        self.step, self._has_provider, self._epoch = step, has_provider, seen.epoch
        self.was_interrupted = False  # by a pause or by the store, so its failure says nothing about the step
        self._course = course = Course(timeouts, now)
        self._waves = waves = Waves(step, course)
        self._removal = removal = Removal(step.remove, course, has_provider=has_provider)
        self._unordered = Counter(step.add.values())  # by node group
        self._earlier_nodes = set(seen.nodes) if step.add else set()
        self._real_names: dict[str, str] = {}  # of the new nodes that have joined, by their names in the plan
        self._planned_uids = {move.pod.uid for move in step.moves}
        self._handlers: Mapping[State, Callable[[Observed, float], Command | None]] = {
            State.ORDERING: self._order,
            State.AWAITING_NODES: self._await_nodes,
            State.TAINTING: removal.taint,
            State.RESERVING: waves.reserve,
            State.EVICTING: waves.evict,
            State.AWAITING_REPLACEMENTS: waves.await_replacements,
            State.SETTLING: removal.settle,
            State.REMOVING: removal.remove,
            State.AWAITING_REMOVAL: removal.await_removal,
            State.UNDOING: lambda seen, now: waves.release() or removal.undo(seen, now),
        }

    @classmethod
    def resuming(
        cls, node: str, mark: Mark, timeouts: Timeouts, seen: Observed, now: float, *, has_provider: bool
    ) -> Execution:
        """For a marked node that no execution of this process has in hand."""
        execution = cls(Step(strategy="Recovery", remove=[node]), timeouts, seen, now, has_provider=has_provider)
        execution._removal.resume(node, mark, now)
        return execution

    @property
    def state(self) -> State:
        return self._course.state

    @property
    def failure(self) -> str:
        return self._course.failure

    @property
    def has_ended(self) -> bool:
        return self.state in ENDED

    @property
    def is_under_way(self) -> bool:
        """Whether it may still order, evict or remove."""
        return self.state not in (State.AWAITING_REMOVAL, State.UNDOING, *ENDED)

    @property
    def marks(self) -> Mapping[str, Mark]:
        return self._removal.marks

    @property
    def has_asked_to_evict(self) -> bool:
        return self._waves.has_asked_to_evict

    @property
    def evicted(self) -> list[Pod]:
        return self._waves.evicted

    @property
    def maybe_evicted(self) -> list[Pod]:
        return self._waves.maybe_evicted

    @property
    def has_disrupted(self) -> bool:
        """Whether it may have cost a pod, or has got a new node."""
        return bool(self.evicted or self.maybe_evicted or self._real_names)

    def abort(self, why: str, now: float) -> None:
        self._course.abort(why, now)

    def next(self, seen: Observed, now: float) -> Command | None:
        """None: ask again in a while, unless it has ended."""
        while not self.has_ended and now >= self._course.not_before:
            self._abort_if_need_be(seen, now)
            state = self.state
            command = self._handlers[state](seen, now)
            if command or self.state is state:
                return command
        return None

    def report(self, command: Command, result: Result, seen: Observed, now: float) -> None:
        match command:
            case Order():
                del self._unordered[command.group]
                if not result.ok:
                    self.abort(f"group {command.group} was not resized: {result.why}", now)
            case ChangeMark():
                self._removal.on_marked(command, result, now)
            case Reserve():
                self._waves.on_reserved(result, seen, now)
            case Evict():
                self._waves.on_evicted(command, result, now)
            case Release():
                self._waves.on_released()
            case Remove():
                self._removal.on_asked_to_remove(command.node, result, now)
            case Withdraw():
                self._removal.on_withdrawn(command.node, result, now)

    def _order(self, seen: Observed, now: float) -> Command | None:
        for group, count in self._unordered.items():
            return Order(group, count)
        self._course.enter(State.AWAITING_NODES, now)
        return None

    def _await_nodes(self, seen: Observed, now: float) -> None:
        real_names = self._real_names = {}
        for planned_name, group in self.step.add.items():
            state = seen.groups.get(group, GroupState())
            joined = set(state.started) - self._earlier_nodes - set(real_names.values())
            if not joined:
                if state.failure:
                    self.abort(f"group {group} does not grow: {state.failure}", now)
                self._course.wait(f"a new node of group {group} is not ready", self._course.timeouts.provision, now)
                return
            real_names[planned_name] = min(joined)
        self._waves.rename_targets(real_names)
        self._course.enter(State.TAINTING, now)

    def _abort_if_need_be(self, seen: Observed, now: float) -> None:
        if self._waves.is_within_a_group or self.state is State.UNDOING:  # a gang is not left half evicted
            return
        if self.state is State.AWAITING_REMOVAL and self._has_provider:
            return
        if self.failure:
            self.abort(self.failure, now)
        elif self.state is State.EVICTING and self._waves.wave_is_over and not self.step.remove:
            return  # it has done all that it was to do
        elif why := self._interruption(seen):
            self.was_interrupted = True
            self.abort(why, now)
        elif why := self._change_to_the_nodes(seen):
            self.abort(why, now)

    def _interruption(self, seen: Observed) -> str:
        if seen.epoch != self._epoch and self.state is not State.REMOVING:
            return "the store was built anew, without its reservations"
        stopped_by = [EVICTIONS] if self._waves.unmoved else []
        if self.step.remove:
            stopped_by += [SCALING, BINDS]
        return next((f"`berth pause` has stopped {action}" for action in stopped_by if action in seen.paused), "")

    def _change_to_the_nodes(self, seen: Observed) -> str:
        is_tainted = self.state not in (State.ORDERING, State.AWAITING_NODES, State.TAINTING)
        for node in filter(None, map(seen.nodes.get, self.step.remove)):
            if is_tainted and mark_of(node) is None:
                return f"the taint of {node.name} has been taken off"
            if annotation := forbids_disruption(node):
                return f"{node.name} has the annotation {annotation}"
        evicted = {pod.uid for pod in self.evicted}
        for pod in self._removal.pods(seen):
            if pod.terminating or pod.uid in evicted:
                continue
            if pod.uid not in self._planned_uids:
                return f"{pod.key} has come to {pod.node_name or seen.assumed_on[pod.uid]}"
            if annotation := forbids_disruption(pod):
                return f"{pod.key} has the annotation {annotation}"
        return ""
