"""DynamicResources' PreBind step and the upkeep of claims, in a real binder, in virtual time."""

import asyncio
from asyncio import sleep

import msgspec
import pytest
from msgspec.structs import replace

from berth.cluster.replies import Reply
from berth.model.claim_states import after_write, is_a_step_of_a_bind
from berth.model.config import Config
from berth.model.resource_claims import AllocationResult, ClaimUse, Consumer, DeviceResult, DeviceStatus
from berth.store.changes import Refused
from berth.telemetry import trouble
from tests.support.binding import DENIED, DONE, Rig
from tests.support.live_devices import DRIVER, gpu_claim, gpu_class, pod_using
from tests.support.objects import parse

CLAIM = replace(parse(gpu_claim("gpu")), uid="claim", version="1")
POD = replace(parse(pod_using("gpu", "p")), version="1")
USER = Consumer(POD.name, POD.uid)
DEVICE = DeviceResult("gpu", DRIVER, "a", "gpu-0")
RESULT, OTHER_RESULT = AllocationResult((DEVICE,)), AllocationResult((replace(DEVICE, device="gpu-1"),))
TO_ATTACH = AllocationResult((replace(DEVICE, binding_conditions=("Attached",), binding_failure_conditions=("Lost",)),))


class ClaimRig(Rig):
    """It has one claim, whose watch lags by `watch_seconds`."""

    def __init__(self, claim=CLAIM, watch_seconds=0.02, **options):
        super().__init__(**options)
        self.claim, self.claim_writes, self._watch_seconds = claim, [], watch_seconds
        self._unseen = []
        self.put(parse(gpu_class()), claim)

    def change_claim(self, **fields):
        self.claim = replace(self.claim, version=self.claim.version + "+", **fields)
        self._unseen.append(self.claim)
        asyncio.get_running_loop().call_later(self._watch_seconds, lambda: self.put(self._unseen.pop(0)))

    async def write_claim(self, write):
        self.claim_writes.append(name := type(write).__name__)
        await sleep(0.01)
        if refusal := self.webhook(name, write.claim):
            return refusal
        if (changed := after_write(self.claim, write, 0.0)) is None:
            return Reply.of(409, b"")
        self.claim = changed
        self.change_claim()
        return DONE

    def play(self, result=RESULT, pods=(POD,), then=lambda: None, seconds=5):
        """Assumes the pods, and calls `then` a second later. Returns the first pod's node, or why it has none."""

        async def main():
            await sleep(0.1)
            self.assume(*pods, allocations=(ClaimUse(result, CLAIM.uid).as_allocation(CLAIM.key),))
            await sleep(1)
            then()
            await sleep(seconds)

        self.run(main())
        refusal, pod = self.replica.refusals.get(POD.uid), self.replica.pods.get(POD.uid)
        return refusal.message if refusal else pod and pod.node_name


def test_a_claim_costs_two_writes():
    rig = ClaimRig()
    assert rig.play() == "a"
    assert rig.claim_writes == ["AnnounceAllocation", "AllocateClaim"]
    assert (rig.claim.allocation, rig.claim.reserved_for) == (RESULT, (USER,))


def test_nothing_is_allocated_for_a_pod_that_goes_before_the_log_has_the_announcement():
    rig = ClaimRig(watch_seconds=2)
    rig.play(then=lambda: rig.delete(POD))
    assert rig.claim_writes == ["AnnounceAllocation", "WithdrawAnnouncement"]
    assert (rig.claim.allocating, rig.claim.finalizers) == (None, ())


def test_each_further_pod_of_an_allocated_claim_costs_one_write():
    pods = [POD, *(replace(POD, name=f"p{index}", uid=f"uid-{index}") for index in range(50))]
    rig = ClaimRig(replace(CLAIM, allocation=RESULT))
    assert rig.play(pods=pods) == "a"
    assert rig.claim_writes == ["ReserveClaim"] * 51 == ["ReserveClaim"] * len(rig.sent("bind"))


def test_a_reservation_from_an_earlier_try_is_fenced_since_its_release_may_be_on_its_way():
    rig = ClaimRig(replace(CLAIM, allocation=RESULT, reserved_for=(USER,)))
    assert rig.play() == "a"
    assert rig.claim_writes == ["FenceClaim"]


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"allocation": OTHER_RESULT}, "has been allocated otherwise"),
        ({"terminating": True}, "has been deleted"),
        ({"uid": "made again"}, "has been deleted"),
    ],
)
def test_a_claim_that_goes_another_way_frees_the_node_and_is_left_alone(fields, why):
    rig = ClaimRig(replace(CLAIM, **fields))
    assert rig.play() == f"allocating devices: resourceclaim default/gpu {why}"
    assert rig.claim_writes == []


