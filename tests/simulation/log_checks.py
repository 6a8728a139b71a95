"""Checks each entry of the log at the moment that it is appended."""

from collections import Counter

from berth.model.node import Node
from berth.model.reservation import Reservation
from berth.model.storage import Volume, VolumeClaim
from berth.store.changes import Assumed, decode_changes
from berth.store.replica import Listener, Replica
from berth.store.store import Store
from tests.simulation.checks import require_none
from tests.simulation.redis_server import CLUSTER, DirectLink, at_once
from tests.simulation.rules import claim_keys, objections, overbooking, reaches, residents_of, same_gang
from tests.simulation.workloads import ALL_NODES


class LogChecks:
    def __init__(self, world):
        self._api, self._store = world.api, Store(DirectLink(world.redis), CLUSTER)
        self._device_checks = world.device_checks
        world.redis.on_new_head = self._follow
        self.log = None  # a replica that is never behind; None while the store is closed
        self.reservations_seen = Counter()  # by purpose

    def _follow(self, head):
        """`head` is the epoch and the position, or None if the store is closed or cannot be trusted."""
        if head is None:
            self.log = None
            return
        epoch, position = head
        if self.log is None or self.log.epoch != epoch:
            self.log = at_once(Replica.load(self._store))
        if position > self.log.position:
            for entry in at_once(self._store.entries_after(self.log.position)):
                self.log.position = entry.position
                self._take(decode_changes(entry.changes))
        self.check_binds()

    def check_binds(self):
        """Promises 3 and 5: while the store is open, every bind that can still land has its room."""
        self._api.binds_sent[:] = dict.fromkeys(filter(self._api.can_land, self._api.binds_sent))
        if self.log:
            unassumed = [bind for bind in self._api.binds_sent if not self.has_room(bind.uid, bind.node)]
            roomless = (bind for bind in unassumed if not self._room_is_held(bind, unassumed))
            require_none(f"{bind} can still land, and has no room" for bind in roomless)

    def has_room(self, uid, node):
        assumption = self.log.assumptions.get(uid)
        return assumption is not None and assumption.node == node

    def _room_is_held(self, bind, unassumed):
        """The log says that the pod could not be fenced, and its node has room even if every other bind lands."""
        pods = self.log.pods
        if not (bind.uid in pods and pods[bind.uid].unfenced and pods[bind.uid].version == bind.version):
            return False
        others = [(pods[other.uid], other.node) for other in unassumed if other.uid in pods] + residents_of(self.log)
        others = [(pod, name) for pod, name in others if pod.uid != bind.uid and name == bind.node]
        others = [(pod, name) for pod, name in others if not self._has_outgrown_its_assumption(pod)]
        return not any(overbooking(pods[bind.uid], ALL_NODES[bind.node], others))

    def _has_outgrown_its_assumption(self, pod):
        """Its bind names the version from before, and so cannot land. The binder will release it."""
        assumption = self.log.assumptions.get(pod.uid)
        is_outdated = assumption and assumption.version != pod.version
        return bool(is_outdated and not pod.node_name and assumption.needs_digest != pod.requirements_digest)

    def _take(self, changes):
        log, placed = self.log, []
        reserved_before = dict(log.of(Reservation))
        for change in changes:
            if isinstance(change, Assumed) and change.uid in log.assumptions:
                require_none(self._second_assumption(change))
            elif isinstance(change, Assumed):
                require_none(self._bad_assumption(change, reserved_before))
                placed.append(log.pods[change.uid])
            log.apply([change], Listener())
        for pod in placed:
            require_none(self._broken_gang(pod, placed) if pod.gang else ())
        for name, held in log.of(Reservation).items():
            if reserved_before.get(name) != held:
                require_none(self._bad_victims(held))
        self.reservations_seen.update(
            held.purpose for name, held in log.of(Reservation).items() if name not in reserved_before
        )

    def _second_assumption(self, new):
        """Promise 2. An assumption may only move on to a later version of its pod."""
        earlier = self.log.assumptions[new.uid]
        if (earlier.token, earlier.node) != (new.token, new.node):
            yield f"{new.uid} is assumed twice"

    def _bad_assumption(self, new, reserved_before):
        """Promise 1, on the log at the moment of the commit."""
        log, nodes = self.log, self.log.of(Node)
        if not log.waits(new.uid) or new.node not in nodes:
            yield f"{new.uid} is not pending, or its node has gone"
            return
        pod, node, residents = log.pods[new.uid], nodes[new.node], residents_of(log)
        yield from objections(pod, node, residents, nodes)
        yield from self._bad_volumes(pod, node, new.allocations)
        yield from self._device_checks.bad_assumption(log, new)
        standing = [held for name, held in log.of(Reservation).items() if reserved_before.get(name) == held]
        awaited = [uid for held in standing for uid in held.awaits]
        if awaited and all(uid in log.pods for uid in awaited):  # nothing has freed up for the gang yet
            standing = [held for held in standing if held.purpose != "gang"]
        standing = [held for held in standing if not (held.preempts and pod.priority < held.pod.priority)]  # backfill
        standing = [held for held in standing if not same_gang(pod, held.pod)]  # a gang's room is for any member
        if any(overbooking(pod, node, residents + [(held.pod, held.node) for held in standing])):
            yield f"{pod.name} takes room on {node.name} that is reserved for another pod"

    def _bad_volumes(self, pod, node, holds):
        log = self.log
        chosen = {hold.key: hold.value for hold in holds}
        held = {hold.value: hold.key for assumption in log.assumptions.values() for hold in assumption.allocations}
        for key in claim_keys(pod):
            claim = log.of(VolumeClaim)[key]
            if not claim.bound and key not in chosen:
                yield f"{pod.name} is placed with no volume for {key}"
            if volume := log.of(Volume).get(claim.volume or chosen.get(key)):
                # Once a write has given it away, another's hold is void: that one's write names an old version.
                if (volume.claim or held.get(volume.name, key)) != key:
                    yield f"volume {volume.name} is given twice"
                if not reaches(node, volume):
                    yield f"{pod.name} cannot reach {volume.name} from {node.name}"

    def _bad_victims(self, reservation):
        """Promise 7, as it is planned. A binder looks at each victim again, which could hide a bad plan."""
        for victim in reservation.victims:
            if same_gang(victim, reservation.pod) and not victim.terminating:
                yield f"{victim.name} is to be deleted for {reservation.pod.name}, of its own gang"

    def _broken_gang(self, pod, placed):
        gang, nodes = pod.gang, self.log.of(Node)
        members = [(other, name) for other, name in residents_of(self.log) if same_gang(pod, other)]
        members = [(member, name) for member, name in members if not member.terminating]
        if len(members) < gang.min_members:
            yield f"{gang.name} is placed in part: {len(members)} of {gang.min_members}"
        if gang.topology_key:
            domains = [(member, nodes[name].labels[gang.topology_key]) for member, name in members if name in nodes]
            new = {domain for member, domain in domains if member in placed}
            earlier = {domain for member, domain in domains if member not in placed}
            if len(new) > 1 or (earlier and not new <= earlier):
                yield f"{gang.name} is split between {sorted(new | earlier)}"
