"""Nodes that are kept for a gang: who may use them meanwhile, and a failed member's place."""

import pytest
from msgspec.structs import replace

from berth.model.failed_members import kept_place
from berth.model.resource_claims import ResourceClaim
from tests.support.asking import NOW, ask, engine_with, homes, placed, plan
from tests.support.device_objects import class_json, gpu_node, resource_claim_json, running_with, template_json, using
from tests.support.objects import gang, node, node_json, parse, pod, pod_json, replicas, replicas_json, resource


def gathering(*objects, deadline=None, **fields):
    """A gang has reserved a and b. By now b is empty, and a has a pod that began at NOW."""
    blocker = replace(pod("blocker", 4, on="a", priority=5, activeDeadlineSeconds=deadline), started=NOW)
    engine = engine_with(*map(node, "ab"), blocker, pod("gone", 4, on="b", priority=5), *objects)
    members = replicas(2, cpu=4, priority=5, **gang("g", 2), **fields)
    plan(engine, members)
    engine.cluster.remove_pod("default/gone")
    assert [held.purpose for held in engine.cluster.reservations.values()] == ["gang", "gang"]
    return engine, members


def test_a_pod_of_lower_priority_backfills_and_is_preempted_when_the_gang_can_start():
    engine, members = gathering()
    decisions = plan(engine, [*members, pod("peer", priority=5), pod("small")])
    assert (placed(decisions), decisions["small"].backfills) == ({"small": "b"}, True)
    assert not any(held.victims for held in engine.cluster.reservations.values())
    engine.cluster.remove_pod("default/blocker")
    plan(engine, members)
    assert [victim.name for held in engine.cluster.reservations.values() for victim in held.victims] == ["small"]
    engine.cluster.remove_pod("default/small")
    assert sorted(placed(plan(engine, [*members, pod("small again")]))) == ["web-0", "web-1"]


def test_a_pod_that_fits_elsewhere_does_not_backfill():
    engine, _ = gathering(node("tiny", 1))
    assert placed(plan(engine, [pod("small", 1)])) == {"small": "tiny"}


def test_nobody_backfills_by_priority_for_a_gang_that_never_preempts():
    engine, _ = gathering(preemptionPolicy="Never")
    assert not placed(plan(engine, [pod("small")]))


@pytest.mark.parametrize(("spec", "backfills"), [({}, True), ({"guaranteed": {"cpu": 1}}, False)])
def test_a_pod_that_its_guarantee_would_protect_does_not_backfill(spec, backfills):
    engine, _ = gathering()
    engine.cluster.apply(parse(resource("berth.dev/v1", "Queue", "team", spec={"namespaces": ["team"], **spec})))
    engine.cluster.apply(pod("used", 1, namespace="team", on="elsewhere"))  # or else it would reclaim
    assert bool(placed(plan(engine, [pod("small", namespace="team")]))) is backfills


@pytest.mark.parametrize(("of_blocker", "longest"), [(300, 200), (None, 440)])
def test_a_pod_backfills_if_its_deadline_ends_in_time(of_blocker, longest):
    engine, _ = gathering(deadline=of_blocker)
    deadlines = {"endless": None, "late": longest + 1, "in time": longest}
    pods = [pod(name, priority=5, activeDeadlineSeconds=seconds) for name, seconds in deadlines.items()]
    assert placed(plan(engine, pods, NOW + 100)) == {"in time": "b"}


def test_nobody_backfills_by_a_deadline_once_the_gang_waits_for_nobody():
    engine, _ = gathering()
    engine.cluster.remove_pod("default/blocker")
    assert not placed(plan(engine, [pod("quick", priority=5, activeDeadlineSeconds=1)]))


def test_a_small_gang_backfills_whole():
    engine, _ = gathering()
    assert len(placed(plan(engine, replicas(2, "pair", cpu=2, **gang("pair", 2, "kubernetes.io/hostname"))))) == 2
    assert len(engine.cluster.reservations) == 2


def failed_at(moment):
    return {"phase": "Failed", "containerStatuses": [{"state": {"terminated": {"exitCode": 1, "finishedAt": moment}}}]}


def job_with_a_failed_member(moment="2027-01-15T07:59:50Z", replacement=None):
    """NOW is 08:00:00."""
    running, failed, new = replicas_json(3, cpu=4, on=["a", "b", replacement], **gang("g", 2))
    failed["status"], new["metadata"]["creationTimestamp"] = failed_at(moment), "2027-01-15T07:59:55Z"
    return [*map(node_json, "ab"), running, failed, *([new] if replacement else []), pod_json("rival", 4)]


