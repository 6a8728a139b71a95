"""Writes the differences between the cluster and the store."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace
from prometheus_client import Counter

from berth.model.claim_states import is_a_step_of_a_bind
from berth.model.config import Config
from berth.model.controls import Controls
from berth.model.decision import ClusterEvent
from berth.model.devices import DeviceClass
from berth.model.failed_members import kept_place
from berth.model.kinds import kind_name
from berth.model.node import Node
from berth.model.objects import Object
from berth.model.pod import Pod
from berth.model.resource_claims import ResourceClaim
from berth.store import slots
from berth.store.changes import Gone, encode, key_of, put
from berth.store.likeness import LIKE_NONE, LIKE_PENDING, likeness
from berth.store.replica import Replica
from berth.store.store import Actor, EpochOver, Store
from berth.store.writes import Write
from berth.watcher.spans import PodSpans

_PLACES_KEPT = Counter("berth_gang_places_kept", "Places of failed gang members that were kept for their replacements.")

_WRITES_IN_AN_ENTRY = 500
_NODES, _OBJECTS, _PODS = (
    int(ClusterEvent.NODES),
    int(ClusterEvent.OBJECTS),
    int(ClusterEvent.DEPARTURES | ClusterEvent.ARRIVALS),
)

# A `Write` whose object is not encoded yet, since a whole cluster's would take more memory than the objects do.
# Its likeness comes last.
_Unwritten = tuple[str, str, str, Object | bytes, str, int, int]


class Mirror:
    """`known` is what the store will hold once `flush` has returned."""

    def __init__(
        self,
        store: Store,
        actor: Actor,
        known: Replica,
        clock: Callable[[], float],
        unfenced: Mapping[str, str] = {},
        config: Config | None = None,
        *,
        keeps_conditions: bool = True,
    ) -> None:
        """`config` has the profiles by which a scale-up's reservations are checked."""
        self._config, self._keeps_conditions = config or Config(), keeps_conditions
        self.unfenced = dict(unfenced)  # by UID: the version that a forgotten bind may carry
        self.store, self.actor, self.known, self._clock = store, actor, known, clock
        self.urgent = False  # whether a pod may be waiting for what is unwritten
        self.broken = False  # a flush did not finish, so `known` cannot be trusted
        self.flushes = 0
        self.spans: PodSpans | None = None  # only while tracing is on
        self._unwritten: list[_Unwritten] = []
        self._previous_pod: Pod | None = None  # the last that was put
        self._joined: dict[str, Node] = {}
        self._flushing = asyncio.Lock()

    def __len__(self) -> int:
        return len(self._unwritten)

    def put(self, new: Object) -> None:
        if isinstance(new, Pod):
            self._put_pod(self.as_stored(new))
            return
        kind, key = kind_name(new), new.key
        old, wake = self.known.tables[kind].get(key), _NODES if isinstance(new, Node) else _OBJECTS
        self.urgent = True
        if isinstance(new, Node) and not old:
            self._joined[key] = new
        elif isinstance(new, ResourceClaim) and old and is_a_step_of_a_bind(old, new):
            wake = 0
        elif isinstance(new, DeviceClass) and new.extended_resource:
            wake |= _NODES  # to a pod that lacks this resource, it is as if the nodes had more
        if new != old:
            self.known.tables[kind][key] = new
            self._unwritten.append(("put", kind, key, new, "", wake, LIKE_NONE))

    def _put_pod(self, pod: Pod) -> None:
        old = self.known.pods.get(pod.uid)
        if self.spans:
            self.spans.pod_changed(old, pod)
        if self.unfenced and not pod.unfenced:
            self.unfenced.pop(pod.uid, None)
        if pod.gang and old and not old.finished:
            self._keep_place_if_failed(pod)
        verb = "pending" if pod.pending else "settled" if not old or old.pending else "put"
        self.urgent |= not (old and verb == "settled")  # which is most often just the confirmation of our own bind
        if pod == old:
            return
        like = likeness(pod, old, self._previous_pod)
        wake = _PODS if old and like != LIKE_PENDING and not old.fits_like(pod) else 0
        self.known.pods[pod.uid] = self._previous_pod = pod
        self._unwritten.append((verb, "Pod", pod.uid, pod, "" if pod.finished else pod.node_name, wake, like))

    def _keep_place_if_failed(self, member: Pod) -> None:
        """It is logged ahead of the failure, so that no worker ever sees the place free."""
        if place := kept_place(member, self._clock(), self.known.of(ResourceClaim)):
            self._unwritten.append(
                ("put", kind_name(place), place.name, place, "", int(ClusterEvent.ARRIVALS), LIKE_NONE)
            )
            _PLACES_KEPT.inc()

    def as_stored(self, pod: Pod) -> Pod:
        """Only a pending pod's version matters. Without that and its conditions, most updates change nothing."""
        if not pod.pending:
            conditions = pod.conditions if self._keeps_conditions else b""
            return (
                replace(pod, version="", conditions=conditions) if pod.version or pod.conditions != conditions else pod
            )
        return replace(pod, unfenced=True) if self.unfenced.get(pod.uid) == pod.version else pod

    def compact(self, listed: Object) -> Object:
        """What to hold until `put`: the known object if nothing has changed, so that a list is no second copy."""
        new = self.as_stored(listed) if isinstance(listed, Pod) else listed
        old: Object | None = self.known.tables[kind_name(new)].get(key_of(new))
        return old if old and old == new else new

    def remove(self, kind: str, key: str) -> bool:
        if (old := self.known.tables[kind].pop(key, None)) is None:
            return False
        self.unfenced.pop(key, None)
        # Even a pending pod's end is a conflict for a plan that is being made: it might reserve a node for the pod.
        wake = int(ClusterEvent.DEPARTURES) if isinstance(old, Pod) else _NODES if isinstance(old, Node) else _OBJECTS
        self._unwritten.append(("gone", kind, key, encode(Gone(kind, key)), "", wake, LIKE_NONE))
        self.urgent = True
        return True

    def replace_all(self, kind: str, objects: Iterable[Object], spared: Iterable[str] = ()) -> None:
        """Capacity is freed last, so that at no point does the log show more of it than there was."""
        unseen = self.known.tables[kind].keys() - spared
        for obj in objects:
            unseen.discard(key_of(obj))
            self.put(obj)
        for key in sorted(unseen):
            self.remove(kind, key)

    async def flush(self) -> None:
        async with self._flushing:
            if self.broken:
                raise EpochOver("an earlier write may have been lost")
            self.broken = True
            writes, joined, self._unwritten, self._joined, self.urgent = self._unwritten, self._joined, [], {}, False
            spans = self.spans.take() if self.spans else []
            planned = await self._planned_reservations(joined) if joined else {}
            entry: list[Write] = []
            for write in writes:
                verb, kind, key, change, node, wake, like = write
                entry.append((verb, kind, key, change if isinstance(change, bytes) else put(change, like), node, wake))
                if planned and kind == "Node":
                    entry += planned.pop(key, ())  # in the same entry, before any worker can fill the node
                if len(entry) >= _WRITES_IN_AN_ENTRY or write is writes[-1]:
                    await self.store.write(self.actor, self.known.epoch, entry)
                    entry = []
            self.broken = False
            self.flushes += 1
            if self.spans:
                self.spans.end(spans)

    async def stands(self) -> bool:
        """Whether the store is still what this mirror takes it for."""
        intact = not self.broken or self._flushing.locked()
        return intact and (await self.store.status())[:2] == (self.known.epoch, True)

    async def set_paused(self, paused: tuple[str, ...]) -> None:
        self.put(Controls(paused=paused))
        await asyncio.shield(self.flush())  # a caller that leaves must not break the mirror

    async def _planned_reservations(self, joined: dict[str, Node]) -> dict[str, list[Write]]:
        """By node: reservations for the pods that a scale-up has planned for it, as far as it does take them."""
        nodes, uids_on = await slots.take(self.store, self.actor, joined.values())
        if not nodes:
            return {}
        from berth.store.planned_reservations import reservations_on_arrival  # most watchers never need the engine

        writes: dict[str, list[Write]] = {}
        for reservation in reservations_on_arrival(self._config, self.known, nodes, uids_on, self._clock()):
            writes.setdefault(reservation.node, []).append(slots.reserving(reservation))
        return writes
