"""What the binder writes, and when, in virtual time."""

import logging
from asyncio import sleep
from collections import Counter

import pytest
from msgspec.structs import replace
from prometheus_client import REGISTRY

from berth.cluster import events
from berth.cluster.port import PodEvent
from berth.cluster.replies import Reply
from berth.model.reservation import Reservation
from tests.support.binding import DENIED, NO_CONNECTION, THROTTLED, Rig
from tests.support.objects import gang, pod
from tests.support.virtual_time import now, run

FORBIDDEN = Reply.of(403, b'pods "p" is forbidden: User "berth" cannot create resource "pods/binding"')


def pods(namespace, count, app="web", **fields):
    sample = pod(app, namespace=namespace, owner=app, **fields)
    return [replace(sample, name=f"{app}-{n}", uid=f"{namespace}/{app}-{n}", version="1") for n in range(count)]


def in_slow(verbs, verdict):
    return lambda verb, pod: verdict if verb in verbs and pod.namespace == "slow" else None


def said(rig, reason, namespace=None):
    return [write for write in rig.sent("emit", namespace) if write.detail.reason == reason]


def troubles():
    """Whether binds stop scheduling, and whether they are degraded."""
    names = "berth_cannot_schedule", "berth_degraded"
    return tuple(bool(REGISTRY.get_sample_value(name, {"cause": "binds"})) for name in names)


@pytest.mark.parametrize("verdict", [1, 30, DENIED, THROTTLED], ids=["slow", "hanging", "refusing", "throttling"])
@pytest.mark.parametrize("verbs", [["bind"], ["report", "fence"], ["emit"], ["bind", "report", "fence", "emit"]])
def test_a_webhook_in_one_namespace_delays_no_write_in_another(verbs, verdict):
    rig = Rig(in_slow(verbs, verdict))

    async def main():
        rig.assume(*pods("slow", 100))
        for hopeless in pods("slow", 100, "large"):
            rig.refuse(hopeless, "no room")
        for number in range(3):
            await sleep(1)
            (small,), (large,) = pods(f"ours-{number}", 1), pods(f"ours-{number}", 1, "large")
            rig.assume(small)
            rig.refuse(large, "no room")
            await sleep(1)
            assert rig.replica.pods[small.uid].node_name
            assert rig.replica.pods[large.uid].condition
            assert len(rig.sent("emit", small.namespace)) == 2

    rig.run(main())


def test_a_namespace_with_too_many_events_pushes_out_only_its_own(monkeypatch):
    monkeypatch.setattr(events, "_KEPT", 200)
    rig = Rig(in_slow(["emit"], 30))
    queue = events.EventQueue(rig)

    async def main():
        for subject in [*pods("early", 5), *pods("slow", 500), *pods("late", 5)]:
            queue.add(PodEvent(subject, "Scheduled", "Binding", ""))
        await sleep(200)

    run(main(), queue.run())
    assert Counter(write.pod.namespace for write in rig.writes) == {"early": 5, "slow": 98, "late": 5}
    assert len(queue) == 0


def test_scheduled_events_wait_until_a_backlog_is_bound():
    rig = Rig()

    async def main():
        rig.assume(*pods("ours", 1000))
        await sleep(5)

    rig.run(main())
    assert [write.verb for write in rig.writes] == ["bind"] * 1000 + ["emit"] * 1000


@pytest.mark.parametrize(("verb", "write"), [("bind", "binds"), ("emit", "events"), ("report", "conditions")])
def test_writes_keep_up_with_a_distant_server(verb, write):
    rig, limits = Rig(lambda *_: 0.1), []

    async def main():
        for subject in pods("ours", 1200):  # enough to outlast a beat, at which the metric is set
            rig.refuse(subject, "no room") if verb == "report" else rig.assume(subject)
        for _ in range(10):
            await sleep(0.5)
            limits.append(REGISTRY.get_sample_value("berth_concurrency_limit", {"write": write}))

    rig.run(main())
    sent = rig.sent(verb)
    assert len(sent) == 1200
    assert sent[-1].at - sent[0].at < 2.5  # sixteen at a time would take 7.5 s
    assert max(limits) > 32 > limits[-1]


def test_a_refused_condition_backs_off_and_the_pod_gets_an_event(caplog):
    rig, (large,) = Rig(in_slow(["report"], DENIED)), pods("slow", 1)

    async def main():
        rig.refuse(large, "no room")
        await sleep(50)
        rig.webhook = lambda *_: None
        await sleep(30)

    with caplog.at_level(logging.WARNING):
        rig.run(main())
    assert len(rig.sent("report")) == 7
    assert rig.replica.pods[large.uid].condition == ("Unschedulable", "no room")
    assert [write.detail.note for write in said(rig, "FailedScheduling")] == ["no room"]
    assert caplog.messages == [f"conditions fail in namespace slow: {DENIED.message}"]


