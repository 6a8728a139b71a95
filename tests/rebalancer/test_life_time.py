"""PodLifeTime's criteria."""

import pytest

from berth.manifests.snapshot import read_snapshot, write_snapshot
from berth.model.errors import BadInput
from berth.model.wire.pod_conditions import PodCondition, unpack_conditions
from berth.store.replica import Replica
from berth.store.store import Actor
from berth.watcher.mirror import Mirror
from tests.support.asking import NOW, ask
from tests.support.objects import node_json, parse, pod_json, policy_json

AN_HOUR_AGO, A_MINUTE_AGO = "2027-01-15T07:00:00Z", "2027-01-15T07:59:00Z"


def condition(kind, status, reason="", since=None):
    return {"type": kind, "status": status, "reason": reason, "lastTransitionTime": since}


def ended(code, reason="Error"):
    return [{"state": {"terminated": {"exitCode": code, "reason": reason}}}]


STATUSES = {
    "sound": {"conditions": [condition("Ready", "True", since=AN_HOUR_AGO)]},
    "long-unready": {"conditions": [condition("Ready", "False", "ContainersNotReady", AN_HOUR_AGO)]},
    "just-unready": {"conditions": [condition("Ready", "False", "ContainersNotReady", A_MINUTE_AGO)]},
    "undated": {"conditions": [condition("Ready", "False")]},
    "killed": {"containerStatuses": ended(137, "OOMKilled")},
    "init-killed": {"phase": "Pending", "initContainerStatuses": ended(137, "OOMKilled")},
    "debugged": {"ephemeralContainerStatuses": ended(137, "OOMKilled")},
    "done": {"phase": "Succeeded", "conditions": [condition("Initialized", "True", "PodCompleted", AN_HOUR_AGO)]},
}


def plan_with(args):
    pods = [
        pod_json(
            name,
            on="a",
            owner="Job/batch" if name in ("done", "killed") else "web",
            status=status,
            metadata={"creationTimestamp": A_MINUTE_AGO if name == "just-unready" else AN_HOUR_AGO},
        )
        for name, status in STATUSES.items()
    ]
    return ask("rebalance", [node_json("a"), *pods, policy_json({"PodLifeTime": args})])


UNREADY = {"type": "Ready", "status": "False"}
WAIT = "minTimeSinceLastTransitionSeconds"


@pytest.mark.parametrize(
    ("args", "evicted"),
    [
        ({"conditions": [UNREADY]}, "just-unready long-unready undated"),
        ({"conditions": [UNREADY | {WAIT: 60}]}, "just-unready long-unready"),
        ({"conditions": [UNREADY | {WAIT: 61}]}, "long-unready"),
        ({"conditions": [UNREADY], "maxPodLifeTimeSeconds": 600}, "long-unready undated"),
        ({"conditions": [{"reason": "PodCompleted"}, {"type": "Ready", "status": "True", WAIT: 600}]}, "done sound"),
        ({"exitCodes": [137]}, "killed"),
        ({"exitCodes": [1]}, ""),
        ({"exitCodes": [137], "includingInitContainers": True}, "init-killed killed"),
        ({"exitCodes": [137], "includingEphemeralContainers": True}, "killed"),
        ({"states": ["OOMKilled"]}, "killed"),
        ({"states": ["OOMKilled"], "includingEphemeralContainers": True}, "debugged killed"),
        ({"states": ["OOMKilled", "Succeeded"], "ownerKinds": {"exclude": ["Job"]}}, ""),
        ({"maxPodLifeTimeSeconds": 600, "ownerKinds": {"include": ["Job"]}}, "done killed"),
    ],
)
def test_a_pod_goes_if_it_meets_every_criterion(args, evicted):
    assert sorted(move["pod"].partition("/")[2] for move in plan_with(args)["evictions"]) == evicted.split()


@pytest.mark.parametrize(
    ("args", "warns"),
    [
        ({"states": ["Running"]}, True),
        ({"conditions": [UNREADY]}, True),
        ({"states": ["Pending"], "maxPodLifeTimeSeconds": 600}, False),
        ({"states": ["Running"], "conditions": [UNREADY | {WAIT: 600}]}, False),
        ({"states": ["CrashLoopBackOff"]}, False),
        ({"conditions": [{"reason": "PodCompleted"}]}, False),
    ],
)
def test_criteria_that_each_replacement_would_meet_get_a_warning(args, warns):
    assert any("each replacement too" in warning for warning in plan_with(args)["warnings"]) == warns


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ({"ownerKinds": {"include": ["Job"]}}, "give maxPodLifeTimeSeconds, states, conditions or exitCodes"),
        ({"conditions": [{}]}, "give type, status, reason or"),
        ({"conditions": [{"typ": "Ready"}]}, 'did you mean "type"'),
        ({"exitCodes": [1], "ownerKinds": {"include": ["Job"], "exclude": ["Job"]}}, "not both"),
    ],
)
def test_bad_criteria_are_named(args, message):
    with pytest.raises(BadInput, match=f"PodLifeTime.*{message}"):
        plan_with(args)


def test_conditions_outlast_a_snapshot():
    conditions = [condition("Ready", "True", since=A_MINUTE_AGO), condition("example.com/Gate", "Unknown", "a, b")]
    conditions.append(condition("Initialized", "True", since=A_MINUTE_AGO.removesuffix("Z")))
    written = write_snapshot([parse(pod_json("p", on="a", status={"conditions": conditions}))], NOW)
    (pod,) = read_snapshot(written).contents()
    assert unpack_conditions(pod.conditions) == [
        PodCondition("Ready", "True", "", NOW - 60),
        PodCondition("example.com/Gate", "Unknown", "a, b"),
        PodCondition("Initialized", "True", "", NOW - 60),
    ]


def test_a_plan_warns_if_the_pods_have_no_conditions_to_go_by():
    args = {"conditions": [UNREADY | {WAIT: 60}]}
    objects = [node_json("a"), pod_json("p", on="a", status={"conditions": []}), policy_json({"PodLifeTime": args})]
    (warning,) = ask("rebalance", objects)["warnings"]
    assert "--pod-conditions" in warning
    assert plan_with(args)["warnings"] == []


@pytest.mark.parametrize("keeps_conditions", [False, True])
def test_a_change_of_conditions_is_a_write_only_if_they_were_asked_for(keeps_conditions):
    mirror = Mirror(None, Actor("watcher", "watcher"), Replica("e"), lambda: NOW, keeps_conditions=keeps_conditions)
    for status in ("False", "True"):
        mirror.put(parse(pod_json("p", on="a", status={"conditions": [condition("example.com/Gate", status)]})))
    assert len(mirror) == (2 if keeps_conditions else 1)
    assert bool(mirror.known.pods["default/p"].conditions) == keeps_conditions
