"""Which status each PodGroup should have, and how often it is written."""

import asyncio
import json

import pytest
from msgspec.structs import replace

from berth.cluster.replies import Reply
from berth.model.kinds import source_for
from berth.model.pod import Gang
from berth.watcher.feed import Timing
from berth.watcher.statuses import writer as writing
from berth.watcher.statuses.changes import change_to, merge_patch
from berth.watcher.statuses.observed import decode_observed
from berth.watcher.statuses.owners import schedulers_named_in
from berth.watcher.statuses.planning import Inputs, plan
from tests.support import virtual_time
from tests.support.objects import parse, pod, resource
from tests.support.queues import queue_json
from tests.support.statuses import (
    KUBERNETES,
    SCHEDULER_PLUGINS,
    VOLCANO,
    conditions_in,
    member_of,
    volcano_job,
)

OWNED = [{"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "name": "job"}]
STATES = {
    "new": {},
    "refused": {"condition": ("Unschedulable", "0/1 nodes are available")},
    "error": {"condition": ("SchedulerError", "a plugin failed")},
    "bound": {"node_name": "a"},
    "running": {"node_name": "a", "phase": "Running"},
    "preempted": {"node_name": "a", "phase": "Running", "preempted": True, "terminating": True},
    "succeeded": {"node_name": "a", "phase": "Succeeded"},
    "failed": {"node_name": "a", "phase": "Failed"},
    "leading": {"node_name": "a", "phase": "Running", "gang": Gang("g", role="leader")},
    "foreign": {"scheduler_name": "volcano"},
}


def group_json(api_version, status=None, writers=(), owners=(), **spec):
    managed = [{"manager": manager, "fieldsV1": {"f:status": {}}} for manager in writers]
    managed.append({"manager": "creator", "fieldsV1": {"f:spec": {}, "f:status": {}}})
    metadata = {"uid": "u", "resourceVersion": "1", "managedFields": managed, "ownerReferences": list(owners)}
    return resource(
        api_version, "PodGroup", "g", "default", None, metadata, spec={"minMember": 2, **spec}, status=status or {}
    )


def observed(written):
    return decode_observed(json.dumps(written).encode())


def planned(group, members="", objects=(), *, new=False, owner_asks=None, now=0.0):
    member = pod("", **member_of("g", VOLCANO))
    pods = [replace(member, name=f"p{index}", **STATES[state]) for index, state in enumerate(members.split())]
    inputs = Inputs(
        observed={source_for(group["apiVersion"], "PodGroup"): [observed(group)]},
        pods=pods,
        objects=[parse(written) for written in (group, *objects)],
        scheduler_names=("berth",),
        new_uids={"u"} if new else (),
        schedulers_of_owners={} if owner_asks is None else {"u": frozenset(owner_asks)},
        now=now,
    )
    return plan(inputs)


def status_after(group, members="", objects=()):
    """It also checks that one write is enough."""
    changes = planned(group, members, objects).changes
    status = group["status"] | (changes["u"][1].fields if changes else {})
    assert planned(group | {"status": status}, members, objects, now=60.0).changes == {}
    return status


def test_a_group_is_not_scheduled_while_a_task_lacks_its_minimum():
    group = group_json(VOLCANO, minTaskMember={"leader": 1})
    status = status_after(group, "running running refused")
    assert (status["phase"], conditions_in(status)) == ("Unknown", {"Unschedulable": "True"})
    status = status_after(group, "leading running refused")
    assert (status["phase"], conditions_in(status)) == ("Running", {"Scheduled": "True"})


@pytest.mark.parametrize(
    ("members", "before", "phase", "conditions"),
    [
        ("", "", "Inqueue", []),
        ("new new", "Pending", "Inqueue", []),
        ("refused refused", "Inqueue", "Inqueue", ["Unschedulable"]),
        ("bound bound refused", "Inqueue", "Running", ["Scheduled"]),
        ("running succeeded", "Running", "Running", ["Scheduled"]),
        ("running refused", "Running", "Unknown", ["Unschedulable"]),
        ("running new", "Running", "Inqueue", []),
        ("succeeded failed", "Running", "Completed", []),
        ("failed failed new new", "Running", "Running", []),
        ("", "Completed", "Completed", []),
    ],
)
def test_volcanos_phases(members, before, phase, conditions):
    status = status_after(group_json(VOLCANO, {"phase": before}), members)
    assert (status["phase"], list(conditions_in(status))) == (phase, conditions)


def test_a_group_that_its_queue_can_never_admit_stays_pending_and_says_why():
    queues = [queue_json("org", quota={"cpu": 4}), queue_json("team", parent="org", namespaces=["default"])]
    large = group_json(VOLCANO, minResources={"cpu": "4500m", "count/pods": 2})
    status = status_after(large, objects=queues)
    assert status["phase"] == "Pending"
    assert (
        status["conditions"][0]["message"]
        == 'Queue "org" has a quota of 4 cpu, and the PodGroup\'s minResources are 4500m'
    )
    assert status_after(large | {"status": {"phase": "Inqueue"}}, objects=queues)["phase"] == "Inqueue"
    assert status_after(group_json(VOLCANO, minResources={"cpu": 4}), objects=queues)["phase"] == "Inqueue"


@pytest.mark.parametrize(
    ("members", "before", "phase"),
    [
        ("new", "", "Pending"),
        ("bound refused", "Pending", "Scheduling"),
        ("running succeeded", "Scheduling", "Running"),
        ("running failed", "Running", "Failed"),
        ("succeeded succeeded failed", "Running", "Finished"),
        ("running running", "Failed", "Failed"),
    ],
)
def test_the_phases_of_scheduler_plugins(members, before, phase):
    assert status_after(group_json(SCHEDULER_PLUGINS, {"phase": before}), members)["phase"] == phase


@pytest.mark.parametrize(
    ("api_version", "scheduled"),
    [(KUBERNETES, "PodGroupInitiallyScheduled"), ("scheduling.k8s.io/v1alpha2", "PodGroupScheduled")],
)
def test_kubernetes_conditions_through_a_groups_life(api_version, scheduled):
    status = {"conditions": [{"type": "Theirs", "status": "True", "reason": "Kept"}]}
    for members, expected in [
        ("new new", {}),
        ("error new", {scheduled: "False SchedulerError"}),
        ("refused refused", {scheduled: "False Unschedulable"}),
        ("bound succeeded", {scheduled: "True Scheduled"}),
        ("running preempted refused", {scheduled: "True Scheduled"}),
        ("preempted preempted", {scheduled: "True Scheduled", "DisruptionTarget": "True PreemptionByScheduler"}),
        ("refused refused", {scheduled: "True Scheduled", "DisruptionTarget": "True PreemptionByScheduler"}),
        ("bound bound", {scheduled: "True Scheduled", "DisruptionTarget": "False Scheduled"}),
    ]:
        status = status_after(group_json(api_version, status), members)
        found = {condition["type"]: "{status} {reason}".format(**condition) for condition in status["conditions"]}
        assert found == {"Theirs": "True Kept", **expected}, members


@pytest.mark.parametrize(
    ("group", "known", "ours"),
    [
        (group_json(VOLCANO), {}, True),
        (group_json(VOLCANO), {"new": True}, False),
        (group_json(VOLCANO, writers=["berth"]), {"new": True}, True),
        (group_json(VOLCANO, writers=["vc-scheduler"]), {}, False),
        (group_json(VOLCANO, writers=["vc-scheduler"]), {"members": "new", "new": True}, True),
        (group_json(VOLCANO), {"members": "new foreign"}, False),
        (group_json(VOLCANO, owners=OWNED), {}, False),
        (group_json(VOLCANO, owners=OWNED), {"owner_asks": ["berth"], "new": True}, True),
        (group_json(VOLCANO, owners=OWNED), {"owner_asks": ["berth", "volcano"]}, False),
        (group_json(VOLCANO, owners=OWNED), {"owner_asks": []}, True),
        (group_json(SCHEDULER_PLUGINS), {}, False),
        (group_json(SCHEDULER_PLUGINS), {"members": "new", "new": True}, False),
        (group_json(SCHEDULER_PLUGINS, writers=["berth", "controller"]), {"members": "new"}, False),
        (group_json(KUBERNETES), {"members": "bound bound foreign"}, False),
    ],
)
def test_whose_a_group_is(group, known, ours):
    assert bool(planned(group, **known).changes) == ours


def test_a_template_names_its_own_scheduler_or_has_its_jobs():
    spec = volcano_job("job", "volcano")["spec"]
    assert set(schedulers_named_in(spec)) == {"volcano"}
    spec["tasks"][0]["template"]["spec"]["schedulerName"] = "berth"
    assert set(schedulers_named_in(spec)) == {"berth"}


def test_a_patch_takes_away_the_resources_that_are_no_longer_used():
    assert merge_patch({"used": {"cpu": "1", "gpu": "2"}}, {"used": {"cpu": "3"}}) == {
        "used": {"cpu": "3", "gpu": None}
    }


class Api:
    """Notes when each write comes, and gives every one the same answer."""

    def __init__(self, code):
        self.code, self.writes = code, []

    async def get(self, *_, **__):
        return b'{"resources": [{"name": "podgroups"}]}'

    async def send(self, *_, **__):
        self.writes.append(asyncio.get_running_loop().time())
        return Reply.of(self.code, b'{"metadata": {"name": "g", "resourceVersion": "new"}}')


def writes_in_a_minute(code, changes_at):
    """`changes_at` gives, for a tick and the number of writes so far, pairs of an object and its wanted status."""
    api, source = Api(code), source_for(VOLCANO, "PodGroup")

    async def main():
        writer = writing.StatusWriter(api, Timing())
        running = asyncio.create_task(writer.run())
        for tick in range(120):
            pairs = changes_at(tick, len(api.writes))
            writer.offer({seen.metadata.uid: (source, change_to(seen, wanted)) for seen, wanted in pairs})
            await asyncio.sleep(0.5)
        running.cancel()

    virtual_time.run(main())
    return len(api.writes)


def seen_at(version, uid="u", **status):
    return observed({"metadata": {"name": "g", "uid": uid, "resourceVersion": str(version)}, "status": status})


def test_nothing_is_written_again_before_the_watch_shows_the_last_write():
    assert writes_in_a_minute(200, lambda *_: [(seen_at(1), {"phase": "Inqueue"})]) == 1


def test_a_count_that_keeps_changing_is_written_every_five_seconds():
    assert writes_in_a_minute(200, lambda _, writes: [(seen_at(writes, running=writes), {"running": writes + 1})]) in (
        11,
        12,
    )


@pytest.mark.parametrize("code", [200, 403, 500])
def test_writes_that_fail_or_are_undone_back_off_and_are_told_of(code, caplog):
    assert 5 <= writes_in_a_minute(code, lambda tick, _: [(seen_at(tick), {"phase": "Inqueue"})]) <= 8
    assert ("does not last" if code == 200 else f"podgroups.scheduling.volcano.sh g: {code}") in caplog.text


def test_a_flood_is_written_at_forty_a_second():
    flood = [(seen_at(1, str(uid)), {"phase": "Inqueue"}) for uid in range(200)]
    assert 70 <= writes_in_a_minute(200, lambda tick, _: flood if tick < 4 else []) <= 84


def test_each_fault_of_a_queue_has_its_reason_and_spares_the_other_queues():
    queues = [
        queue_json("hen", parent="egg"),
        queue_json("egg", parent="hen"),
        queue_json("chick", parent="hen"),
        queue_json("orphan", parent="nobody"),
        queue_json("org", guaranteed={"cpu": 2}),
        queue_json("greedy", parent="org", guaranteed={"cpu": 3}),
        queue_json("sound"),
    ]
    seen = [
        observed(queue | {"metadata": {"name": queue["metadata"]["name"], "uid": queue["metadata"]["name"]}})
        for queue in queues
    ]
    inputs = Inputs({source_for("berth.dev/v1", "Queue"): seen}, [], list(map(parse, queues)), (), (), {}, 0.0)
    reasons = {uid: change.fields["conditions"][0]["reason"] for uid, (_, change) in plan(inputs).changes.items()}
    assert reasons == {
        **dict.fromkeys(("hen", "egg", "chick"), "Cycle"),
        "orphan": "MissingParent",
        **dict.fromkeys(("org", "greedy"), "ExcessGuarantees"),
        "sound": "Valid",
    }
