"""A reader that takes the log's hints gets the same pods as one that ignores them."""

import asyncio
import random

import msgspec
import pytest
from msgspec.structs import fields, replace

from berth.model.pod import FIT_FIELDS, Pod, PodResourceClaim
from berth.store.changes import Put, decode_change, decode_changes, put
from berth.store.likeness import LIKE_NONE, LIKE_PENDING, LIKE_PREVIOUS, Differences, likeness
from berth.store.pod_rows import PodRows
from berth.store.replica import Listener, Replica
from tests.support.objects import node, pod
from tests.support.stores import open_mirror

SAMPLES = pod("web", labels={"app": "web"}), replace(pod("gpu", 2), resource_claims=(PodResourceClaim("gpu", "own"),))
CHANGES = {
    "node_name": "a",
    "annotations": {"berth.dev/decision": "score 1"},
    "conditions": b"packed",
    "condition": ("Unschedulable", "no node fits"),
    "nominated_node": "b",
    "labels": {"app": "other"},
    "phase": "Failed",
    "version": "7",
}


def change_at_random(mirror, rng, number):
    known = list(mirror.known.pods.values())
    if not known or rng.random() < 0.4:
        mirror.put(replace(rng.choice(SAMPLES), name=f"p{number}", uid=str(number), version="1", created=number))
    elif rng.random() < 0.1:
        mirror.remove("Pod", rng.choice(known).uid)
        mirror.put(node("a", number))
    else:
        mirror.put(replace(rng.choice(known), **dict(rng.sample(sorted(CHANGES.items()), 2))))


def test_hints_change_no_pod_for_a_follower_or_for_one_that_loads_meanwhile(redis):
    async def main():
        rng, follower, hints = random.Random(0), Replica("epoch"), set()
        async with open_mirror(redis) as mirror:
            for turn in range(30):
                position = follower.position
                for number in range(20):
                    change_at_random(mirror, rng, 20 * turn + number)
                await mirror.flush()
                entries, loaded = await mirror.store.entries_after(position), await Replica.load(mirror.store)
                assert loaded.pods == mirror.known.pods
                loaded.position = position  # as if it had read the tables after these writes, and the position before
                for replica in follower, loaded:
                    replica.absorb(entries, Listener())
                    assert replica.pods == mirror.known.pods
                hints |= {change.like for change in decode_changes(entries[0].changes) if isinstance(change, Put)}
        assert hints == {LIKE_NONE, LIKE_PREVIOUS, LIKE_PENDING}

    asyncio.run(main())


def test_a_table_that_is_ahead_of_the_log_misleads_no_hint(redis):
    """A pod is bound and then pending again when etcd has been restored from a backup."""

    async def main():
        first, second = (replace(SAMPLES[0], name=name, uid=name) for name in "ab")
        async with open_mirror(redis) as mirror:
            mirror.put(first)
            await mirror.flush()
            position = (await mirror.store.status()).position
            for written in replace(first, node_name="a"), replace(second, node_name="a"), replace(first, labels={}):
                mirror.put(written)
            await mirror.flush()
            loaded = await Replica.load(mirror.store)
            loaded.position = position
            loaded.absorb(await mirror.store.entries_after(position), Listener())
            assert loaded.pods == mirror.known.pods

    asyncio.run(main())


def test_a_reader_that_knows_no_hints_gets_the_whole_pod(redis):
    class ReleasedPut(msgspec.Struct, array_like=True, tag="put"):
        kind: str
        body: Pod

    async def main():
        pending = [replace(SAMPLES[0], name=name, uid=name) for name in "ab"]
        pods = [*pending, replace(pending[0], node_name="a")]
        async with open_mirror(redis) as mirror:
            for written in pods:
                mirror.put(written)
            await mirror.flush()
            (entry,) = await mirror.store.entries_after(0)
        assert [put.like for put in decode_changes(entry.changes)] == [LIKE_NONE, LIKE_PREVIOUS, LIKE_PENDING]
        assert [put.body for put in msgspec.msgpack.decode(entry.changes, type=list[ReleasedPut])] == pods

    asyncio.run(main())


def test_the_rows_of_a_table_are_read_as_they_were_written_in_any_order():
    rng, rows = random.Random(0), PodRows()
    changes = [*CHANGES.items(), ("created", 1.5), ("started", 2.5), ("ready", True)]
    for number in range(500):
        written = replace(rng.choice(SAMPLES), name=f"p{number}", uid=f"u{number}", **dict(rng.sample(changes, 3)))
        assert rows.read(decode_change(put(written))) == written


OWN = {"name": "b", "uid": "b", "created": 1.5, "started": 2.5} | {
    name: CHANGES[name] for name in ("version", "node_name", "annotations", "conditions")
}
# Replicas that run and are well agree in these, but for a few, which are then decoded in full.
COMMON = {
    *FIT_FIELDS,
    *("scheduler_name", "priority_class", "unknown_fields", "extended_resource_claim", "allocations"),
    *("nominated_node", "phase", "preempted", "condition", "finished_at", "ready", "mirror"),
    *("local_storage", "local_storage_in_memory", "restarts", "init_restarts", "exit_codes", "init_exit_codes"),
    *("reasons", "init_reasons", "ephemeral_reasons"),
}


def test_each_field_of_a_pod_is_either_common_to_replicas_or_among_their_differences():
    """If a field that differs were left out, every row of the table would be decoded in full, and kept twice."""
    assert set(Pod.__struct_fields__) - COMMON == set(Differences.__struct_fields__) == OWN.keys()
    defaults = {field.name: (field.default, field.default_factory) for field in fields(Pod)}
    assert all(defaults[field.name] == (field.default, field.default_factory) for field in fields(Differences))


@pytest.mark.parametrize("name", OWN)
def test_replicas_in_a_table_keep_their_differences_and_share_the_rest(name, monkeypatch):
    rows, other = PodRows(), replace(SAMPLES[0], **{name: OWN[name]})
    rows.read(decode_change(put(SAMPLES[0])))
    monkeypatch.delattr("berth.store.pod_rows.decode")
    assert rows.read(decode_change(put(other))) == other


def test_a_hint_lets_differ_only_what_older_readers_take_from_the_body():
    def may_differ(hint, pending, pod):
        hints = {name: likeness(replace(pod, **{name: value}), pending, pending) for name, value in OWN.items()}
        return {name for name in hints if hints[name] == hint}

    pending = SAMPLES[0]
    assert may_differ(LIKE_PREVIOUS, pending, pending) == {"name", "uid", "version", "created"}
    bound = replace(pending, node_name="c", version="")
    assert may_differ(LIKE_PENDING, pending, bound) == {"node_name", "annotations", "conditions"}
