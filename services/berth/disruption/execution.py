"""The course of one step. It does no I/O and reads no clock: ask `next` what to do, do it, and `report` the result.

    ORDERING ─▶ AWAITING_NODES ─▶ TAINTING ─▶ RESERVING ─▶ EVICTING ─▶ AWAITING_REPLACEMENTS ─▶ SETTLING
        │             │               │           ▲                             │                   │
        │             │               │           └──────── the next wave ──────┘                   ▼
        └─────────────┴───────────────┴─── any failure, time-out or pause ──┐   DONE ◀─ AWAITING_REMOVAL ◀─ REMOVING
                                                                            ▼                │                 │
                                                             FAILED ◀── UNDOING ◀────────────┴─────────────────┘

A *wave* is as many of the moves as the budgets allow at once. A step that removes no node, as the rebalancer's, is one
wave, and is done once its pods are evicted.

Nothing here outlives the process. What a successor must know is the taint (`model.draining`), and `resuming` starts
from that: a drain is undone, and a removal is finished. A removal cannot simply be undone, because the request may have
reached the provider, or may yet, and would then take a node that has pods again. So the taint says "removing" before
the provider is asked, and comes off only after the provider has said that the node stays.
"""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Callable, Iterator
from enum import Enum

from berth.cluster.replies import RequestOutcome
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
from berth.disruption.replacements import Replacements
from berth.disruption.step import Group, Move, Step, Timeouts
from berth.model.controls import BINDS, EVICTIONS, SCALING
from berth.model.draining import Mark, forbids_disruption, mark_of
from berth.model.pod import Pod

_WATCH_SECONDS = 30.0  # for the store to show a write of our own
_RETRIES_BETWEEN_WITHDRAWALS = 15


class State(Enum):
    ORDERING = "ordering"
    AWAITING_NODES = "awaiting nodes"
    TAINTING = "tainting"
    RESERVING = "reserving"
    EVICTING = "evicting"
    AWAITING_REPLACEMENTS = "awaiting replacements"
    SETTLING = "settling"
    REMOVING = "removing"
    AWAITING_REMOVAL = "awaiting removal"
    UNDOING = "undoing"
    DONE = "done"
    FAILED = "failed"


_ENDED = State.DONE, State.FAILED
_PAST_THE_DRAIN = State.AWAITING_REMOVAL, State.UNDOING, *_ENDED


