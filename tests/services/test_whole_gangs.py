"""A binder deletes all of a gang that goes whole or none of it, whenever the nomination ends. In virtual time."""

from asyncio import sleep

import pytest
from msgspec.structs import replace

from berth.model.controls import PREEMPTION, Controls
from berth.model.gang_mark import GangMark
from berth.model.reservation import Reservation
from tests.support.binding import DENIED, Rig, marked
from tests.support.objects import gang, pod, replicas

MEMBERS = replicas(3, "g", on="abc", **gang("g", 3))
FIRST = MEMBERS[0]
NAMES = ["g-0", "g-1", "g-2"]
URGENT = pod("urgent", priority=9)
MARKED = [replace(pod, annotations=marked(pod, GangMark(pod.uid, FIRST.uid, URGENT.uid))) for pod in MEMBERS[1:]]


def nominate(rig):
    nomination = Reservation.of("preemption", URGENT, "a", 0, victims=tuple(MEMBERS))
    nodes = {member.uid: member.node_name for member in MEMBERS}
    rig.put(replace(nomination, victim_nodes=nodes, whole_gangs=(FIRST.gang_key,)))
    rig.refuse(URGENT, "no room", nominated="a")


def lose_redis(rig):
    rig.replica.of(Reservation).clear()
    rig.replica.refusals.clear()
    rig.binder.reset(rig.replica)


def withdraw_the_preemptor(rig):
    rig.delete(URGENT)


def deleted(rig):
    return [write.pod.name for write in rig.sent("preempt")]


def still_marked(rig):
    return [pod.name for pod in rig.replica.pods.values() if pod.runs and GangMark.of(pod)]


def after_a_restart(*objects):
    rig = Rig()

    async def main():
        rig.put(*objects)
        rig.binder.reset(rig.replica)
        await sleep(60)

    rig.run(main())
    return rig


@pytest.mark.parametrize("end_nomination", [lose_redis, withdraw_the_preemptor])
def test_all_go_or_none_whenever_the_nomination_ends(end_nomination):
    def outcome(seconds):
        rig = Rig(lambda verb, pod: 0.2)

        async def main():
            rig.put(*MEMBERS)
            nominate(rig)
            await sleep(seconds)
            end_nomination(rig)
            await sleep(60)

        rig.run(main())
        assert still_marked(rig) == []
        return tuple(sorted(deleted(rig)))

    assert {outcome(0.05 + 0.15 * step) for step in range(14)} == {(), tuple(NAMES)}


def test_nobody_goes_while_a_member_cannot_be_marked_and_the_preemptor_is_told():
    rig = Rig(lambda verb, pod: DENIED if (verb, pod.name) == ("mark", "g-2") else None)

    async def main():
        rig.put(*MEMBERS)
        nominate(rig)
        await sleep(60)

    rig.run(main())
    assert deleted(rig) == []
    assert f"cannot preempt default/g-2 on node a: {DENIED.message}" in [
        write.detail.note for write in rig.sent("emit")
    ]


@pytest.mark.parametrize("first", [[], [replace(FIRST, terminating=True, preempted=True)]])
def test_the_marks_alone_have_the_rest_deleted_and_a_new_member_stays(first):
    rig = after_a_restart(*first, *MARKED, pod("new", on="a", **gang("g", 3)))
    assert sorted(deleted(rig)) == NAMES[1:]
    assert {write.detail.note for write in rig.sent("emit")} == {"Preempted with the rest of its gang"}


@pytest.mark.parametrize("first", [{}, {"preempted": True}, {"terminating": True}, {"phase": "Succeeded"}])
def test_the_marks_come_off_if_the_first_was_not_preempted(first):
    rig = after_a_restart(replace(FIRST, **first), *MARKED)
    assert deleted(rig) == still_marked(rig) == []


def test_a_copy_of_a_marked_pod_stays():
    assert deleted(after_a_restart(replace(MARKED[0], uid="restored from a backup"))) == []


def test_a_pause_holds_for_the_rest_of_a_gang_too():
    rig = after_a_restart(Controls(name="controls", paused=(PREEMPTION,)), *MARKED)
    assert (deleted(rig), still_marked(rig)) == ([], NAMES[1:])