def test_a_refused_bind_gives_the_device_back():
    rig = ClaimRig(webhook=lambda verb, _: DENIED if verb == "bind" else None)
    assert "denied the request" in rig.play()
    assert rig.claim_writes[2:] == ["ReleaseClaim"]
    assert (rig.claim.allocation, rig.claim.reserved_for) == (None, ())


def test_a_refused_bind_leaves_a_shared_claim_to_its_other_pod():
    other = Consumer("other", "other")
    claim = replace(CLAIM, allocation=RESULT, reserved_for=(other,))
    rig = ClaimRig(claim, webhook=lambda verb, _: DENIED if verb == "bind" else None)
    rig.play()
    assert (rig.claim.allocation, rig.claim.reserved_for) == (RESULT, (other,))


@pytest.mark.parametrize(
    ("condition", "outcome"),
    [
        ("Attached", "a"),
        ("Lost", "allocating devices: device gpu.example.com/a/gpu-0 has the failure condition Lost"),
        ("Other", "allocating devices: timed out after 3s waiting for Attached of device gpu.example.com/a/gpu-0"),
    ],
)
def test_binding_conditions(condition, outcome):
    profile = {"pluginConfig": [{"name": "DynamicResources", "args": {"bindingTimeout": "3s"}}]}
    rig = ClaimRig(config=msgspec.convert({"profiles": [profile]}, Config))
    statuses = (DeviceStatus(DEVICE.device_id, true_conditions=(condition,)),)
    assert rig.play(TO_ATTACH, then=lambda: rig.change_claim(device_statuses=statuses)) == outcome
    assert all(bind.at > 1 for bind in rig.sent("bind"))
    assert rig.claim.allocation == (TO_ATTACH if outcome == "a" else None)


@pytest.mark.parametrize(
    ("consumers", "unfenced", "stays"),
    [((), False, False), ((USER,), False, False), ((Consumer("other", "other"),), False, True), ((USER,), True, True)],
)
def test_a_claim_that_a_refusal_names_is_deallocated_unless_a_pod_may_be_bound_with_it(consumers, unfenced, stays):
    rig = ClaimRig(replace(CLAIM, allocation=RESULT, reserved_for=consumers))
    rig.put(replace(POD, unfenced=unfenced))
    rig.replica.refusals[POD.uid] = Refused(POD.uid, "Unschedulable", "no", deallocate=(CLAIM.key,))
    rig.run(sleep(2))
    assert rig.claim.allocation == (RESULT if stays else None)


@pytest.mark.parametrize(("seconds", "announced"), [(20, RESULT), (40, None)])
def test_what_another_installation_has_announced_is_left_for_a_while(seconds, announced):
    rig = ClaimRig(replace(CLAIM, allocating=RESULT))
    rig.put(replace(POD, scheduler_name="another-berth"))
    rig.run(sleep(seconds))
    assert rig.claim.allocating == announced


def test_it_says_so_when_devices_cannot_be_freed(monkeypatch):
    reports = []
    monkeypatch.setattr(trouble.Trouble, "report", lambda _, cause, message: reports.append(cause))
    rig = ClaimRig(replace(CLAIM, allocating=RESULT), webhook=lambda *_: DENIED)
    rig.run(sleep(60))
    assert set(reports) == {"unfreed_devices"}
    assert len(rig.claim_writes) < 10


def test_only_the_steps_of_a_bind_are_no_conflict_for_a_plan():
    states = {
        "new": CLAIM,
        "announced": replace(CLAIM, allocating=RESULT),
        "allocated": replace(CLAIM, allocation=RESULT, reserved_for=(USER,)),
        "shared": replace(CLAIM, allocation=RESULT, reserved_for=(USER, Consumer("other"))),
        "announced otherwise": replace(CLAIM, allocating=OTHER_RESULT),
        "deleted": replace(CLAIM, terminating=True),
    }
    assert {
        (old, new) for old in states for new in states if old != new and is_a_step_of_a_bind(states[old], states[new])
    } == {
        ("new", "announced"),
        ("new", "announced otherwise"),
        ("announced", "allocated"),
        ("announced", "shared"),
        ("allocated", "shared"),
    }
