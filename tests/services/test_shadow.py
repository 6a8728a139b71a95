"""The shadow's verdicts on another scheduler's binds."""

from msgspec.structs import replace

from berth.model.resource_claims import AllocationResult, Consumer, DeviceResult
from berth.plugins.registry import build_engine
from berth.worker.shadow import Shadow
from tests.support.live_devices import DRIVER, gpu_claim, gpu_class, gpu_slice
from tests.support.objects import GPU, near, node, parse, pod


def shadow_of(*nodes):
    clock = [0.0]
    shadow = Shadow(None, build_engine, clock=lambda: clock[0])
    shadow.engine.cluster.load(nodes)
    return shadow, clock, lambda pending, home: shadow.pod_changed(pending, replace(pending, node_name=home))


def test_a_bind_that_overtook_the_one_it_relied_on_is_no_disagreement():
    shadow, clock, bind = shadow_of(node("a"))
    bind(pod("follower", affinity=near("leader")), "a")
    bind(pod("leader", labels={"app": "leader"}), "a")
    clock[0] += 60
    assert [shadow.report()[count] for count in ("judged", "reordered", "infeasible")] == [2, 1, 0]


def test_disagreements_take_bounded_memory_even_if_no_one_asks_for_a_report():
    shadow, clock, bind = shadow_of(node("a", cpu=1))
    for number in range(300):
        clock[0] += 1
        bind(pod(f"large-{number}", cpu=2), "a")
    assert len(shadow._suspects) < 10
    clock[0] += 60
    report = shadow.report()
    assert (report["infeasible"], len(report["disagreements"])) == (300, 100)
    assert "Insufficient cpu" in report["disagreements"][-1]["reason"]


def test_a_pod_is_not_in_its_own_way_through_the_claim_that_was_allocated_for_it():
    shadow, clock, bind = shadow_of(node("a"), parse(gpu_class(extendedResourceName=GPU)), parse(gpu_slice("a")))
    result = AllocationResult((DeviceResult("gpu", DRIVER, "a", "gpu-0"),))
    for name in ("first", "second"):  # which is given the same device
        pending = replace(pod(name, extra={GPU: 1}), extended_resource_claim=name)
        claim = replace(parse(gpu_claim(name)), allocation=result, reserved_for=(Consumer(name, pending.uid),))
        shadow.object_changed(None, claim)
        bind(pending, "a")
    clock[0] += 60
    assert [disagreement["pod"] for disagreement in shadow.report()["disagreements"]] == ["default/second"]
