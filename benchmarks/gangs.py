"""A gang of 1,000 with two levels of topology, on 5,000 nodes: 4 blocks of 50 racks of 25. The engine alone."""

import time

from msgspec.structs import replace

from berth.model.decision import Placed
from tests.support.asking import NOW, engine_with
from tests.support.objects import GPU, apart, gang, node, pod, replicas

_NODES, _BLOCK, _RACK, _SIZE = 5000, 1250, 25, 1000
_ALL_DIFFERENT = [f"{32000 + i}m" for i in range(_SIZE)]


def _cluster(busy_every, priority, *, busy_cpu=1):
    """Every so many nodes have a pod that takes one GPU."""
    nodes = [
        node(f"n{i}", 64, "512Gi", extra={GPU: 8}, labels={"block": f"b{i // _BLOCK}", "rack": f"r{i // _RACK}"})
        for i in range(_NODES)
    ]
    like = pod("", busy_cpu, extra={GPU: 1}, priority=priority)
    busy = [replace(like, name=f"p{i}", uid=f"p{i}", node_name=f"n{i}") for i in range(0, _NODES, busy_every)]
    return engine_with(*nodes, *busy)


def _members(*, block="required", leader=False, age=0, **fields):
    fields |= gang("g", _SIZE, "block" if block == "required" else None)
    fields["annotations"]["berth.dev/gang-preferred-topology"] = "block,rack"
    pods = [pod("leader", 60, **fields)] * leader + replicas(_SIZE - leader, cpu=32, extra={GPU: 8}, **fields)
    return [replace(member, created=NOW - age) for member in pods]


def _members_of_sizes(cpus, gpus):
    fields = gang("g", _SIZE, "block")
    fields["annotations"]["berth.dev/gang-preferred-topology"] = "block,rack"
    return [replace(pod(f"m{i}", cpu, extra={GPU: gpus}, **fields), created=NOW) for i, cpu in enumerate(cpus)]


def _gathering():
    """The gang has reserved its nodes, and the first of the pods in its way has ended."""
    engine = _cluster(4, 0)
    engine.plan(_members(age=100), NOW)
    engine.cluster.remove_pod(next(uid for held in engine.cluster.reservations.values() for uid in held.awaits))
    node = next(iter(engine.cluster.reservations.values())).node
    block = {"block": f"b{int(node[1:]) // _BLOCK}"}
    return engine, replicas(100, "small", extra={GPU: 8}, priority=-1, nodeSelector=block)


def gang_topology(_):
    two_sizes, all_sizes = _members_of_sizes([40] * 260 + [30] * 740, 1), _members_of_sizes(_ALL_DIFFERENT, 8)
    cases = [
        ("placed", _cluster(10, 0), _members(), "placed"),
        ("placed, with a leader", _cluster(10, 0), _members(leader=True), "placed"),
        ("placed, with anti-affinity", _cluster(10, 0), _members(affinity=apart("web")), "placed"),
        ("placed in two blocks", _cluster(2, 0), _members(block="preferred"), "placed"),
        ("refused", _cluster(4, 0), _members(), "refused"),
        ("refused, with a leader", _cluster(4, 0), _members(leader=True), "refused"),
        ("refused, though it may preempt", _cluster(4, 9), _members(priority=5), "refused"),
        ("nominated, with victims", _cluster(4, 0), _members(priority=5), "preemption"),
        ("refused, and nodes reserved", _cluster(4, 0), _members(age=100), "gang"),
        ("refused, two sizes that nearly fit", _cluster(2, 0, busy_cpu=60), two_sizes, "refused"),
        ("refused, all sizes different", _cluster(4, 0), all_sizes, "refused"),
        ("100 pods backfill its nodes", *_gathering(), "placed"),
    ]
    for case, engine, members, expected in cases:
        started, cpu_started = time.monotonic(), time.process_time()
        decisions = engine.plan(members, NOW)
        seconds, cpu_seconds = time.monotonic() - started, time.process_time() - cpu_started
        assert set(map(_outcome, decisions)) == {expected}, case
        yield {"case": case, "seconds": round(seconds, 3), "cpu_seconds": round(cpu_seconds, 3)}


def _outcome(decision):
    if isinstance(decision, Placed):
        return "placed"
    return decision.reservation.purpose if decision.reservation else "refused"
