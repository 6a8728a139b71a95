"""Planning that is bounded by time, and that goes on later from where it stopped.

One decision can take minutes: a gang may look for victims on every node of every rack. Giving up would lose the pod,
and going on would hold up every other. So a long search is made of *steps*, each of which notes its result. When time
is up after a step, the search unwinds, which takes back its trial changes. The next try runs the same code from the
top, but passes over the steps that have been noted.

The cluster changes between tries, so a note may be out of date. Notes therefore only rule things out or suggest them:
what is finally chosen is checked against the cluster as it is, and a refusal is tried again after its backoff.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from msgspec import Struct, field

from berth.model.pod import Pod

T = TypeVar("T")


class OutOfTime(BaseException):
    """Like a cancellation, it is no error, and a plugin's `except Exception` must let it pass."""


class Notes(Struct):
    """What a search has found out. A part of the search, such as one rack, has notes of its own."""

    revision: object = None  # of the cluster, when the search began
    resumed_at: float = 0.0
    results: dict[Hashable, Any] = {}
    parts: dict[Hashable, Notes] = {}


def subject_of(pod: Pod) -> Hashable:
    """What one decision is about: a pod, or its whole gang."""
    return pod.gang_key or pod.uid


class Timeslice:
    """The time for one plan. The engine reads no clock of its own, so the caller lends one."""

    def __init__(
        self, clock: Callable[[], float], seconds: float, notes: dict[Hashable, Notes], revision: object
    ) -> None:
        """`notes` is by subject, and outlasts the slice. `revision` changes whenever the cluster does."""
        self.spent: defaultdict[str, float] = defaultdict(float)  # seconds, by UID
        self.revision = revision
        self._clock, self._notes = clock, notes
        self._began = clock()  # of the present decision
        self._slice_ends = self._decision_ends = self._began + seconds
        self._deciding = ""
        self._has_stepped = False

    def begin_decision(self, pod: Pod) -> None:
        """For the pod or its gang. Raises OutOfTime, but never for the first."""
        self.end_decision()
        if self.spent and self._began >= self._slice_ends:
            raise OutOfTime
        self._deciding, self._has_stepped = pod.uid, False

    def end_decision(self) -> None:
        now = self._clock()
        if self._deciding:
            self.spent[self._deciding] += now - self._began
        self._began, self._deciding = now, ""

    def is_over(self) -> bool:
        return self._clock() >= self._slice_ends

    def end_run(self, pods: Sequence[Pod]) -> None:
        """In place of `end_decision`, if it was for all these pods. They share its time."""
        now = self._clock()
        for pod in pods:
            self.spent[pod.uid] += (now - self._began) / len(pods)
        self._began, self._deciding = now, ""

    def search(self, pod: Pod) -> Search:
        notes = self._notes.get(subject_of(pod))
        if notes is None:
            notes = self._notes[subject_of(pod)] = Notes(self.revision, self._began)
            return Search(self, notes)
        notes.resumed_at = self._began
        return Search(self, notes, resumed=True, outdated=notes.revision != self.revision)

    def after_step(self) -> None:
        now = self._clock()
        if not self._has_stepped:
            # Getting back to where the search stopped took a while. As long again for new steps keeps that worth it.
            self._has_stepped, self._decision_ends = True, max(self._slice_ends, now + (now - self._began))
        elif now >= self._decision_ends:
            raise OutOfTime


class Search(Struct, frozen=True):
    """One decision's steps. Without a timeslice they simply run, and nothing is noted."""

    timeslice: Timeslice | None = None
    notes: Notes = field(default_factory=Notes)
    resumed: bool = False  # some notes are from an earlier try
    outdated: bool = False  # and the cluster has changed since

    def part(self, *name: Hashable) -> Search:
        if self.timeslice is None:
            return self
        return Search(self.timeslice, self.notes.parts.setdefault(name, Notes()), self.resumed, self.outdated)

    def step(self, name: Hashable, work: Callable[[], T]) -> T:
        """`work()`, unless an earlier try has done it. Raises OutOfTime."""
        if name in self.notes.results:
            noted: T = self.notes.results[name]
            return noted
        self.note(name, result := work())
        return result

    def recall(self, name: Hashable) -> Any:
        return self.notes.results.get(name)

    def note(self, name: Hashable, result: object) -> None:
        """Raises OutOfTime."""
        if self.timeslice:
            self.notes.results[name] = result
            self.timeslice.after_step()

    def forget(self, *names: Hashable) -> None:
        for name in names:
            self.notes.results.pop(name, None)


UNBOUNDED = Search()
