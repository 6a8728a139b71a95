"""`recorded/` holds random clusters, with what the real kube-scheduler 1.34.3 logged for each pending pod.

Each pod was shown to it alone, and removed again with its claims, so all answers of a case are about one cluster.

For `device-*`, the API server served resource.k8s.io/v1alpha3, and both had the feature gates DRAConsumableCapacity,
DRAPartitionableDevices, DRADeviceTaints, DRAExtendedResource and DRADeviceBindingConditions. A script played the driver
that meets binding conditions. These answers also have the node that the pod got, and the allocations that were written.
They leave out what 1.34.3 does differently from later releases, such as a device that is both shared and a partition.
It also checks a request's Nth device a second time, against the capacity of the slice's Nth, and may crash on that. So
slices begin with `padding` devices, which have ample capacity and which no class selects.
"""

import gzip
import json
import re
from collections import Counter
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from berth.engine.placement.options import Options
from berth.model.config import parse_config
from berth.model.decision import Placed
from berth.model.resource_claims import claim_use
from berth.model.wire.resource_claims import AllocationJson
from berth.questions.world import World
from tests.support.asking import NOW, ask, read

FILES = sorted(Path(__file__).parent.glob("recorded/*.jsonl.gz"))
WITH_ALLOCATIONS = [file for file in FILES if file.name.startswith("device-")]

# Answers in which 1.34.3 breaks the API's own rules.
BUGS = {
    ("device-capacity-3", "default/probe-4"): "its distinctAttribute compares pointers, so equal values pass",
}

# What PostFilter plugins append to a message, and the CEL library's own words.
_TAIL = re.compile(
    r" no new claims to deallocate| still not schedulable| deallocation of ResourceClaim| preemption: "
    r"|(?<=\.) not found$|(?<=CEL runtime error)"
)


def family(file):
    return file.name.partition(".")[0]


def cases_in(file):
    for case in map(json.loads, gzip.decompress(file.read_bytes()).splitlines()):
        yield case | {"answers": [answer for answer in case["answers"] if (case["name"], answer["pod"]) not in BUGS]}


def headline(message):
    return _TAIL.split(message)[0].rstrip(",")


def without(scores, plugin):
    return {
        node: {name: score for name, score in by_plugin.items() if score and name != plugin}
        for node, by_plugin in scores.items()
    }


def test_every_family_is_there():
    assert (len(FILES), len(WITH_ALLOCATIONS)) == (15, 6)


@pytest.mark.parametrize("file", FILES, ids=family)
def test_explain_answers_as_kube_scheduler_did(file):
    for case in cases_in(file):
        ours = {pod["pod"]: pod for pod in ask("explain", case["objects"], case["config"])["pods"]}
        # kube-scheduler leaves a pod's own pod-level requests out of this one score, which is a bug.
        pods = (obj for obj in case["objects"] if obj["kind"] == "Pod" and "resources" in obj["spec"])
        waived = {"{namespace}/{name}".format(**pod["metadata"]): "NodeResourcesFit" for pod in pods}
        for theirs in case["answers"]:
            got, where = ours[theirs["pod"]], (case["name"], theirs["pod"])
            assert sorted(got["feasible"]) == theirs["feasible"], where
            if theirs.get("scores"):
                assert without(got["scores"], waived.get(got["pod"])) == without(
                    theirs["scores"], waived.get(got["pod"])
                ), where
            assert headline(got["message"]) == headline(theirs.get("message", "")), where
            if "preemption" in theirs:
                found = got["preemption"]
                assert (found and {**found, "victims": sorted(found["victims"])}) == theirs["preemption"], where


def uses_on(world, pod_key, node):
    """By claim: what berth would allocate for the pod on this node."""
    pod = next(pod for pod in world.pending if pod.key == pod_key)
    with world.cluster.what_if():
        placed = world.engine.placer(NOW, Options(hints={pod.uid: node}, only_hints=True)).place(pod)
    assert isinstance(placed, Placed), (pod_key, placed)
    return {allocation.key: claim_use(allocation) for allocation in placed.allocations}


def comparable(result):
    """A share's ID is random, and the order of the devices means nothing."""
    devices = [replace(device, share_id="some" if device.share_id else "") for device in result.devices]
    return replace(result, devices=tuple(sorted(devices, key=lambda device: (device.request, device.device_id))))


def chosen(result):
    return [(device.request, device.device_id) for device in result.devices]


@pytest.mark.parametrize("file", WITH_ALLOCATIONS, ids=family)
def test_allocations_are_those_that_kube_scheduler_wrote(file):
    """It visits pools in no fixed order, so it may choose other devices. For the same ones, all must be the same."""
    compared = Counter()
    for case in cases_in(file):
        world = World(read(case["objects"]), parse_config(case["config"]), at=NOW)
        for answer in (answer for answer in case["answers"] if answer["feasible"]):
            uses, where = uses_on(world, answer["pod"], answer["node"]), (case["name"], answer["pod"])
            for key, written in answer["allocations"].items():
                theirs, ours = comparable(msgspec.convert(written, AllocationJson).allocation()), uses[key].result
                ours = comparable(ours)
                assert [device.request for device in ours.devices] == [device.request for device in theirs.devices], (
                    where
                )
                compared[chosen(ours) == chosen(theirs)] += 1
                assert chosen(ours) != chosen(theirs) or ours == theirs, where
            extended = [device for use in uses.values() if use.extended_classes for device in use.result.devices]
            written = answer.get("extended", {}).get("allocation") or {"devices": {}}
            # Once 1.34.3 makes this claim, it also asks for what the node's device plugin gives. That is a bug.
            allocatable = world.cluster.nodes.get(answer["node"]).allocatable
            mappings = answer.get("extended", {}).get("requestMappings", [])
            needed = {mapping["requestName"] for mapping in mappings if mapping["resourceName"] not in allocatable}
            results = [result for result in written["devices"].get("results", []) if result["request"] in needed]
            assert len(extended) == len(results), where
    assert compared[True] > compared[False]
