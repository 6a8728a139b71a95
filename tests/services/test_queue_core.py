import asyncio
import itertools
from collections import Counter
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from berth.model.config import Config
from berth.model.controls import Controls
from berth.model.decision import ClusterEvent
from berth.model.failed_members import kept_place
from berth.model.kinds import kind_name
from berth.model.reservation import Reservation
from berth.plugins.registry import build_profiles
from berth.queue.core import QueueCore
from berth.queue.share_metrics import share_metrics
from berth.queue.upkeep import watch_the_others
from berth.store.changes import Assumed, Refused, Released, key_of
from berth.telemetry import trouble
from tests.support import virtual_time
from tests.support.objects import GPU, OURS, gang, node, parse, pod, replicas, resource
from tests.support.queues import jobs, queue_json


class Queue:
    def __init__(self):
        self.now = 100.0
        self.core = QueueCore(Config(), build_profiles(Config(), evaluating=False), lambda: self.now, lambda _: None)

    def put(self, *objects):
        for obj in objects:
            self.core.replica.set(kind_name(obj), key_of(obj), obj, self.core)

    def log(self, *changes):
        self.core.replica.apply(changes, self.core)

    def lease(self, after=0, most=100):
        self.now += after
        self.core.tick()
        return [pod.name for pod, _ in self.core.lease("worker", most)]


@pytest.fixture
def queue():
    return Queue()


def test_priority_then_age_and_only_our_pods(queue):
    queue.put(
        replace(pod("young", **OURS), created=2),
        replace(pod("old", **OURS), created=1),
        pod("vip", priority=1, **OURS),
        pod("theirs"),
    )
    assert (queue.lease(), queue.lease()) == (["vip", "old", "young"], [])


def test_pods_that_come_in_order_and_pods_that_come_late_are_leased_by_age(queue):
    queue.put(*(replace(pod(f"p{created}", **OURS), created=created) for created in (1, 3, 5, 2, 7, 6, 4)))
    queue.put(pod("p3", on="a"), pod("p6", on="a"))
    assert queue.lease() == ["p1", "p2", "p4", "p5", "p7"]


def test_a_gated_pod_is_left_alone_until_its_gate_goes(queue):
    queue.put(pod("p", schedulingGates=[{"name": "kueue"}], **OURS))
    assert queue.lease(1000) == []
    queue.put(pod("p", **OURS))
    assert queue.lease() == ["p"]


def test_a_parked_pod_wakes_only_for_what_might_help_or_after_five_minutes(queue):
    queue.put(pod("a", **OURS), pod("b", **OURS))
    queue.lease()
    queue.log(
        Refused("default/a", "", "", ClusterEvent.NODES),
        Refused("default/b", "", "", ClusterEvent.NODES | ClusterEvent.DEPARTURES),
    )
    queue.core.on_event(ClusterEvent.ARRIVALS)
    assert queue.lease(10) == []
    queue.core.on_event(ClusterEvent.DEPARTURES)
    assert queue.lease() == ["b"]
    queue.log(Assumed("default/b", "n", "1", "t", 0))
    assert (queue.lease(289), queue.lease(1)) == ([], ["a"])


def test_backoff_doubles_up_to_ten_seconds(queue):
    queue.put(pod("p", **OURS))
    queue.lease()
    for seconds in (1, 2, 4, 8, 10, 10):
        queue.log(Refused("default/p", "", "", ClusterEvent.TIME))
        assert (queue.lease(seconds - 0.5), queue.lease(0.5)) == ([], ["p"])


def test_writing_the_condition_does_not_wake_a_pod_but_an_edit_does(queue):
    queue.put(first := pod("p", **OURS))
    queue.lease()
    queue.log(Refused("default/p", "", ""))
    queue.put(replace(first, version="2", condition=("Unschedulable", "")))
    assert queue.lease(20) == []
    queue.put(replace(first, labels={"x": "y"}))
    assert queue.lease() == ["p"]


def test_an_assumed_pod_never_comes_back_unless_it_is_released(queue):
    queue.put(first := pod("p", **OURS))
    queue.lease()
    queue.log(Assumed(first.uid, "n", "1", "t", 0))
    queue.put(replace(first, labels={"edited": "yes"}))
    queue.core.take_back("worker")
    assert queue.lease(1000) == []
    queue.log(Released(first.uid), Refused(first.uid, "SchedulerError", "", ClusterEvent.TIME))
    assert queue.lease(1) == ["p"]


def test_a_lease_ends_with_its_worker_or_its_time(queue):
    queue.put(pod("p", **OURS))
    queue.lease()
    queue.core.take_back("worker")
    assert (queue.lease(1), queue.lease(59), queue.lease(1)) == (["p"], [], ["p"])


def test_one_batch_is_shared_fairly(queue):
    queues = [
        parse(resource("berth.dev/v1", "Queue", name, spec={"weight": weight})) for name, weight in (("a", 3), ("b", 1))
    ]
    queue.put(
        node("n"),
        *queues,
        *(label for name in "ab" for label in replicas(9, name, labels={"berth.dev/queue": name}, **OURS)),
    )
    assert sorted(name[0] for name in queue.lease(most=8)) == list("aaaaaabb")


def test_nothing_is_leased_while_binds_are_paused(queue):
    queue.put(pod("p", **OURS), Controls(paused=("binds",)))
    assert not queue.core.has_work


