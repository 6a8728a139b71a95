"""Equal parts are one object, for as long as someone holds them."""

from berth.model.bulk import Pool, intern_labels
from berth.model.kinds import decode
from berth.store.changes import encode
from tests.support.objects import apart, replicas


def test_a_pool_keeps_what_is_held_and_forgets_the_rest():
    pool = Pool()
    held = [pool[f"held-{number}"] for number in range(3000)]
    aliased = pool.add("alias", pool["".join(["aliased", "-value"])])
    for number in range(50_000):
        pool.add(number, pool[f"gone-{number}"])
        assert len(pool) <= 2 * (len(held) + 4)
    assert all(pool[f"held-{number}"] is text for number, text in enumerate(held))
    assert pool.get("alias") is aliased
    pool.sweep()
    assert len(pool) == len(held) + 2


def test_a_value_that_stays_does_not_gather_keys_without_end():
    pool = Pool()
    held = pool[frozenset("held")]
    for number in range(10_000):
        pool.add(number, held)
    assert len(pool) <= 1024
    assert pool[frozenset("held")] is held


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
