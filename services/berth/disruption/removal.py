"""The nodes that a step takes out of service: their taints, and their removal.

Nothing here outlives the process. What a successor must know is the taint (`model.draining`): a drain is undone, and a
removal is finished. A removal cannot simply be undone, because the request may have reached the provider, or may yet,
and would then take a node that has pods again. So the taint says "removing" before the provider is asked, and comes off
only after the provider has said that the node stays.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from berth.cluster.replies import RequestOutcome
from berth.disruption.commands import ChangeMark, Command, Observed, Remove, Result, Withdraw
from berth.disruption.course import Course, State
from berth.model.draining import Mark, mark_of
from berth.model.pod import Pod

_WATCH_SECONDS = 30.0  # for the store to show a write of our own
_RETRIES_WHILE_IN_DOUBT = 15


class Removal:
    def __init__(self, nodes: Sequence[str], course: Course, *, has_provider: bool) -> None:
        self._nodes, self._course, self._timeouts, self._has_provider = nodes, course, course.timeouts, has_provider
        self.marks: dict[str, Mark] = {}  # by node: the mark that it has, or may have
        self._going: set[str] = set()  # the nodes that the provider has agreed to remove
        self._tainted_at = -math.inf
        self._in_doubt: dict[str, float] = {}  # by node: until when a request to remove it may still take effect
        self._cleared: set[str] = set()  # the API server itself has shown that they are marked for removal

    def resume(self, node: str, mark: Mark, now: float) -> None:
        self.marks[node] = mark
        if mark is Mark.REMOVING:
            self._in_doubt[node] = now + self._timeouts.removal
        if mark is Mark.REMOVING and self._has_provider:
            self._course.enter(State.REMOVING, now)
        else:
            self._course.abort("its drain was interrupted", now)

    def pods(self, seen: Observed) -> Iterator[Pod]:
        """Those that would be lost with the nodes."""
        nodes = set(self._nodes)
        for pod in seen.pods.values() if nodes else ():
            is_there = (pod.node_name or seen.assumed_on.get(pod.uid)) in nodes
            if is_there and not (pod.belongs_to_its_node or pod.finished):
                yield pod

    def taint(self, seen: Observed, now: float) -> Command | None:
        for node in self._nodes:
            if node not in self.marks:
                self.marks[node] = Mark.DRAINING
                return ChangeMark(node, None, Mark.DRAINING)
        if self._store_shows_the_marks(seen, now):  # and so the workers know of them
            self._tainted_at = now
            self._course.enter(State.RESERVING, now)
        return None

    def settle(self, seen: Observed, now: float) -> None:
        if pod := next(self.pods(seen), None):
            self._course.wait(f"{pod.key} has not ended", self._timeouts.drain, now)
        elif now >= self._tainted_at + self._timeouts.settle:
            self._course.enter(State.REMOVING if self._has_provider else State.AWAITING_REMOVAL, now)

    def remove(self, seen: Observed, now: float) -> Command | None:
        for node, mark in self.marks.items():
            if node in seen.nodes and node not in self._cleared:
                self.marks[node] = Mark.REMOVING
                return ChangeMark(node, mark, Mark.REMOVING)
        if not self._store_shows_the_marks(seen, now):
            return None
        for node in self.marks:
            if node in seen.nodes and node not in self._going:
                return Remove(node)
        self._course.enter(State.AWAITING_REMOVAL, now)
        return None

    def await_removal(self, seen: Observed, now: float) -> None:
        self._forget_removed_nodes(seen)
        if not self.marks:
            self._course.enter(State.DONE, now)
        elif self._has_provider:
            self._course.wait(f"the provider has not removed {min(self.marks)}", self._timeouts.removal, now)
        else:
            self._course.wait(f"no autoscaler has removed {min(self.marks)}", self._timeouts.handover, now)

    def undo(self, seen: Observed, now: float) -> Command | None:
        self._forget_removed_nodes(seen)
        for node, mark in self.marks.items():
            if mark is Mark.DRAINING or node not in self._in_doubt:
                return ChangeMark(node, mark, None)
        for node, mark in self.marks.items():
            if now >= self._in_doubt[node]:
                return Withdraw(node) if self._has_provider else ChangeMark(node, mark, None)
        if not self.marks:
            self._course.enter(State.FAILED, now)
        return None

    def on_marked(self, change: ChangeMark, result: Result, now: float) -> None:
        node, refused = change.node, result.outcome is RequestOutcome.REFUSED
        if change.new is None:
            if result.ok or refused:  # if it has another mark than we thought, it is resumed from that one
                del self.marks[node]
            else:
                self._course.back_off(now)
        elif result.ok:
            if change.new is Mark.REMOVING:
                self._cleared.add(node)
        elif change.old is change.new and not refused:  # of a resumed removal
            self._course.retry(f"{node} cannot be read: {result.why}", self._timeouts.removal, now)
        else:
            if change.old is change.new:
                del self.marks[node]  # the store was behind
            elif change.old and result.outcome is not RequestOutcome.UNKNOWN:
                self.marks[node] = change.old
            self._course.abort(f"{node} cannot be tainted: {result.why}", now)

    def on_asked_to_remove(self, node: str, result: Result, now: float) -> None:
        may_take_effect = result.outcome in (RequestOutcome.DONE, RequestOutcome.UNKNOWN)
        until = now + self._timeouts.removal if may_take_effect else now
        self._in_doubt[node] = max(until, self._in_doubt.get(node, now))
        why = f"the provider did not remove {node}: {result.why}"
        if result.ok:
            self._going.add(node)
        elif result.outcome is RequestOutcome.REFUSED:
            self._course.abort(why, now)
        else:
            self._course.retry(why, self._timeouts.removal, now)
            if may_take_effect:  # so the provider gets time to show it, before it is asked again
                self._course.not_before = now + self._timeouts.retry * _RETRIES_WHILE_IN_DOUBT

    def on_withdrawn(self, node: str, result: Result, now: float) -> None:
        if result.ok:
            del self._in_doubt[node]
        else:
            self._in_doubt[node] = now + self._timeouts.retry * _RETRIES_WHILE_IN_DOUBT

    def _store_shows_the_marks(self, seen: Observed, now: float) -> bool:
        for name, mark in self.marks.items():
            if name in seen.nodes and mark_of(seen.nodes[name]) is not mark:
                self._course.wait(f"the store does not show the taint of {name}", _WATCH_SECONDS, now)
                return False
        return True

    def _forget_removed_nodes(self, seen: Observed) -> None:
        self.marks = {node: mark for node, mark in self.marks.items() if node in seen.nodes}