def flood(queue, pods, seconds_each=0.1):
    """Lease as a worker would that has time for one costly pod in each lease. Yields the names of each lease."""
    costly = {pod.uid for pod in pods}
    queue.put(*pods)
    while True:
        leased = [pod for pod, _ in queue.core.lease("worker", 10)]
        yield [pod.name for pod in leased]
        queue.log(*(Assumed(pod.uid, "n", "1", "t", 0) for pod in leased if pod.uid not in costly))
        postponed = [pod.uid for pod in leased if pod.uid in costly]
        queue.now += seconds_each
        queue.core.acknowledge("worker", postponed, dict.fromkeys(postponed[:1], seconds_each))


@pytest.mark.parametrize(
    "costly",
    [
        lambda i: pod(f"c{i}", namespace="tenant", priority=9, **OURS),
        lambda i: pod(f"c{i}", owner="Job/job", **OURS),
        lambda i: pod(f"c{i}", f"{i + 1}m", namespace=f"tenant{i}", priority=9, **OURS),
        lambda i: pod(f"c{i}", f"{i + 1}m", namespace=f"tenant{i}", **OURS),
    ],
    ids=["one namespace", "one workload in our namespace", "one priority", "nothing in common"],
)
def test_a_flood_of_costly_pods_delays_an_ordinary_one_by_under_a_second(queue, costly):
    leases = flood(queue, [replace(costly(i), created=1) for i in range(200)])
    next(leases)
    for number in range(5):
        queue.put(replace(pod(f"ordinary{number}", "7", **OURS), created=queue.now))
        assert any(f"ordinary{number}" in names for names in itertools.islice(leases, 8))


def test_costly_owners_share_the_worker_and_the_most_important_has_at_least_half(queue):
    rivals = [pod(f"p{i}", namespace=f"tenant{i}", priority=-i, **OURS) for i in range(3)]
    firsts = Counter(names[0] for names in itertools.islice(flood(queue, rivals), 120))
    assert firsts["p0"] >= 60
    assert min(firsts["p1"], firsts["p2"]) >= 20


def test_postponing_is_no_attempt_and_cheap_pods_keep_their_order(queue):
    queue.put(*(pod(f"p{i}", priority=-i, **OURS) for i in range(3)))
    for _ in range(100):
        assert queue.lease(most=2) == ["p0", "p1"]
        queue.core.acknowledge("worker", ["default/p0", "default/p1"], {})
    assert queue.core.waiters["default/p0"].attempts == 0


def test_a_reservation_lapses_with_its_time_or_its_node(queue):
    held = [Reservation(name=name, pod=pod(name), node=name, purpose="scale-up", expires=200) for name in "ab"]
    queue.put(node("a"), node("b"), *held)
    assert queue.core.lapsed_reservations() == []
    queue.core.replica.set("Node", "b", None, queue.core)
    assert queue.core.lapsed_reservations() == ["b"]
    queue.now = 200
    assert queue.core.lapsed_reservations() == ["a", "b"]


def test_a_pod_whose_claim_comes_just_after_it_is_hardly_delayed(queue):
    queue.put(waiting := pod("p", **OURS))
    queue.lease()
    queue.log(Refused(waiting.uid, "WaitingForClaim", "not yet", ClusterEvent.OBJECTS))
    assert queue.lease(0.01) == []
    queue.core.on_event(ClusterEvent.OBJECTS)
    assert queue.lease(0.05) == ["p"]


def test_a_new_guarantee_wakes_a_pod_that_only_nodes_refused(queue):
    queue.put(waiting := pod("p", **OURS))
    queue.lease()
    queue.log(Refused(waiting.uid, "Unschedulable", "no room", int(ClusterEvent.NODES)))
    queue.put(parse(queue_json("default", 4)))
    assert queue.lease(10) == ["p"]


def test_metrics_tell_each_queues_share_and_how_long_it_has_been_starved(queue):
    written = *jobs("x", 6, on="aaaaaa", cpu="500m"), *jobs("y", 2, **OURS), *jobs("x", 1, app="more", **OURS)
    queue.put(*map(parse, (queue_json("x", 4, quota={"cpu": 9}), queue_json("y", 4), *written)))
    queue.lease(60, most=1)
    samples = [sample for metric in share_metrics(queue.core, queue.now) for sample in metric.samples]
    values = {(sample.name.removeprefix("berth_queue_"), *sample.labels.values()): sample.value for sample in samples}
    expected = {
        ("borrowed", "x", GPU): 2,
        ("used", "x", "cpu"): 3,
        ("quota", "x", "cpu"): 9,
        ("used", "y", GPU): 0,
        ("waiting", "y", GPU): 2,
        ("pods", "y", "waiting"): 2,
        ("starved_seconds", "x"): 0,
        ("starved_seconds", "y"): 60,
        ("valid", "x"): 1,
    }
    assert {key: values[key] for key in expected} == expected
    assert ("quota", "x", GPU) not in values


@pytest.mark.parametrize(("shadow", "causes"), [(False, ["no_worker"]), (True, [])])
def test_a_pod_that_no_worker_asks_for_is_trouble_except_in_a_shadow(queue, shadow, causes, monkeypatch):
    monkeypatch.setattr(trouble, "_present", {})
    queue.put(pod("waiting", **OURS))
    watching = watch_the_others(queue.core, SimpleNamespace(current=True), virtual_time.now, shadow=shadow)
    virtual_time.run(asyncio.sleep(30), watching)
    assert [found.cause for found in trouble.stopping_scheduling()] == causes


def test_a_failed_members_place_lapses_with_the_rest_of_its_gang(queue):
    running, failed = replicas(2, on="aa", **gang("g", 2))
    place = kept_place(replace(failed, phase="Failed"), queue.now, {})
    queue.put(node("a"), running, failed, place, replace(failed, phase="Failed"))
    assert queue.core.lapsed_reservations() == []
    queue.put(replace(running, terminating=True))
    assert queue.core.lapsed_reservations() == [place.name]