def test_pods_behind_a_hanging_status_webhook_get_their_events_within_seconds():
    rig = Rig(in_slow(["report"], 30))

    async def main():
        for large in pods("slow", 200):
            rig.refuse(large, "no room")
        await sleep(7)

    rig.run(main())
    assert len(said(rig, "FailedScheduling")) == 200


def test_a_pod_that_can_be_neither_bound_nor_fenced_keeps_its_room_and_is_bound_later():
    rig, (stuck,) = Rig(in_slow(["bind", "fence"], DENIED)), pods("slow", 1)

    async def main():
        rig.assume(stuck)
        await sleep(300)
        assert stuck.uid in rig.replica.assumptions
        assert len(rig.writes) < 60
        rig.webhook = in_slow(["fence"], DENIED)
        await sleep(35)

    rig.run(main())
    assert rig.replica.pods[stuck.uid].node_name == "a"
    (told,) = said(rig, "FailedScheduling")
    assert "denied the request; the pod stays assumed" in told.detail.note


@pytest.mark.parametrize("verdict", [DENIED, Reply.of(500, b"failed calling webhook")])
def test_only_so_many_refused_binds_keep_being_retried(verdict, caplog, monkeypatch):
    monkeypatch.setattr("berth.binder.setbacks._RETRIED_IN_A_NAMESPACE", 20)
    rig = Rig(in_slow(["bind"], verdict))

    async def main():
        rig.assume(*pods("slow", 60))
        await sleep(55)

    with caplog.at_level(logging.INFO):
        rig.run(main())
    assert sum(write.at >= 45 for write in rig.sent("bind")) == 20
    assert len(caplog.records) < 15
    assert len(said(rig, "FailedScheduling")) == 60


def test_throttled_binds_are_retried_at_a_bounded_rate():
    rig = Rig(in_slow(["bind"], THROTTLED))

    async def main():
        rig.assume(*pods("slow", 400))
        await sleep(10)

    rig.run(main())
    assert 0 < sum(write.at >= 5 for write in rig.sent("bind")) / 5 <= 80
    assert len(said(rig, "FailedScheduling")) == 400


@pytest.mark.parametrize("seconds_apart", [0.001, 0.05, 0.151, 0.3, 0.751, 10, 100])
def test_a_gang_costs_at_most_four_writes_a_pod_at_any_rate(seconds_apart):
    rig, members = Rig(), pods("ours", 11)

    async def main():
        for number in range(1, len(members)):
            for member in members[:number]:
                rig.refuse(member, "the gang needs 11 members", "WaitingForGang")
            await sleep(seconds_apart)
        rig.assume(*members)
        await sleep(10)

    rig.run(main())
    assert all(rig.replica.pods[member.uid].node_name for member in members)
    assert max(Counter(write.pod.uid for write in rig.writes).values()) <= 4
    assert len(said(rig, "FailedScheduling")) == (10 if seconds_apart >= 10 else 2 if seconds_apart > 0.7 else 0)


def test_a_gang_member_whose_bind_crosses_its_condition_costs_four_writes():
    rig, (member,) = Rig(), pods("ours", 1)

    async def main():
        rig.refuse(member, "the gang needs 2 members", "WaitingForGang")
        while not rig.writes:  # noqa: ASYNC110
            await sleep(0.001)
        rig.assume(member)
        await sleep(10)

    rig.run(main())
    assert [write.verb for write in rig.writes] == ["report", "bind", "bind", "emit"]


def test_a_message_that_changes_only_in_its_counts_is_rewritten_ever_more_rarely():
    rig, (large,) = Rig(), pods("ours", 1)

    async def main():
        for nodes in range(1, 101):
            parts = sorted([f"{nodes} Insufficient cpu", "5 node(s) were unschedulable"])
            rig.refuse(large, f"0/{nodes + 5} nodes are available: {', '.join(parts)}.")
            await sleep(1)
        assert (len(rig.sent("report")), len(rig.sent("emit"))) == (5, 1)
        await sleep(60)
        assert "100 Insufficient cpu" in rig.replica.pods[large.uid].condition[1]
        await sleep(10)
        rig.refuse(large, "0/1 nodes are available: 1 Insufficient memory.")
        await sleep(0.1)
        assert (len(rig.sent("report")), len(rig.sent("emit"))) == (7, 2)

    rig.run(main())


