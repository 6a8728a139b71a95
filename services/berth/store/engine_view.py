"""An engine that follows the log, and the loop that commits its plans."""

from __future__ import annotations

import time
from collections.abc import Callable

from berth.engine.engine import Engine
from berth.engine.placement.unfenced import hold_capacity, release_capacity
from berth.model.node import Node
from berth.model.objects import Object
from berth.model.pod import GangKey, Pod
from berth.store.changes import Assumed
from berth.store.follower import LogFollower
from berth.store.replica import Listener, Replica
from berth.store.store import Actor, EpochOver, Proposal, Store
from berth.telemetry.trouble import Trouble

_SHORTEST_TURN_SECONDS, _LONGEST_TURN_SECONDS = 0.5, 60.0
_FEWEST_FOR_A_TURNOVER = 20_000


class TooManyUnfenced(EpochOver):
    """No plan is safe until more pods have been fenced."""


class EngineView(Listener):
    def __init__(self, store: Store, new_engine: Callable[[], Engine], clock: Callable[[], float] = time.time) -> None:
        self._new_engine, self.clock = new_engine, clock
        self.engine = new_engine()
        self.follower = LogFollower(store, self)
        self.observer = Listener()  # also hears of resets, and of changes to pods and objects
        self._unadopted = Trouble(stops_scheduling=False)
        self.gangs: dict[GangKey | None, dict[str, None]] = {}  # the UIDs of each gang's pending members
        self._unfenced: dict[str, Pod] = {}
        self._unfenced_are_held = True
        self._departures = 0  # since the last turnover

    @property
    def replica(self) -> Replica:
        return self.follower.replica

    async def commit(self, actor: Actor, plan: Callable[[], Proposal]) -> int:
        """Plan, and plan again after each conflict. What `plan` does to the engine stays only if it is committed.

        Returns the number of conflicts. Raises StoreDown.
        """
        conflicts = 0
        if failures := self.engine.adoption.failures:
            self._unadopted.report("adoption", "; ".join(failures.values()))
        async with self.follower.lock:
            while self.follower.current:
                self._hold_capacity_for_unfenced_pods()
                replica, started = self.replica, self.clock()
                with self.engine.cluster.what_if() as trial:
                    proposal = plan()
                    if not any(proposal) and not conflicts:
                        return 0
                    turn = min(max(3 * (self.clock() - started), _SHORTEST_TURN_SECONDS), _LONGEST_TURN_SECONDS)
                    outcome = await self.follower.store.commit(actor, replica.epoch, replica.position, proposal, turn)
                    if outcome.committed:
                        trial.keep()
                self.follower.absorb(outcome.entries)
                if outcome.committed:
                    return conflicts
                conflicts += 1
                self.follower.current &= bool(outcome.entries)  # a conflict with nothing missed: the copy is wrong
        raise EpochOver("the replica is being loaded")

    def _hold_capacity_for_unfenced_pods(self) -> None:
        if self._unfenced_are_held:
            return
        self._unfenced_are_held = hold_capacity(self.engine.cluster, self.engine.profiles, self._unfenced.values())
        if not self._unfenced_are_held:
            raise TooManyUnfenced(f"{len(self._unfenced)} pods have not been fenced, too many to hold capacity for")

    def reset(self, replica: Replica) -> None:
        self.engine, self.gangs, self._unfenced = self._new_engine(), {}, {}
        self._unadopted.clear()
        self.observer.reset(replica)
        cluster = self.engine.cluster
        for kind, table in replica.tables.items():
            cluster.load(table[key] for key in sorted(table) if kind != "Pod")
        for uid, assumption in replica.assumptions.items():
            self.assumed(replica.pods[uid], assumption)
        cluster.load_pods(pod for pod in replica.pods.values() if pod.node_name)
        for pod in replica.pods.values():
            self._enrol(None, pod)

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        self._enrol(old, new)
        self.observer.pod_changed(old, new)
        if new:
            self.engine.cluster.apply(new, self.clock())
        elif old:
            self.engine.cluster.remove_pod(old.uid, self.clock() if old.node_name else None)
            self.engine.cluster.claims.pod_ended(old)
            self._count_a_departure()

    def _count_a_departure(self) -> None:
        """Once as many pods have gone as there are, the engine drops what it has remembered for their shapes."""
        self._departures += 1
        if self._departures > max(len(self.replica.pods), _FEWEST_FOR_A_TURNOVER):
            self._departures = 0
            self.engine.cluster.nodes.start_afresh()

    def object_changed(self, old: Object | None, new: Object | None) -> None:
        self.observer.object_changed(old, new)
        if self._unfenced and isinstance(new, Node):
            self._unfenced_are_held = False
        if new:
            self.engine.cluster.apply(new)
        elif old:
            self.engine.cluster.delete(type(old), old.key)

    def assumed(self, pod: Pod, assumption: Assumed) -> None:
        resident = self.engine.cluster.residents.get(pod.uid)
        if resident is None or resident.node != assumption.node:  # or else it is this engine's own
            self.engine.cluster.assume(pod, assumption.node, assumption.allocations)

    def released(self, pod: Pod) -> None:
        self.engine.cluster.remove_pod(pod.uid)

    def _enrol(self, old: Pod | None, new: Pod | None) -> None:
        if old and old.unfenced:
            del self._unfenced[old.uid]
            release_capacity(self.engine.cluster, old.uid)
        if new and new.unfenced:
            self._unfenced[new.uid] = new
            self._unfenced_are_held = False
        if old and old.gang and (members := self.gangs.get(old.gang_key)):
            members.pop(old.uid, None)
            if not members:
                del self.gangs[old.gang_key]
        if new and new.gang and new.pending:
            self.gangs.setdefault(new.gang_key, {})[new.uid] = None
