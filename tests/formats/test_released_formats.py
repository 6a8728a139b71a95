"""What a release stored still opens. Both samples are of one standalone berth, and are never made anew.

Node a runs web-0 and web-1, under a budget that allows no disruption, and db, with a local volume. No node fits huge.
"""

import json
from pathlib import Path

import msgspec

from tests.support.commands import answered
from tests.support.objects import node_json, pod_json, policy_json, taint
from tests.support.platform import Platform, bound, cli, written

SAMPLES = Path(__file__).parent / "samples"


def test_a_snapshot_of_format_1():
    snapshot = SAMPLES / "snapshot-1.json"
    assert answered("why", "default/db", "-f", snapshot)["node"] == "a"
    assert [left["pod"] for left in answered("simulate", "-f", snapshot)["unschedulable"]] == ["default/huge"]


def test_a_redis_of_layout_1_keeps_its_pods_and_its_budget(redis, tmp_path):
    for command in msgspec.msgpack.decode((SAMPLES / "redis-layout-1.msgpack").read_bytes()):
        redis.client.execute_command(*command)
    with Platform(tmp_path, "--redis", redis.url) as platform:
        more = [node_json("a", taints=[taint("old")]), node_json("c"), pod_json("new", 2)]
        server = "--server", platform.address
        cli("apply", "-f", written(tmp_path / "more.json", more), *server)
        assert sorted(bound(platform.client, 4).values()) == ["a", "a", "a", "c"]
        policy = written(tmp_path / "policy.json", policy_json({"RemovePodsViolatingNodeTaints": {}}))
        plan = answered("rebalance", "-f", policy, *server)
    assert plan["evictions"] == []
    assert "PodDisruptionBudget default/web allows no disruption" in json.dumps(plan)
