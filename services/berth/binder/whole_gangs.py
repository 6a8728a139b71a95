"""The order in which a gang that goes whole is deleted, so that none of it is left behind.

The obvious way, to delete all that a nomination names, fails half way if the nomination ends: Redis is lost, or the
preemptor is deleted. The rest of the gang would run on, useless, and the deleted members leave no trace. So:

1. One bound member is the *first*. Each of the others gets a `GangMark` that names it.
2. Once they all show their marks, the first is deleted. This decides it.
3. A marked member whose first has been deleted is *doomed*. It is deleted, whether or not a nomination names it.

If the nomination ends before 2, nobody has been deleted, and the marks are taken off. A member that is only assumed
gets no mark, since a write would fence its bind. It goes with the nomination, after the first.
"""

from __future__ import annotations

from berth.binder.backoff import now
from berth.cluster.client import WRITE_SECONDS
from berth.model.gang_mark import GangMark
from berth.model.pod import GangKey, Pod
from berth.model.reservation import Reservation
from berth.store.follower import LogFollower

_LOG_SECONDS = 5.0  # for the log to show that the first's delete had begun when the nomination ended


class WholeGangs:
    def __init__(self, follower: LogFollower) -> None:
        self._follower = follower
        self.marked: dict[str, float] = {}  # by UID: when a nomination was last seen to name it
        self._members: dict[GangKey | None, dict[str, Pod]] | None = None

    def reset(self) -> None:
        self._members = None
        self.marked = {uid: now() for uid, pod in self._follower.replica.pods.items() if pod.runs and GangMark.of(pod)}

    def member_changed(self, old: Pod | None, new: Pod | None) -> None:
        if any(pod and pod.node_name for pod in (old, new)):
            self._members = None
        if new and new.runs and GangMark.of(new):
            self.marked.setdefault(new.uid, now())
        elif old:
            self.marked.pop(old.uid, None)

    def review(self) -> None:
        self.nominations_changed()
        if self.marked:
            for members in self._nominated_members().values():
                self.marked |= dict.fromkeys(members.keys() & self.marked.keys(), now())

    def nominations_changed(self) -> None:
        self._members = None

    def mark_needed(self, victim: Pod, preemptor_uid: str) -> GangMark | None:
        members = self._nominated_members().get(victim.gang_key, {})
        first = next(iter(members), "")
        if victim.uid not in members or victim.uid == first or _names(victim, first):
            return None
        return GangMark(victim.uid, first, preemptor_uid)

    def is_next(self, victim: Pod) -> bool:
        """Whether its nomination may delete it now."""
        members = self._nominated_members().get(victim.gang_key)
        if not members:
            return not victim.node_name
        is_first = victim.uid == next(iter(members))
        return is_first and all(_names(member, victim.uid) for uid, member in members.items() if uid != victim.uid)

    def is_doomed(self, member: Pod) -> bool:
        if not (member.runs and (mark := GangMark.of(member))):
            return False
        first = self._follower.replica.pods.get(mark.first)
        return first is None or (first.terminating and first.preempted)

    def is_reprieved(self, member: Pod) -> bool:
        """Whether it has a mark, and its first will not be preempted after all."""
        mark = GangMark.of(member)
        if not mark or self.is_doomed(member) or member.uid in self._nominated_members().get(member.gang_key, {}):
            return False
        first = self._follower.replica.pods.get(mark.first)
        if not (first and first.runs):
            return True  # at once, since it is about to vanish for some other reason
        delete_may_land_for = _LOG_SECONDS + (WRITE_SECONDS if first.preempted else 0)
        return now() > self.marked.get(member.uid, now()) + delete_may_land_for

    def _nominated_members(self) -> dict[GangKey | None, dict[str, Pod]]:
        """Of each gang that goes whole, those that run and are not doomed yet. The first comes first."""
        if self._members is None:
            replica, self._members = self._follower.replica, {}
            named = {
                victim.uid
                for nomination in replica.of(Reservation).values()
                if nomination.whole_gangs and replica.waits(nomination.name)
                for victim in nomination.victims
                if victim.gang_key in nomination.whole_gangs
            }
            for uid in sorted(named):
                if (member := replica.pods.get(uid)) and member.runs and not self.is_doomed(member):
                    self._members.setdefault(member.gang_key, {})[uid] = member
        return self._members


def _names(member: Pod, first_uid: str) -> bool:
    mark = GangMark.of(member)
    return mark is not None and mark.first == first_uid
