"""`berth queues`, and what other answers say of queues."""

from tests.support.asking import ask
from tests.support.objects import GPU
from tests.support.printing import printed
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
