"""A running rebalancer without Kubernetes."""

import time

from tests.support.asking import config_json
from tests.support.objects import node_json, pod_json, policy_json, resource, taint
from tests.support.platform import Platform, pods_of, written
from tests.support.programs import eventually
from tests.support.web import serving


def test_it_finds_the_class_of_its_threshold_says_what_it_lacks_and_waits_for_binds(tmp_path):
    policy = policy_json({"RemovePodsViolatingNodeTaints": {}}, {"priorityThreshold": {"name": "precious"}})
    config = config_json({"schedulerName": "berth", "plugins": {"score": {"enabled": [{"name": "LoadAware"}]}}})
    flags = ["--policy", written(tmp_path / "policy", policy | {"gracePeriodSeconds": 5}), "--evict"]
    flags += ["--config", written(tmp_path / "config", config), "--plan-seconds", "0.1"]
    pods = [
        pod_json(f"of-{value}", on="a", owner=f"of-{value}", priority=value, schedulerName="berth")
        for value in (100, 99)
    ]
    samples = []
    with (
        serving(lambda *_: {"data": {"result": samples}}) as prometheus,
        Platform(tmp_path, *flags, "--metrics-source", prometheus) as berth,
    ):

        def degraded():
            return [berth.metric(f'berth_degraded{{cause="{cause}"') for cause in ("rebalancer_policy", "node_metrics")]

        berth.client.apply([node_json("a", taints=[taint("old")]), node_json("b"), *pods])
        eventually(lambda: degraded() == [1, 1])
        berth.client.pause("binds")
        berth.client.apply([resource("scheduling.k8s.io/v1", "PriorityClass", "precious", value=100)])
        samples.append({"metric": {"node": "a"}, "value": [0, "1"]})
        eventually(lambda: degraded() == [0, 0])
        eventually(lambda: berth.metric("berth_planned_evictions") == 1)
        time.sleep(0.3)  # three more plans
        assert pods_of(berth.client).keys() == {"of-100", "of-99"}
        berth.client.resume("binds")
        eventually(lambda: pods_of(berth.client).keys() == {"of-100"})
        log = berth.log.read_text()
        assert "has no fresh node_cpu_usage, node_memory_usage for any node" in log
        assert log.count("gracePeriodSeconds has no effect") == 1
