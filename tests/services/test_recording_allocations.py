"""Allocations between the commit and the bind, in virtual time."""

from asyncio import sleep
from unittest import mock

from msgspec.structs import replace

from berth.model.config import Config
from berth.model.pod import Allocation
from tests.support.binding import DENIED, DONE, Rig
from tests.support.objects import pod

POD, SEAT = replace(pod("p"), version="1"), Allocation("Seats", "seat", "1")


def test_an_extender_is_not_called_until_the_allocations_are_recorded_and_the_pod_stays_assumed():
    rig, extender = Rig(), mock.Mock(bind=mock.AsyncMock())
    rig.record_allocations = mock.AsyncMock(return_value=(DENIED, ""))
    rig.binder.connect(Config(), rig, extender)

    async def main():
        rig.assume(POD, allocations=(SEAT,))
        await sleep(60)
        assert (extender.bind.called, list(rig.replica.assumptions), rig.sent("fence")) == (False, [POD.uid], [])
        (event,) = rig.sent("emit")
        assert event.detail.note == f"binding to a is delayed: cannot record its allocations: {DENIED.message}"
        rig.record_allocations.return_value = DONE, "2"
        await sleep(5)

    rig.run(main())
    extender.bind.assert_awaited_once_with(POD, "a")


def test_a_snapshot_shows_an_assumed_pod_with_its_allocations():
    rig = Rig()

    async def main():
        rig.assume(POD, allocations=(SEAT,))
        assert list(rig.replica.contents()) == [replace(POD, node_name="a", allocations=(SEAT,))]

    rig.run(main())
