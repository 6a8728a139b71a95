"""What a worker says of a batch: to the queue, to the log and to the metrics."""

import msgspec
import pytest
from prometheus_client import Histogram

from berth.model.decision import Placed, ScoreRecord, Unschedulable
from berth.store.changes import decode_change, encode
from berth.telemetry.metrics import BulkHistogram
from berth.worker.batch import Batch
from berth.worker.leasing import next_batch_size
from berth.worker.planner import Result
from tests.support.objects import pod


def decided(decisions, seconds_spent):
    pods = [decision.pod for decision in decisions]
    batch = Batch([pod.uid for pod in pods], {}, 0.1, pods)
    batch.record(decisions, {f"default/{name}": seconds for name, seconds in seconds_spent.items()}, now=0)
    return batch


def test_a_workload_is_costly_only_beyond_what_all_its_placed_pods_may_take():
    replicas = [Placed(pod(f"web-{number}", owner="web"), "a") for number in range(10)]
    others = [Placed(pod("db", owner="db"), "a"), Unschedulable(pod("refused", owner="web"), "")]
    batch = decided([*replicas, *others], {"web-3": 0.015, "db": 0.015, "refused": 0.001})
    assert batch.costs(commit_seconds=0.012) == pytest.approx({"default/db": 0.013, "default/refused": 0.002})


def test_batches_grow_only_while_they_are_full_and_their_pods_are_simply_placed():
    assert [next_batch_size(size, Result()) for size in (1, 256, 512, 1024)] == [256, 512, 1024, 1024]
    for troubled in Result(postponed=["uid"]), Result(costs={"uid": 0.001}), Result(conflicts=1):
        assert next_batch_size(1024, troubled) == 256


def test_an_assumption_holds_its_score_record_as_the_release_stored_it():
    record = ScoreRecord(2, 1, ("NodeResourcesFit",), (("a", (97,)),))
    batch = decided([Placed(pod("scored"), "a", score_record=record), Placed(pod("unscored"), "a")], {})
    stored = [encode(assumption) for assumption in batch.assumptions("token", {})]
    assert [msgspec.msgpack.decode(row)[7] for row in stored] == [[2, 1, ["NodeResourcesFit"], [["a", [97]]]], None]
    assert [decode_change(row).score_record for row in stored] == [record, None]


def test_amounts_observed_together_count_as_if_observed_one_by_one():
    amounts = [0, 0.5, 1, 1, 1.5, 2, 64]
    together, singly = (kind("seconds", "", buckets=[1, 2], registry=None) for kind in (BulkHistogram, Histogram))
    together.observe_all(amounts)
    for amount in amounts:
        singly.observe(amount)
    ours, theirs = (histogram.collect()[0].samples[:-1] for histogram in (together, singly))  # the last is a time
    assert ours == theirs
