"""`status` and `why` of a running berth."""

import signal
from concurrent.futures import ThreadPoolExecutor, as_completed

from tests.support.agreement import agreed, through_cli
from tests.support.objects import group_json, node_json, pod_json, workload_json
from tests.support.platform import Platform, bound, written
from tests.support.programs import eventually


def test_the_command_and_the_call_agree_and_tell_of_pauses_and_services(tmp_path):
    groups = written(tmp_path / "groups", [group_json("large", 16, status={"targetSize": 1})])
    with Platform(tmp_path, "--node-groups", groups) as platform:
        client = platform.client
        client.apply([node_json("a"), workload_json("Deployment", "web", pod_json("", 3), "shop", replicas=2)])
        bound(client, 1)
        why = agreed(client.why("deploy/web", namespace="shop"), through_cli(platform, "why", "deploy/shop/web"))
        assert (why["workload"]["running"], why["workload"]["pending"]) == (1, 1)
        assert why["waiting"]["reason"] == "NodesOnTheirWay"

        client.pause("binds")
        rebalancer = platform.children()["rebalancer"]
        eventually(lambda: not client.troubles())
        rebalancer.send_signal(signal.SIGSTOP)
        try:
            status = agreed(client.status(), through_cli(platform, "status"))
        finally:
            rebalancer.send_signal(signal.SIGCONT)
        assert status["degraded"] == [{"reason": "ServiceDown", "message": "the rebalancer does not answer"}]
        assert (status["paused"], status["total"]["cpu"]["free"]) == (["binds"], 1)
        assert [(group["owner"], group["reason"]) for group in status["pending"]] == [("deployment/shop/web", "Paused")]


def test_a_second_worker_answers_while_the_first_hangs_and_when_it_is_killed(tmp_path):
    with Platform(tmp_path, "--workers", "2") as platform, ThreadPoolExecutor() as pool:
        platform.client.apply([node_json("a"), pod_json("p")])
        bound(platform.client, 1)
        eventually(lambda: not platform.client.troubles())
        worker = platform.children()["worker"]
        worker.suspend()
        try:
            asked = [pool.submit(platform.client.why, "p") for _ in range(2)]  # one for each worker
            assert next(as_completed(asked)).result().node == "a"
        finally:
            worker.kill()
        assert [answer.result().node for answer in asked] == ["a", "a"]
