"""Equal parts are one object, for as long as someone holds them."""

from berth.model.bulk import InternTable, intern_labels
from berth.model.kinds import decode
from berth.store.changes import encode
from tests.support.objects import apart, replicas


def test_a_table_keeps_what_is_held_and_forgets_the_rest():
    table = InternTable()
    held = [table[f"held-{number}"] for number in range(3000)]
    aliased = table.add("alias", table["".join(["aliased", "-value"])])
    for number in range(50_000):
        table.add(number, table[f"gone-{number}"])
        assert len(table) <= 2 * (len(held) + 4)
    assert all(table[f"held-{number}"] is text for number, text in enumerate(held))
    assert table.get("alias") is aliased
    table.sweep()
    assert len(table) == len(held) + 2


def test_a_value_that_stays_does_not_gather_keys_without_end():
    table = InternTable()
    held = table[frozenset("held")]
    for number in range(10_000):
        table.add(number, held)
    assert len(table) <= 1024
    assert table[frozenset("held")] is held


def test_replicas_from_the_store_share_their_parts():
    pods = replicas(2, on=["node-a", "node-a"], namespace="shop", affinity=apart("web"), priorityClassName="high")
    first, second = (decode("Pod", encode(pod)) for pod in pods)
    assert [first, second] == pods
    for part in ("namespace", "labels", "annotations", "shape", "demand", "owner", "node_name", "priority_class"):
        assert getattr(first, part) is getattr(second, part), part


def test_labels_that_differ_keep_their_order_and_share_strings():
    first = intern_labels({"app": "".join(["d", "b"]), "index": "0"})
    second = intern_labels({"index": "1", "app": "".join(["d", "b"])})
    assert list(second.items()) == [("index", "1"), ("app", "db")]
    assert first["app"] is second["app"]