def preempt(rig, preemptor, *victims):
    reservation = Reservation(
        name=preemptor.uid, pod=preemptor, node="a", purpose="preemption", expires=1e9, victims=victims
    )
    rig.put(reservation)
    rig.refuse(preemptor, "no room", nominated="a")


def test_only_victims_that_hold_capacity_on_the_node_are_deleted():
    rig = Rig(lambda verb, pod: 1000 if verb == "bind" else None)
    victims = [
        pod("bound", on="a"),
        pod("of-another-gang", on="a", namespace="other", **gang("job", 2)),
        pod("of-the-same-gang", on="a", **gang("job", 2)),
        pod("elsewhere", on="b"),
        pod("finished", on="a", status={"phase": "Succeeded"}),
        pod("released"),
        assumed := pod("assumed").at_version("planned"),
        assumed_elsewhere := pod("assumed-elsewhere"),
    ]

    async def main():
        rig.put(*victims)
        rig.assume(assumed)
        rig.assume(assumed_elsewhere, node="b")
        rig.put(assumed.at_version("fenced"))
        preempt(rig, pod("high", **gang("job", 2)), *victims)
        await sleep(100)

    rig.run(main())
    deleted = {write.pod.name: write.pod.version for write in rig.sent("preempt")}
    assert deleted == {"bound": "", "of-another-gang": "", "assumed": "planned"}
    assert len(said(rig, "Preempted")) == 3


def test_nobody_is_deleted_until_the_nomination_is_written():
    rig = Rig(lambda verb, pod: DENIED if verb == "report" else None)

    async def main():
        rig.put(low := pod("low", on="a"))
        preempt(rig, pod("high"), low)
        await sleep(100)

    rig.run(main())
    assert rig.sent("preempt") == []


def test_a_victim_that_cannot_be_deleted_is_retried_with_backoff_and_the_preemptor_is_told():
    rig = Rig(in_slow(["preempt"], DENIED))
    victims = pod("guarded", on="a", namespace="slow"), pod("low", on="a")

    async def main():
        rig.put(*victims)
        preempt(rig, pod("high"), *victims)
        await sleep(100)

    rig.run(main())
    assert Counter(write.pod.name for write in rig.sent("preempt")) == {"guarded": 8, "low": 1}
    assert [(write.pod.name, write.detail.note) for write in said(rig, "FailedScheduling")] == [
        ("high", "no room"),
        ("high", f"cannot preempt slow/guarded on node a: {DENIED.message}"),
    ]


@pytest.mark.parametrize("ending", ["it is mended", "the pods go"])
@pytest.mark.parametrize(
    ("verdict", "stops"),
    [
        (NO_CONNECTION, True),
        (Reply.of(401, b"Unauthorized"), True),
        (FORBIDDEN, True),
        (DENIED, False),
        (Reply.of(401, DENIED.body), False),
        (5, False),
    ],
)
def test_trouble_with_binds_is_reported_until_it_ends(verdict, stops, ending, caplog):
    rig, waiting = Rig(in_slow(["bind"], verdict)), pods("slow", 3)

    async def main():
        rig.assume(*waiting)
        await sleep(4)
        assert troubles() == (stops, True)
        assert any("in namespace slow" in message for message in caplog.messages)
        if ending == "the pods go":
            rig.delete(*waiting)
        else:
            rig.webhook = lambda *_: None
        await sleep(8)
        assert troubles() == (False, False)

    rig.run(main())


def test_a_permission_that_only_one_namespace_lacks_does_not_stop_scheduling():
    rig = Rig(in_slow(["bind"], FORBIDDEN))

    async def main():
        rig.assume(*pods("slow", 3))
        await sleep(1)
        rig.assume(*pods("ours", 1))
        await sleep(2)
        while now() < 100:
            assert troubles() == (False, True)
            await sleep(1)

    rig.run(main())


def test_one_failed_bind_is_no_trouble():
    replies = [NO_CONNECTION]
    rig = Rig(lambda verb, pod: replies.pop() if replies else None)

    async def main():
        rig.assume(*pods("ours", 1))
        while now() < 10:
            assert troubles() == (False, False)
            await sleep(0.25)

    rig.run(main())
    assert len(rig.sent("bind")) == 2


def test_a_pod_whose_claim_is_made_in_a_moment_is_not_told_that_it_waits():
    rig, (templated,) = Rig(), pods("ours", 1)

    async def main():
        await sleep(0.1)
        rig.refuse(templated, "ResourceClaim not created yet", "WaitingForClaim")
        await sleep(0.6)
        rig.assume(templated)
        await sleep(10)

    rig.run(main())
    assert [write.verb for write in rig.writes] == ["bind", "emit"]
