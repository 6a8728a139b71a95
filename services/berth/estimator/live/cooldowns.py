"""When a node may go, and why scale-down comes to an end. It does no I/O and reads no clock.

Each step lowers the price, so steps alone end. Two things can raise it again, or disrupt pods for nothing: a step that
fails half way, and a scale-up for the pods that a step has displaced. Each is a *setback* for the workloads that the
step moved. They are then left alone for a time that doubles, and after the third for good. A new revision or a new
size makes it another workload, since the cause may have gone with the old one.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from berth.disruption.step import workload_of
from berth.model.pod import Pod

MOST_SETBACKS = 3
_FORGET_SECONDS = 86_400.0  # after its last setback, if a workload has no pods

_Owner = tuple[str, str, str]  # namespace, kind and name
_Workload = tuple[_Owner, int]  # with its size


class Hold(NamedTuple):
    times: int = 0
    since: float = 0.0
    until: float = 0.0
    why: str = ""


@dataclass(eq=False)
class Attempt:
    """A step, for as long as a scale-up may be its doing."""

    nodes: Sequence[str]
    moved: set[_Owner]
    sizes: Counter[_Owner]  # of every workload, when it began
    ended: float = math.inf
    has_set_back: bool = False


class Cooldowns:
    def __init__(self, wait_seconds: float) -> None:
        self._wait = wait_seconds
        self._unneeded_since: dict[str, float] = {}
        self._nodes: dict[str, Hold] = {}
        self._workloads: dict[_Workload, Hold] = {}
        self._attempts: list[Attempt] = []

    def note_unneeded(self, nodes: Iterable[str], now: float) -> None:
        """All that the latest plan removes. The wait of any other starts over."""
        self._unneeded_since = {node: self._unneeded_since.get(node, now) for node in nodes}

    def is_due(self, node: str, now: float) -> bool:
        return now - self._unneeded_since.get(node, math.inf) >= self._wait

    def kept(self, nodes: Collection[str], pods: Collection[Pod], now: float) -> dict[str, Hold]:
        """The nodes that no plan may remove."""
        self._nodes = {node: hold for node, hold in self._nodes.items() if node in nodes}
        kept = {node: hold for node, hold in self._nodes.items() if now < hold.until}
        sizes = _sizes(pods) if self._workloads else Counter()
        self._workloads = {
            (owner, size): hold
            for (owner, size), hold in self._workloads.items()
            if sizes[owner] or now < hold.since + _FORGET_SECONDS
        }
        for pod in pods if self._workloads else ():
            owner = _owner(pod)
            if pod.node_name and now < (hold := self._workloads.get((owner, sizes[owner]), Hold())).until:
                why = f"{workload_of(pod)} was moved in vain {hold.times} time(s): {hold.why}"
                kept[pod.node_name] = max(hold._replace(why=why), kept.get(pod.node_name, Hold()), key=_end)
        return kept

    def setbacks(self) -> bytes:
        """For a successor to `recall`."""
        return msgspec.msgpack.encode(list(self._workloads.items())) if self._workloads else b""

    def recall(self, setbacks: bytes) -> None:
        """Of two records of one workload, that with more setbacks counts."""
        for key, hold in msgspec.msgpack.decode(setbacks, type=list[tuple[_Workload, Hold]]) if setbacks else ():
            self._workloads[key] = max(hold, self._workloads.get(key, hold))

    def postpone(self, nodes: Iterable[str], why: str, now: float) -> None:
        """For twice as long as the last time."""
        for node in nodes:
            times = self._nodes.get(node, Hold()).times + 1
            self._nodes[node] = Hold(times, now, now + self._wait * 2 ** (times - 1), why)

    def begin(self, nodes: Sequence[str], moved: Iterable[Pod], pods: Collection[Pod], now: float) -> Attempt:
        owners = set(map(_owner, moved))
        attempt = Attempt(nodes, owners, _sizes(pods) if owners else Counter())
        self._attempts = [*self._recent(now), attempt]
        return attempt

    def end(self, attempt: Attempt, now: float, failure: str = "", *, has_disrupted: bool = False) -> None:
        attempt.ended = now
        if failure:
            self.postpone(attempt.nodes, failure, now)
            if has_disrupted:
                self._set_back(attempt, failure, now)

    def note_scale_up(self, needy: Iterable[Pod], pods: Collection[Pod], now: float) -> None:
        """If their workload has not grown, a step has displaced them: by itself, or by way of a preemption."""
        attempts = [attempt for attempt in self._recent(now) if attempt.moved]
        owners, sizes = set(map(_owner, needy)), _sizes(pods) if attempts else Counter()
        for attempt in attempts:
            if any(0 < sizes[owner] <= attempt.sizes[owner] for owner in owners):
                self._set_back(attempt, "a node had to be added again", now)

    def _recent(self, now: float) -> list[Attempt]:
        return [attempt for attempt in self._attempts if now < attempt.ended + self._wait]

    def _set_back(self, attempt: Attempt, why: str, now: float) -> None:
        if attempt.has_set_back:
            return
        attempt.has_set_back = True
        for key in ((owner, attempt.sizes[owner]) for owner in attempt.moved):
            times = self._workloads.get(key, Hold()).times + 1
            until = now + self._wait * 2**times if times < MOST_SETBACKS else math.inf
            self._workloads[key] = Hold(times, now, until, why)


def _end(hold: Hold) -> float:
    return hold.until


def _owner(pod: Pod) -> _Owner:
    return (pod.namespace, pod.owner.kind, pod.owner.name) if pod.owner else (pod.namespace, "Pod", pod.name)


def _sizes(pods: Iterable[Pod]) -> Counter[_Owner]:
    return Counter(_owner(pod) for pod in pods if not (pod.terminating or pod.finished))
