"""`berth queues`, and what other answers say of queues."""

from tests.support.asking import ask
from tests.support.commands import printed
from tests.support.objects import GPU
from tests.support.queues import hosts, jobs, queue_json

DEPARTMENTS = [
    *hosts("ab"),
    queue_json("research", 12),
    queue_json("vision", 8, parent="research"),
    queue_json("speech", 4, parent="research", namespaces=["speech"]),
    queue_json("ads", 4, quota={GPU: 6}),
    *jobs("vision", 4, 4, on="aabb"),
    *jobs("ads", 3, 2, namespace="ads"),
]


def test_a_parent_is_followed_by_its_children_and_counts_them():
    rows = ask("queues", DEPARTMENTS)["queues"]
    amounts = "guaranteed", "used", "borrowed", "waiting"
    assert [(row["name"], row["depth"], *(row[amount].get(GPU) for amount in amounts)) for row in rows] == [
        ("ads", 0, "4", None, None, "6"),
        ("research", 0, "12", "16", "4", None),
        ("speech", 1, "4", None, None, None),
        ("vision", 1, "8", "16", "8", None),
    ]


def test_the_queues_are_printed_as_a_tree():
    heading, _, *rows = printed(DEPARTMENTS, "queues")
    assert heading == "4 queues, 3 pods pending"
    assert [row.split()[:2] for row in rows] == [["ads", "1"], ["research", "1"], ["├─", "speech"], ["└─", "vision"]]


def test_a_namespace_narrows_the_tree_to_its_queues():
    def names(namespace):
        return [row["name"] for row in ask("queues", DEPARTMENTS, namespace=namespace)["queues"]]

    assert (names("speech"), names("ads")) == (["research", "speech"], ["ads"])


def test_a_queue_that_pods_name_and_nothing_defines_is_listed():
    *_, missing = ask("queues", [*DEPARTMENTS, *jobs("visoin", 2)])["queues"]
    assert (missing["name"], missing["source"], missing["waitingPods"]) == ("visoin", "", 2)
    assert missing["error"] == 'there is no Queue "visoin"; did you mean "vision"?'


def test_without_queues_there_is_no_tree():
    assert ask("queues", [*hosts("a"), *jobs("x", 1)])["queues"] == []


def causes(objects, pod):
    return {cause["reason"]: cause["message"] for cause in ask("why", objects, pod=pod)["causes"]}


HALVES = [*hosts("a"), queue_json("x", 4), queue_json("y", 4)]


def test_why_says_from_whom_a_pod_takes_back():
    assert causes([*HALVES, *jobs("x", 8, on="a" * 8), *jobs("y", 1)], "y-0") == {
        "NeedsPreemption": 'it takes back what Queue "y" is guaranteed, from "x"'
    }


def test_why_says_that_a_pod_is_beyond_its_guarantee_and_where_it_is_in_line():
    said = causes([*HALVES, *jobs("y", 4, on="aaaa"), *jobs("x", 7, on="aaaa")], "x-5")
    assert list(said) == ["Unschedulable", "BeyondGuarantee", "InLine"]
    assert said["BeyondGuarantee"].startswith(f'Queue "x" is guaranteed 4 {GPU}: 4 is in use, and the pod asks for 1.')
    assert said["InLine"] == 'it is number 2 of 3 waiting in Queue "x", right behind default/x-4'


def test_why_counts_the_pods_ahead_against_the_guarantee():
    said = causes([*HALVES, *jobs("x", 8, on="a" * 8), *jobs("y", 6)], "y-4")
    assert "0 is in use, and with the pods ahead of it, it asks for 5" in said["BeyondGuarantee"]


def test_why_says_that_no_borrower_can_go():
    assert "NothingToReclaim" in causes([*HALVES, *jobs("x", 1, 8, on="a"), *jobs("y", 1)], "y-0")


def test_guarantees_that_exceed_the_cluster_are_named():
    objects = [*hosts("a"), queue_json("x", 8), queue_json("y", 4), *jobs("x", 8, on="a" * 8), *jobs("y", 1)]
    said = f"the queues are guaranteed 12 {GPU} in all, and the nodes have 8"
    assert ask("queues", objects)["warnings"] == [said]
    assert causes(objects, "y-0")["NothingToReclaim"].endswith(said)
    assert ask("queues", DEPARTMENTS)["warnings"] == []  # a child's guarantee is part of its parent's


def test_why_says_how_long_the_minimum_run_time_lasts():
    borrower = jobs("x", 1, 8, on="a", status={"startTime": "2027-01-15T07:58:00Z"})
    said = causes([*hosts("a"), queue_json("x", minRuntime="5m"), queue_json("y", 4), *borrower, *jobs("y", 1)], "y-0")
    assert said["MinRuntime"] == (
        'it could preempt default/x-0, but not until it has run for the minRuntime of Queue "x", in 180 s'
    )


def test_why_tells_a_quota_that_is_taken_back_from_one_that_holds():
    queues = queue_json("p", quota={GPU: 4}), queue_json("x", parent="p"), queue_json("y", 2, parent="p")
    objects = [*hosts("a"), *queues, *jobs("x", 5, on="aaaa"), *jobs("y", 1)]
    assert list(causes(objects, "y-0")) == ["NeedsPreemption"]
    assert list(causes(objects, "x-4")) == ["OverQuota", "BeyondGuarantee", "InLine"]