def test_a_failed_members_place_is_kept_for_a_minute_or_until_it_is_replaced():
    assert homes(ask("simulate", job_with_a_failed_member())) == {}
    assert homes(ask("simulate", job_with_a_failed_member("2027-01-15T07:58:59Z"))) == {"rival": "b"}
    assert homes(ask("simulate", [node_json("c"), *job_with_a_failed_member(replacement="c")])) == {"rival": "b"}


def test_why_says_for_whom_the_place_is_kept():
    assert ask("why", job_with_a_failed_member(), pod="default/rival")["causes"][0] == {
        "reason": "ReservedForGang",
        "message": "it would fit b, which is kept for up to 50 s more to replace web-1, of the gang default/g",
    }


def test_the_replacement_takes_the_kept_place_though_another_scores_better():
    running, failed, new = replicas(3, cpu=4, on="ab", **gang("g", 2))
    place = kept_place(replace(failed, phase="Failed"), NOW, {})
    engine = engine_with(*map(node, "ab"), node("roomy", 64), running, place)
    assert placed(plan(engine, [new])) == {"web-2": "b"}
    assert not engine.cluster.reservations


@pytest.mark.parametrize(
    "change", [{"terminating": True}, {"preempted": True}, {"owner": None}, {"phase": "Succeeded"}]
)
def test_no_place_is_kept_for_a_member_that_will_not_be_back(change):
    [member] = replicas(1, on="a", **gang("g", 2))
    assert kept_place(replace(member, **{"phase": "Failed", **change}), NOW, {}) is None


def test_a_kept_place_holds_the_devices_after_their_claim_has_gone():
    fields = {"owner": "job", **gang("g", 2)}
    running = [*running_with("first", "a", "gpu-0", **fields), *running_with("second", "b", "gpu-0", **fields)]
    objects = [class_json(), template_json("one"), *gpu_node("a", 1), *gpu_node("b", 1), *running]
    engine = engine_with(*map(parse, objects))
    failed = replace(engine.cluster.residents["default/second"].pod, phase="Failed")
    engine.cluster.load([kept_place(failed, NOW, engine.cluster.objects(ResourceClaim)), failed])
    engine.cluster.delete(ResourceClaim, "default/second-gpu-x")

    def claiming(name, **fields):
        engine.cluster.apply(parse(resource_claim_json(name)))
        return pod(name, **using(name), **fields)

    assert not placed(plan(engine, [claiming("rival")]))
    assert placed(plan(engine, [claiming("third", **fields)])) == {"third": "b"}


def test_backfill_lifts_few_of_a_large_gangs_reservations(monkeypatch):
    nodes = [node(f"n{i}", labels={"last": str(i == 99)}) for i in range(100)]
    engine = engine_with(*nodes, pod("blocker", 4, on="n0", priority=5))
    plan(engine, replicas(100, cpu=4, priority=5, **gang("g", 100)))
    lifted, delete = [], engine.cluster.delete
    monkeypatch.setattr(engine.cluster, "delete", lambda kind, key: (lifted.append(key), delete(kind, key)))
    assert len(placed(plan(engine, [*replicas(5, "small", cpu=3), pod("choosy", nodeSelector={"last": "True"})]))) == 6
    assert (len(lifted), len(engine.cluster.reservations)) == (6, 100)


def test_a_victims_replacement_does_not_backfill_the_node_of_its_preemptor():
    blocker = pod("blocker", 4, on="a", priority=5)
    engine = engine_with(*map(node, "ab"), blocker, pod("gone", 4, on="b", priority=5))
    plan(engine, replicas(3, cpu=2, priority=5, **gang("g", 3)))
    (shared,) = (name for name in "ab" if [held.node for held in engine.cluster.reservations.values()].count(name) == 1)
    engine.cluster.remove_pod("default/blocker" if shared == "a" else "default/gone")
    engine.cluster.apply(pod("victim", 2, on=shared))
    preemptor = pod("preemptor", 2, priority=5)
    assert [victim.name for victim in plan(engine, [preemptor])["preemptor"].reservation.victims] == ["victim"]
    engine.cluster.remove_pod("default/victim")
    assert not placed(plan(engine, [pod("replacement", 2)]))
    assert placed(plan(engine, [preemptor])) == {"preemptor": shared}