class Execution:
    def __init__(self, step: Step, timeouts: Timeouts, seen: Observed, now: float, *, has_provider: bool) -> None:
        self.step, self._timeouts, self._has_provider = step, timeouts, has_provider
        self.state, self._entered = State.ORDERING, now
        self.failure = ""
        self.has_asked_to_evict = False
        self.evicted: list[Pod] = []
        self.maybe_evicted: list[Pod] = []  # the answer was lost
        self.marks: dict[str, Mark] = {}  # by node: the mark that it has, or may have
        self.going: set[str] = set()  # the nodes that the provider has agreed to remove

        self._epoch = seen.epoch
        self._not_before = now
        self._unordered = Counter(step.add.values())  # by node group
        self._earlier_nodes = set(seen.nodes) if step.add else set()
        self._tainted_at = -math.inf
        self._unmoved: list[Group] = list(step.groups)
        self._planned_uids = {move.pod.uid for move in step.moves}
        self._held_up_since: float | None = None  # by budgets
        self._wave: deque[Group] = deque()  # the groups of it that have not begun
        self._evictions: deque[Evict] = deque()  # what is left of the group that has
        self._reserved: dict[str, Pod] = {}  # by UID: the pods of the wave that certainly have not been evicted
        self._replacements = Replacements((), {})
        self._in_doubt: dict[str, float] = {}  # by node: until when a request to remove it may still take effect
        self._cleared_for_removal: set[str] = set()  # the API server itself has shown that they have the mark

    @classmethod
    def resuming(
        cls, node: str, mark: Mark, timeouts: Timeouts, seen: Observed, now: float, *, has_provider: bool
    ) -> Execution:
        """For a marked node that no execution of this process has in hand."""
        execution = cls(Step(strategy="Recovery", remove=[node]), timeouts, seen, now, has_provider=has_provider)
        execution.marks[node] = mark
        if mark is Mark.REMOVING and has_provider:
            execution._in_doubt[node] = now + timeouts.removal
            execution._enter(State.REMOVING, now)
        else:
            execution.abort("its drain was interrupted", now)
        return execution

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED

    @property
    def is_under_way(self) -> bool:
        """Whether it may still order, evict or remove."""
        return self.state not in _PAST_THE_DRAIN

    def abort(self, why: str, now: float) -> None:
        if self.state not in (State.UNDOING, *_ENDED):
            self.failure = why
            self._enter(State.UNDOING, now)

    def next(self, seen: Observed, now: float) -> Command | None:
        """None: ask again in a while, unless it has ended."""
        while not self.has_ended and now >= self._not_before:
            if why := self._interruption(seen):
                self.abort(why, now)
            state = self.state
            command = _HANDLERS[state](self, seen, now)
            if command or self.state is state:
                return command
        return None

    def report(self, command: Command, result: Result, seen: Observed, now: float) -> None:
        match command:
            case Order():
                self._ordered(command, result, now)
            case ChangeMark():
                self._marked(command, result, now)
            case Reserve():
                self._reserved_for(result, seen, now)
            case Evict():
                self._asked_to_evict(command, result, now)
            case Release():
                self._reserved.clear()  # if it failed, the reservations run their time
            case Remove():
                self._asked_to_remove(command.node, result, now)
            case Withdraw():
                self._withdrew(command.node, result, now)

    # What to do in each state.

    def _order(self, seen: Observed, now: float) -> Command | None:
        for group, count in self._unordered.items():
            return Order(group, count)
        self._enter(State.AWAITING_NODES, now)
        return None

    def _await_nodes(self, seen: Observed, now: float) -> None:
        real_names: dict[str, str] = {}
        for planned_name, group in self.step.add.items():
            state = seen.groups.get(group, GroupState())
            joined = set(state.started) - self._earlier_nodes - set(real_names.values())
            if not joined:
                if state.failure:
                    self.abort(f"group {group} does not grow: {state.failure}", now)
                self._wait(f"a new node of group {group} is not ready", self._timeouts.provision, now)
                return
            real_names[planned_name] = min(joined)
        self._unmoved = [
            [move._replace(target=real_names.get(move.target, move.target)) for move in group]
            for group in self._unmoved
        ]
        self._enter(State.TAINTING, now)

    def _taint(self, seen: Observed, now: float) -> Command | None:
        for node in self.step.remove:
            if node not in self.marks:
                self.marks[node] = Mark.DRAINING
                return ChangeMark(node, None, Mark.DRAINING)
        if self._store_shows_the_marks(seen, now):  # and so the workers know of them
            self._tainted_at = now
            self._enter(State.RESERVING, now)
        return None

    def _reserve(self, seen: Observed, now: float) -> Command | None:
        if self.step.remove:  # a pod that has gone by itself is no reason to stop a drain
            self._unmoved = [moves for group in self._unmoved if (moves := self._still_to_move(group, seen))]
        if self._unmoved:
            return Reserve(self._unmoved)
        self._enter(State.SETTLING if self.step.remove else State.DONE, now)
        return None

    def _still_to_move(self, group: Group, seen: Observed) -> list[Move]:
        """With each pod as it is now."""
        evicted = {pod.uid for pod in self.evicted}
        return [
            move._replace(pod=seen.pods[move.pod.uid])
            for move in group
            if move.pod.uid not in evicted and _runs(seen.pods.get(move.pod.uid))
        ]

    def _evict(self, seen: Observed, now: float) -> Command | None:
        if self._wave and not self._evictions:
            group = self._wave.popleft()
            if len(group) > 1:  # so that a budget or a webhook cannot stop it half way
                self._evictions += (Evict(move, dry_run=True) for move in group)
            self._evictions += (Evict(move) for move in group)
        if self._evictions:
            return self._evictions[0]
        if self._reserved:
            return Release(list(self._reserved.values()))
        self._enter(State.AWAITING_REPLACEMENTS if self.step.remove else State.DONE, now)
        return None

    def _await_replacements(self, seen: Observed, now: float) -> None:
        if missing := self._replacements.missing(seen.pods):
            self._wait(missing, self._timeouts.drain, now)
        else:
            self._enter(State.RESERVING, now)

    def _settle(self, seen: Observed, now: float) -> None:
        if pod := next(self._pods_on_the_nodes(seen), None):
            self._wait(f"{pod.key} has not ended", self._timeouts.drain, now)
        elif now >= self._tainted_at + self._timeouts.settle:
            self._enter(State.REMOVING if self._has_provider else State.AWAITING_REMOVAL, now)

    def _remove(self, seen: Observed, now: float) -> Command | None:
        for node, mark in self.marks.items():
            if node in seen.nodes and node not in self._cleared_for_removal:
                self.marks[node] = Mark.REMOVING
                return ChangeMark(node, mark, Mark.REMOVING)
        if not self._store_shows_the_marks(seen, now):
            return None
        for node in self.marks:
            if node in seen.nodes and node not in self.going:
                return Remove(node)
        self._enter(State.AWAITING_REMOVAL, now)
        return None

    def _await_removal(self, seen: Observed, now: float) -> None:
        self._forget_removed_nodes(seen)
        if not self.marks:
            self._enter(State.DONE, now)
        elif self._has_provider:
            self._wait(f"the provider has not removed {min(self.marks)}", self._timeouts.removal, now)
        else:
            self._wait(f"no autoscaler has removed {min(self.marks)}", self._timeouts.handover, now)

    def _undo(self, seen: Observed, now: float) -> Command | None:
        if self._reserved:
            return Release(list(self._reserved.values()))
        self._forget_removed_nodes(seen)
        for node, mark in self.marks.items():
            if mark is Mark.DRAINING or node not in self._in_doubt:
                return ChangeMark(node, mark, None)
        for node in self.marks:
            if now >= self._in_doubt[node]:
                return Withdraw(node)
        if not self.marks:
            self._enter(State.FAILED, now)
        return None

    # What follows from each result.

    def _ordered(self, order: Order, result: Result, now: float) -> None:
        del self._unordered[order.group]
        if not result.ok:
            self.abort(f"group {order.group} was not resized: {result.why}", now)

    def _marked(self, change: ChangeMark, result: Result, now: float) -> None:
        node, refused = change.node, result.outcome is RequestOutcome.REFUSED
        if change.new is None:
            if result.ok or refused:  # if it has another mark than we thought, it is resumed from that one
                del self.marks[node]
            else:
                self._not_before = now + self._timeouts.retry
        elif result.ok:
            if change.new is Mark.REMOVING:
                self._cleared_for_removal.add(node)
        elif change.old is change.new and not refused:  # of a resumed removal
            self._retry(f"{node} cannot be read: {result.why}", self._timeouts.removal, now)
        else:
            if change.old is change.new:
                del self.marks[node]  # the store was behind
            elif change.old and result.outcome is not RequestOutcome.UNKNOWN:
                self.marks[node] = change.old
            self.abort(f"{node} cannot be tainted: {result.why}", now)

    def _reserved_for(self, result: Result, seen: Observed, now: float) -> None:
        if result.ok:
            self._wave = deque(result.wave)
            self._reserved = {move.pod.uid: move.pod for group in result.wave for move in group}
            if self.step.remove:
                self._replacements = Replacements(list(self._reserved.values()), seen.pods)
            self._enter(State.EVICTING, now)
        else:
            self._held_up(result, now)

    def _asked_to_evict(self, eviction: Evict, result: Result, now: float) -> None:
        pod = eviction.move.pod
        self._evictions.popleft()
        self.has_asked_to_evict = True
        if not eviction.dry_run and result.outcome in (RequestOutcome.DONE, RequestOutcome.UNKNOWN):
            del self._reserved[pod.uid]
            (self.evicted if result.ok else self.maybe_evicted).append(pod)
            self._replacements.expect(pod)
            self._held_up_since = None
        if not result.ok:
            self._wave.clear()
            if eviction.dry_run:
                self._evictions.clear()
            self._held_up(result._replace(why=f"{pod.key} was not evicted: {result.why}"), now)

    def _held_up(self, result: Result, now: float) -> None:
        """A drain waits for budgets. The rebalancer does not, since it plans again soon."""
        if self._held_up_since is None:
            self._held_up_since = now
        is_overdue = now >= self._held_up_since + self._timeouts.drain
        if result.outcome is RequestOutcome.DEFERRED and self.step.remove and not is_overdue:
            self._not_before = now + self._timeouts.retry
        else:
            self.failure = self.failure or result.why  # `next` aborts, but not in the middle of a gang

    def _asked_to_remove(self, node: str, result: Result, now: float) -> None:
        may_take_effect = result.outcome in (RequestOutcome.DONE, RequestOutcome.UNKNOWN)
        until = now + self._timeouts.removal if may_take_effect else now
        self._in_doubt[node] = max(until, self._in_doubt.get(node, now))
        why = f"the provider did not remove {node}: {result.why}"
        if result.ok:
            self.going.add(node)
        elif result.outcome is RequestOutcome.REFUSED:
            self.abort(why, now)
        else:
            self._retry(why, self._timeouts.removal, now)

    def _withdrew(self, node: str, result: Result, now: float) -> None:
        if result.ok:
            del self._in_doubt[node]
        else:
            self._in_doubt[node] = now + self._timeouts.retry * _RETRIES_BETWEEN_WITHDRAWALS

    # What stops a step.

    def _interruption(self, seen: Observed) -> str:
        if self._evictions or self.state is State.UNDOING:  # a gang is not left half evicted
            return ""
        if self.state is State.AWAITING_REMOVAL and self._has_provider:
            return ""
        if self.failure:
            return self.failure
        if self.state is State.EVICTING and not (self._wave or self.step.remove):
            return ""  # it has done all that it was to do
        if seen.epoch != self._epoch and self.state is not State.REMOVING:
            return "the store was built anew, without its reservations"
        stopped_by = [EVICTIONS] if self._unmoved else []
        if self.step.remove:
            stopped_by += [SCALING, BINDS]
        if paused := next((action for action in stopped_by if action in seen.paused), None):
            return f"`berth pause` has stopped {paused}"
        return self._change_to_the_nodes(seen) if self.step.remove else ""

    def _change_to_the_nodes(self, seen: Observed) -> str:
        is_tainted = self.state not in (State.ORDERING, State.AWAITING_NODES, State.TAINTING)
        for node in filter(None, map(seen.nodes.get, self.step.remove)):
            if is_tainted and mark_of(node) is None:
                return f"the taint of {node.name} has been taken off"
            if annotation := forbids_disruption(node):
                return f"{node.name} has the annotation {annotation}"
        evicted = {pod.uid for pod in self.evicted}
        for pod in self._pods_on_the_nodes(seen):
            if pod.terminating or pod.uid in evicted:
                continue
            if pod.uid not in self._planned_uids:
                return f"{pod.key} has come to {pod.node_name or seen.assumed_on[pod.uid]}"
            if annotation := forbids_disruption(pod):
                return f"{pod.key} has the annotation {annotation}"
        return ""

    def _pods_on_the_nodes(self, seen: Observed) -> Iterator[Pod]:
        """Those that would be lost with the nodes."""
        nodes = set(self.step.remove)
        for pod in seen.pods.values():
            is_there = (pod.node_name or seen.assumed_on.get(pod.uid)) in nodes
            if is_there and not (pod.belongs_to_its_node or pod.finished):
                yield pod

    def _store_shows_the_marks(self, seen: Observed, now: float) -> bool:
        for name, mark in self.marks.items():
            if name in seen.nodes and mark_of(seen.nodes[name]) is not mark:
                self._wait(f"the store does not show the taint of {name}", _WATCH_SECONDS, now)
                return False
        return True

    def _forget_removed_nodes(self, seen: Observed) -> None:
        self.marks = {node: mark for node, mark in self.marks.items() if node in seen.nodes}

    def _enter(self, state: State, now: float) -> None:
        self.state, self._entered = state, now

    def _wait(self, awaited: str, seconds: float, now: float) -> None:
        if now >= self._entered + seconds:
            self.abort(f"after {seconds:g} s, {awaited}", now)

    def _retry(self, why: str, seconds: float, now: float) -> None:
        self._not_before = now + self._timeouts.retry
        self._wait(why, seconds, now)


def _runs(pod: Pod | None) -> bool:
    return pod is not None and not (pod.terminating or pod.finished)


_HANDLERS: dict[State, Callable[[Execution, Observed, float], Command | None]] = {
    State.ORDERING: Execution._order,
    State.AWAITING_NODES: Execution._await_nodes,
    State.TAINTING: Execution._taint,
    State.RESERVING: Execution._reserve,
    State.EVICTING: Execution._evict,
    State.AWAITING_REPLACEMENTS: Execution._await_replacements,
    State.SETTLING: Execution._settle,
    State.REMOVING: Execution._remove,
    State.AWAITING_REMOVAL: Execution._await_removal,
    State.UNDOING: Execution._undo,
}
