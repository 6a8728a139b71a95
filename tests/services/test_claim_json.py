"""What the binder writes into claims."""

import gzip
import json
from pathlib import Path

import msgspec
import pytest

from berth.cluster.claim_json import allocation_json, config_json
from berth.cluster.extended_claims import PodContainers, share_out
from berth.model.kinds import KINDS
from berth.model.resource_claims import ALLOCATING_ANNOTATION, CLAIM_FINALIZER
from berth.model.wire.resource_claims import AllocationJson
from berth.model.writes import ExtendedResource
from berth.watcher import lenient_decode
from tests.support.live_devices import gpu_claim
from tests.support.objects import GPU, container, parse, pod_json

RECORDED = sorted((Path(__file__).parents[1] / "conformance/recorded").glob("device-*.jsonl.gz"))


def recorded_answers():
    """Each with its case's objects, by kind and name."""
    for case in (json.loads(line) for file in RECORDED for line in gzip.decompress(file.read_bytes()).splitlines()):
        objects = {(obj["kind"], obj["metadata"]["name"]): obj for obj in case["objects"]}
        yield from ((objects, answer) for answer in case["answers"] if answer["feasible"])


def test_an_allocation_reads_back_as_it_was_and_has_the_config_that_kube_scheduler_gave():
    with_config = 0
    for objects, answer in recorded_answers():
        classes = {
            name: obj["spec"].get("config", []) for (kind, name), obj in objects.items() if kind == "DeviceClass"
        }
        for key, theirs in answer["allocations"].items():
            spec = parse(objects["ResourceClaim", key.partition("/")[2]]).spec
            result = msgspec.convert(theirs, AllocationJson).allocation()
            ours = allocation_json(result, spec)
            assert msgspec.convert(ours, AllocationJson).allocation() == result
            assert ours.get("nodeSelector") == theirs.get("nodeSelector")
            assert config_json(result, spec, classes, []) == theirs["devices"].get("config", [])
            with_config += "config" in theirs["devices"]
    assert with_config > 20


def test_a_claims_config_is_kept_only_for_the_subrequest_that_was_chosen():
    written = gpu_claim("ranked")
    options = [{"name": name, "deviceClassName": "gpu"} for name in ("large", "small")]
    written["spec"]["devices"]["requests"] = [{"name": "gpu", "firstAvailable": options}]
    chosen = {"devices": {"results": [{"request": "gpu/small", "driver": "d", "pool": "p", "device": "0"}]}}
    entries = [{"requests": requests} for requests in ([], ["gpu"], ["gpu/large"], ["gpu/small"])]
    config = config_json(msgspec.convert(chosen, AllocationJson).allocation(), parse(written).spec, {}, entries)
    assert [entry["requests"] for entry in config] == [[], ["gpu"], ["gpu/small"]]


def test_the_claim_for_extended_resources_is_the_one_that_kube_scheduler_made():
    def in_order(entries):
        return sorted(entries, key=lambda entry: entry.get("name") or entry["requestName"])

    compared = 0
    for objects, answer in recorded_answers():
        if mappings := answer.get("extended", {}).get("requestMappings"):
            pod, requests = (
                objects["Pod", answer["pod"].partition("/")[2]],
                answer["extended"]["spec"]["devices"]["requests"],
            )
            class_of = {request["name"]: request["exactly"]["deviceClassName"] for request in requests}
            classes = {mapping["resourceName"]: class_of[mapping["requestName"]] for mapping in mappings}
            resources = [ExtendedResource(name, classes[name], parse(pod).demand.of(name)) for name in classes]
            ours = share_out(msgspec.convert(pod, PodContainers), resources)
            assert (in_order(ours.requests), in_order(ours.mappings)) == (in_order(requests), in_order(mappings))
            compared += 1
    assert compared > 10


@pytest.mark.parametrize(
    ("init", "main", "devices"),
    [
        ({"init": 3}, {"main": 1}, {"init": 3, "main": 1}),
        ({"init": 1}, {"large": 2, "small": 1}, {"init": 1, "large": 2, "small": 1}),
        ({"init": 2}, {}, {"init": 2}),
        ({"sidecar": 1, "init": 1}, {}, {"sidecar": 1, "init": 1}),
    ],
)
def test_an_init_container_borrows_from_those_that_start_after_it(init, main, devices):
    def asking(counts):
        policy = {"sidecar": {"restartPolicy": "Always"}}
        return [container(name, {GPU: str(count)}, **policy.get(name, {})) for name, count in counts.items()]

    pod = pod_json("p", initContainers=asking(init), containers=asking(main) or [container()])
    effective = parse(pod).demand.of(GPU)
    shared = share_out(msgspec.convert(pod, PodContainers), [ExtendedResource(GPU, "gpu", effective)])
    counts = {request["name"]: request["exactly"]["count"] for request in shared.requests}
    used = {
        name: {mapping["requestName"] for mapping in shared.mappings if mapping["containerName"] == name}
        for name in devices
    }
    assert sum(counts.values()) == effective
    assert {name: sum(map(counts.get, requests)) for name, requests in used.items()} == devices
    assert not used["init"] & used.get("sidecar", set())


def announced(**result):
    return json.dumps(
        {"devices": {"results": [{"request": "gpu", "driver": "d", "pool": "p", "device": "0", **result}]}}
    )


@pytest.mark.parametrize(
    ("annotation", "finalizers", "counts"),
    [
        (announced(), [CLAIM_FINALIZER], True),
        (announced(), [], False),
        (announced(consumedCapacity={"memory": "-1"}), [CLAIM_FINALIZER], False),
        ("[{", [CLAIM_FINALIZER], False),
    ],
)
def test_an_announcement_counts_only_as_a_binder_writes_it(annotation, finalizers, counts):
    written = gpu_claim("claim")
    written["metadata"] |= {"annotations": {ALLOCATING_ANNOTATION: annotation}, "finalizers": finalizers}
    assert (parse(written).allocating is not None) == counts


def test_a_claim_whose_spec_cannot_be_read_still_holds_its_devices():
    written = gpu_claim("newer", allocationMode="Most") | {"status": {"allocation": json.loads(announced())}}
    claim = lenient_decode.read(KINDS["ResourceClaim"].sources[0], json.dumps(written).encode())
    assert [str(device.device_id) for device in claim.allocation.devices] == ["d/p/0"]
    assert claim.spec.unsupported
