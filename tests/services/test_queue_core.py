import pytest
from msgspec.structs import replace

from berth.model.config import Config
from berth.model.controls import Controls
from berth.model.decision import Wake
from berth.model.kinds import kind_name
from berth.plugins.registry import build_profiles
from berth.queue.core import QueueCore
from berth.store.changes import Assumed, Refused, Released, key_of
from tests.support.objects import node, parse, pod, replicas, resource

OURS = {"schedulerName": "berth"}


class Queue:
    def __init__(self):
        self.now = 100.0
        self.core = QueueCore(Config(), build_profiles(Config(), judging=False), lambda: self.now, lambda _: None)

    def put(self, *objects):
        for each in objects:
            self.core.replica.set(kind_name(each), key_of(each), each, self.core)

    def log(self, *changes):
        self.core.replica.apply(changes, self.core)

    def lease(self, after=0, most=100):
        self.now += after
        self.core.tick()
        return [each.name for each, _ in self.core.lease("worker", most)]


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


def test_a_gated_pod_is_left_alone_until_its_gate_goes(queue):
    queue.put(pod("p", schedulingGates=[{"name": "kueue"}], **OURS))
    assert queue.lease(1000) == []
    queue.put(pod("p", **OURS))
    assert queue.lease() == ["p"]


def test_a_parked_pod_wakes_only_for_what_might_help_or_after_five_minutes(queue):
    queue.put(pod("a", **OURS), pod("b", **OURS))
    queue.lease()
    queue.log(Refused("default/a", "", "", Wake.NODES), Refused("default/b", "", "", Wake.NODES | Wake.DEPARTURES))
    queue.core.stirred(Wake.ARRIVALS)
    assert queue.lease(10) == []
    queue.core.stirred(Wake.DEPARTURES)
    assert queue.lease() == ["b"]
    queue.log(Assumed("default/b", "n", "1", "t", 0))
    assert (queue.lease(289), queue.lease(1)) == ([], ["a"])


def test_backoff_doubles_up_to_ten_seconds(queue):
    queue.put(pod("p", **OURS))
    queue.lease()
    for seconds in (1, 2, 4, 8, 10, 10):
        queue.log(Refused("default/p", "", "", Wake.TIME))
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
    queue.log(Released(first.uid), Refused(first.uid, "SchedulerError", "", Wake.TIME))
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
        *(each for name in "ab" for each in replicas(9, name, labels={"berth.dev/queue": name}, **OURS)),
    )
    assert sorted(name[0] for name in queue.lease(most=8)) == list("aaaaaabb")


def test_nothing_is_leased_while_binds_are_paused(queue):
    queue.put(pod("p", **OURS), Controls(paused=("binds",)))
    assert not queue.core.has_work
