"""Queues as a tree: who is lent what, what is wrong with it, and Volcano's Queues."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

from berth.engine.placement.backlog import Backlog
from berth.engine.state.queue_status import queue_warnings, statuses_of
from berth.model.errors import BadInput
from berth.model.queues import FairQueue
from tests.support.asking import placed, plan
from tests.support.objects import GPU, parse, resource
from tests.support.queues import hosts, in_gang, jobs, load, queue_json

VOLCANO = "scheduling.volcano.sh/v1beta1"


def shares(*written):
    engine, pending = load(*written)
    return dict(Counter(name.partition("-")[0] for name in placed(plan(engine, pending))))


def test_guarantees_come_first_and_weights_share_the_rest():
    queues = queue_json("x", 7), queue_json("y", 3, weight=2)
    assert shares(*hosts("ab"), *queues, *jobs("x", 16), *jobs("y", 16)) == {"x": 9, "y": 7}


def test_a_guarantee_comes_before_a_higher_priority():
    assert shares(*hosts("a"), queue_json("x", 3), queue_json("y"), *jobs("x", 8), *jobs("y", 8, priority=9)) == {
        "x": 3,
        "y": 5,
    }


def test_what_is_idle_is_lent_within_the_parent_first():
    queues = queue_json("p", 12), queue_json("x", 6, parent="p"), queue_json("idle", 6, parent="p"), queue_json("y", 4)
    assert shares(*hosts("ab"), *queues, *jobs("y", 16), *jobs("x", 16)) == {"x": 12, "y": 4}


def test_a_department_gets_no_more_for_having_more_teams():
    queues = queue_json("p"), *(queue_json(name, parent="p") for name in "wxy"), queue_json("z")
    pending = [pod for name in "wxyz" for pod in jobs(name, 12)]
    assert shares(*hosts("abc"), *queues, *pending) == {"w": 4, "x": 4, "y": 4, "z": 12}


def test_guarantees_that_the_cluster_cannot_meet_are_met_to_the_same_degree():
    queues = queue_json("x", 24), queue_json("y", 8)
    assert shares(*hosts("a"), *queues, *jobs("x", 24), *jobs("y", 24)) == {"x": 6, "y": 2}


def test_a_parents_quota_counts_its_own_pods_and_its_childrens():
    engine, pending = load(
        *hosts("a"), queue_json("p", quota={GPU: 4}), queue_json("x", parent="p"), *jobs("p", 3), *jobs("x", 3)
    )
    decisions = plan(engine, pending)
    assert sorted(placed(decisions)) == ["p-0", "p-1", "x-0", "x-1"]
    assert decisions["x-2"].message.startswith(f'Queue "p", which "x" is part of, has a quota of 4 {GPU}: 4 is in use')


@pytest.mark.parametrize(
    ("queues", "message"),
    [
        ([queue_json("x", parent="x")], 'Queue "x" is its own ancestor: x -> x'),
        (
            [queue_json("x", parent="p"), queue_json("p", parent="q"), queue_json("q", parent="p")],
            'Queue "p" is its own ancestor: p -> q -> p',
        ),
        (
            [queue_json("x", parent="god")],
            'Queue "x" has the parent "god", and there is no such Queue; did you mean "good"?',
        ),
    ],
)
def test_a_broken_branch_holds_its_own_pods_and_no_others(queues, message):
    engine, pending = load(*hosts("a"), *queues, queue_json("good"), *jobs("x", 1), *jobs("good", 1))
    decisions = plan(engine, pending)
    assert (list(placed(decisions)), decisions["x-0"].message) == (["good-0"], message)
    assert message in queue_warnings(engine.cluster.shares)


def test_guarantees_above_the_parents_are_cut_in_proportion_and_said_to_be():
    engine, _ = load(queue_json("p", 8), queue_json("x", 12, parent="p"), queue_json("y", 4, parent="p"))
    statuses = statuses_of(engine.cluster.shares, [])
    assert [(status.guaranteed[GPU], status.error_reason) for status in statuses] == [
        (amount, "ExcessGuarantees") for amount in (8, 6, 2)
    ]


def test_a_chain_of_queues_may_be_deeper_than_pythons_stack():
    chain = [FairQueue(name=f"q{depth}", parent=f"q{depth - 1}" if depth else "") for depth in range(1100)]
    assert shares(*hosts("a"), *chain, *jobs("q1099", 2), *jobs("q3", 1)) == {"q1099": 2, "q3": 1}


@pytest.mark.parametrize(
    ("spec", "field"), [({"minRuntime": "soon"}, "minRuntime"), ({"guaranteed": {GPU: "-1"}}, "guaranteed")]
)
def test_a_bad_field_is_named(spec, field):
    with pytest.raises(BadInput, match=f"spec.{field}"):
        parse(queue_json("x", **spec))


def test_a_volcano_queues_capability_holds_for_the_gang_that_names_it():
    queue = resource(VOLCANO, "Queue", "small", spec={"capability": {GPU: 8}, "deserved": {GPU: 4}, "parent": "root"})
    group = resource(VOLCANO, "PodGroup", "g", "default", spec={"minMember": 1, "queue": "small"})
    members = [replace(parse(pod), labels={}) for pod in jobs("", 3, 4, **in_gang("g", 1))]
    engine, pending = load(*hosts("ab"), queue, group, *members)
    assert len(placed(plan(engine, pending))) == 2
    (status,) = statuses_of(engine.cluster.shares, [])
    assert (status.guaranteed, status.borrowed) == ({GPU: 4}, {GPU: 4})


def test_use_follows_pods_when_queues_change():
    engine, _ = load(*hosts("a"), queue_json("p"), queue_json("x"), *jobs("x", 3, on="aaa"))

    def used():
        return {status.name: status.used.get(GPU, 0) for status in statuses_of(engine.cluster.shares, [])}

    assert used() == {"p": 0, "x": 3}
    with engine.cluster.what_if():
        engine.cluster.remove_pod("default/x-0")
        engine.cluster.apply(parse(queue_json("x", parent="p")))
        assert used() == {"p": 2, "x": 2}
    assert used() == {"p": 0, "x": 3}


@pytest.mark.parametrize("seed", range(5))
def test_a_backlog_that_follows_changes_agrees_with_a_new_one(seed):
    rng = random.Random(seed)
    queues = [
        queue_json("p", 9),
        *(queue_json(name, rng.randint(0, 3), parent="p") for name in "wxy"),
        queue_json("z", 2),
    ]
    written = [pod for name in "pwxyz" for pod in jobs(name, 8, rng.randint(1, 2), priority=rng.choice([0, 0, 1]))]
    engine, pending = load(*hosts("abcd"), *queues, *written)
    cluster, sort_key = engine.cluster, lambda pod: pod.name
    backlog, twin = Backlog(sort_key, cluster.shares), load(*hosts("abcd"), *queues)[0].cluster
    for pod in pending:
        backlog.push(pod)
    while backlog:
        fresh = Backlog(sort_key, twin.shares)
        for pod in backlog.pods():
            fresh.push(pod)
        pod = backlog.pop()
        assert pod == fresh.pop()
        leaving = rng.choice([pod.uid, *cluster.residents]) if rng.random() < 0.3 else ""
        for copy in cluster, twin:
            copy.assume(pod, "a")
            copy.remove_pod(leaving)
