"""A service's own copy of the store."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from berth.model.controls import Controls
from berth.model.kinds import KINDS, decode
from berth.model.objects import Object
from berth.model.pod import Pod
from berth.store.changes import Assumed, Change, Entry, Gone, Put, Refused, Released, decode_changes, key_of
from berth.store.likeness import read_pod
from berth.store.pod_rows import PodRows
from berth.store.store import EpochOver, Store

K = TypeVar("K", bound=Object)


class Listener:
    """Hears of each change to a replica, after it has been made."""

    def reset(self, replica: Replica) -> None:
        """Forget everything: this is the state now."""

    def on_event(self, wake: int) -> None:
        """Comes before the changes of an entry that affects fit."""

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None: ...

    def object_changed(self, old: Object | None, new: Object | None) -> None: ...

    def assumed(self, pod: Pod, assumption: Assumed) -> None: ...

    def released(self, pod: Pod) -> None: ...

    def refused(self, pod: Pod, refusal: Refused) -> None: ...


_DEAF = Listener()


class Replica:
    def __init__(self, epoch: str = "", position: int = 0, kinds: Collection[type[Object]] | None = None) -> None:
        """With `kinds`, only those are kept beside the pods."""
        self.epoch, self.position = epoch, position
        self.fit_position = position  # of the last entry that affected fit, or one after that
        wanted = [name for name, kind in KINDS.items() if kinds is None or kind.type in (Pod, Controls, *kinds)]
        self.tables: dict[str, dict[str, Any]] = {name: {} for name in wanted}
        self.pods: dict[str, Pod] = self.tables["Pod"]
        self.assumptions: dict[str, Assumed] = {}
        self.refusals: dict[str, Refused] = {}

    @classmethod
    async def load(
        cls, store: Store, kinds: Collection[type[Object]] | None = None, *, closed: bool = False
    ) -> Replica:
        """The tables change while they are read. Replaying what was logged meanwhile makes the copy exact.

        The log is collected all along, since a busy one would have been trimmed by the end of a long load.
        """
        before = await store.status()
        if not (before.open or closed):
            raise EpochOver("the store is not open yet")
        replica = cls(before.epoch, before.position, kinds)
        logged, pod_rows = list[Entry](), PodRows()
        for table in (*(f"objects:{kind}" for kind in replica.tables), "refusals", "assumed"):
            async for rows in store.scan(table):
                if table == "objects:Pod":
                    replica.pods.update((pod.uid, pod) for pod in map(pod_rows.read, cast("list[Put]", rows)))
                else:
                    replica.apply(rows, _DEAF)
                if rows:
                    logged += await store.entries_after(logged[-1].position if logged else before.position)
        after = await store.status()
        if after[:2] != before[:2]:
            raise EpochOver("the epoch has ended")
        replica.absorb(logged, _DEAF)
        while replica.position < after.position:
            if not (entries := await store.entries_after(replica.position)):
                raise EpochOver("the log has been lost")
            replica.absorb(entries, _DEAF)
        return replica

    def of(self, kind: type[K]) -> dict[str, K]:
        return self.tables[kind.__name__]

    def paused(self, what: str) -> bool:
        table = self.of(Controls)
        return bool(table) and any(what in controls.paused for controls in table.values())

    def waits(self, uid: str) -> bool:
        """Whether the pod needs a node, and has none promised."""
        pod = self.pods.get(uid)
        return pod is not None and pod.pending and not pod.terminating and uid not in self.assumptions

    def contents(self) -> Iterator[Object]:
        """Every object, with each assumed pod shown on its node."""
        for kind, table in self.tables.items():
            if kind != "Pod":
                yield from table.values()
        yield from self.as_assumed(self.pods.values())

    def as_assumed(self, pods: Iterable[Pod]) -> Iterator[Pod]:
        """The oldest first, with each assumed one shown on its node."""
        for pod in sorted(pods, key=lambda pod: (pod.created, pod.namespace, pod.name)):
            assumption = self.assumptions.get(pod.uid)
            yield replace(pod, node_name=assumption.node, allocations=assumption.allocations) if assumption else pod

    def absorb(self, entries: Iterable[Entry], listener: Listener) -> None:
        """Entries that it has had are passed over. Raises EpochOver if it has missed one."""
        for entry in entries:
            if entry.epoch != self.epoch or entry.position > self.position + 1:
                raise EpochOver("the log has moved on too far")
            if entry.position > self.position:
                self.position = entry.position
                if entry.wake:
                    self.fit_position = entry.position
                    listener.on_event(entry.wake)
                self._apply_entry(decode_changes(entry.changes), listener)

    def _apply_entry(self, changes: list[Change], listener: Listener) -> None:
        """Like `apply`, but it takes the hints, which hold only in the log."""
        pods, previous = self.pods, None
        for change in changes:
            if type(change) is Put and change.kind == "Pod":
                previous = pod = read_pod(change, pods, previous)
                self._put_pod(pod, listener)
            elif type(change) is Assumed:
                self._assume(change, listener)
            else:
                self.apply([change], listener)

    def apply(self, changes: Iterable[Change], listener: Listener) -> None:
        for change in changes:
            if isinstance(change, Put):
                if change.kind in self.tables:
                    new = decode(change.kind, change.body)
                    self.set(change.kind, key_of(new), new, listener)
            elif isinstance(change, Gone):
                if change.kind in self.tables:
                    self.set(change.kind, change.key, None, listener)
            elif isinstance(change, Assumed):
                self._assume(change, listener)
            elif isinstance(change, Released):
                if self.assumptions.pop(change.uid, None) and (pod := self.pods.get(change.uid)):
                    listener.released(pod)
            else:
                self.refusals[change.uid] = change
                if pod := self.pods.get(change.uid):
                    listener.refused(pod, change)

    def set(self, kind: str, key: str, new: Any, listener: Listener = _DEAF) -> None:
        table = self.tables[kind]
        if kind == "Pod" and new:
            self._put_pod(new, listener)
        elif kind == "Pod":
            self._forget_decisions(key)
            if old := table.pop(key, None):
                listener.pod_changed(old, None)
        elif new:
            old, table[key] = table.get(key), new
            listener.object_changed(old, new)
        elif old := table.pop(key, None):
            listener.object_changed(old, None)

    def _put_pod(self, pod: Pod, listener: Listener) -> None:
        old, self.pods[pod.uid] = self.pods.get(pod.uid), pod
        if not pod.pending:
            self._forget_decisions(pod.uid)
        listener.pod_changed(old, pod)

    def _forget_decisions(self, uid: str) -> None:
        self.assumptions.pop(uid, None)
        self.refusals.pop(uid, None)

    def _assume(self, assumption: Assumed, listener: Listener) -> None:
        self.assumptions[assumption.uid] = assumption
        self.refusals.pop(assumption.uid, None)
        if pod := self.pods.get(assumption.uid):
            listener.assumed(pod, assumption)
