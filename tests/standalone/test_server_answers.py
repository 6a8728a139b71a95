"""With --server, the CLI gives the answer of the RPC and of the console."""

import contextlib
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import grpc
import pytest

from berth.manifests.snapshot import write_snapshot
from berth.v1.cluster_pb2 import GetSnapshotResponse, GetWorkloadsRequest
from berth.v1.cluster_pb2_grpc import ClusterServiceServicer, ClusterServiceStub, add_ClusterServiceServicer_to_server
from berth.v1.worker_pb2_grpc import WorkerServiceServicer, add_WorkerServiceServicer_to_server
from tests.support.agreement import agreed, through_cli, through_console
from tests.support.asking import config_json
from tests.support.commands import answered, run_here
from tests.support.objects import (
    group_json,
    node,
    node_json,
    pod,
    pod_json,
    policy_json,
    resource,
    taint,
    workload_json,
)
from tests.support.platform import Platform, bound, cli, wait_until_up, written
from tests.support.programs import free_port

SECRET = "hunter2"


def with_secret(template, password=SECRET):
    template["spec"]["containers"][0]["env"] = [{"name": "PASSWORD", "value": password}]
    return template


@pytest.fixture(scope="module")
def platform(tmp_path_factory):
    folder, console = tmp_path_factory.mktemp("served"), f"127.0.0.1:{free_port()}"
    groups = [group_json("large", 16), resource("v1", "Secret", "beside", stringData={"password": SECRET})]
    policy = policy_json({"RemovePodsViolatingNodeTaints": {}})
    policy["metricsProviders"] = [{"source": "Prometheus", "prometheus": {"url": f"https://me:{SECRET}@metrics"}}]
    flags = ["--node-groups", written(folder / "groups", groups), "--policy", written(folder / "policy", policy)]
    with Platform(folder, *flags, "--limit", "cpu=44", "--console", console) as running:
        running.console = console
        running.client.apply(
            [
                node_json("a", 8),
                node_json("tainted", 4, taints=[taint("broken")]),
                pod_json("stray", 1, on="tainted", owner="stray"),
                resource("scheduling.k8s.io/v1", "PriorityClass", "low", value=-1),
                workload_json("Deployment", "web", with_secret(pod_json("", 2)), "shop", replicas=2),
                *(pod_json(f"big-{number}", 12) for number in range(3)),
            ]
        )
        bound(running.client, 3)
        yield running


def test_estimate_has_the_servers_groups_and_limits(platform):
    answers = through_cli(platform, "estimate"), through_console(platform.console, "Estimate")
    answer = agreed(platform.client.estimate(), *answers)
    assert answer["scaleUp"] == [{"group": "large", "add": 2}], "the limit leaves out the third"
    assert through_cli(platform, "estimate", "--limit", "cpu=100")["scaleUp"] == [{"group": "large", "add": 3}]


def test_savings_takes_its_bounds_over_grpc(platform):
    answer = agreed(platform.client.savings(), through_cli(platform, "savings"))
    assert {kept["node"] for kept in answer["kept"]} == {"a", "tainted"}
    example = Path("examples/savings.yaml").read_text()
    steps = platform.client.savings(example, isolated=True, max_moves=2, headroom="10%").steps
    assert [len(step.moves) for step in steps] == [2]
    assert not platform.client.savings(example, isolated=True, max_moves=0).steps


def test_rebalance_has_the_servers_policy(platform):
    answers = through_cli(platform, "rebalance"), through_console(platform.console, "Rebalance")
    answer = agreed(platform.client.rebalance(), *answers)
    assert [(eviction["pod"], eviction["to"]) for eviction in answer["evictions"]] == [("default/stray", "a")]


def test_questions_know_the_applied_workloads_and_admission_rules(platform, tmp_path):
    asked = platform.client.capacity("deployment/shop/web")
    assert agreed(asked, through_cli(platform, "capacity", "deployment/shop/web"))["replicas"] == 2
    brought = [pod_json("new", priorityClassName="low")]
    del brought[0]["metadata"]["namespace"]
    flags = "-f", written(tmp_path / "new", brought), "-n", "shop"
    answer = agreed(platform.client.explain(brought, namespace="shop"), through_cli(platform, "explain", *flags))
    assert ([explained["pod"] for explained in answer["pods"]], answer["warnings"]) == (["shop/new"], [])


def test_why_agrees_and_config_takes_the_place_of_the_servers(platform, tmp_path):
    answer = agreed(platform.client.why("big-0"), through_cli(platform, "why", "big-0"))
    assert (answer["feasible"], answer["warnings"]) == (0, [])
    lenient = config_json(
        {"schedulerName": "berth", "plugins": {"filter": {"disabled": [{"name": "NodeResourcesFit"}]}}}
    )
    assert through_cli(platform, "why", "big-0", "--config", written(tmp_path / "config", lenient))["feasible"] == 1


@pytest.mark.parametrize("words", ["why big-0", "why stray", "why deploy/shop/web", "why", "status", "node a"])
def test_the_command_leaves_the_question_to_the_server_and_prints_the_same(platform, words):
    with mock.patch("berth.cli.served_cluster.read_server", side_effect=AssertionError):
        from_server = through_cli(platform, *words.split())
    with mock.patch("berth.cli.remote.ask_server", return_value=None):
        assert through_cli(platform, *words.split()) == from_server


def test_a_name_that_the_server_lacks_is_reported_as_the_command_would(platform):
    done = run_here("why", "big-00", "--server", platform.address)
    assert (done.exit_code, done.stderr) == (
        2,
        'berth: there is no pod "default/big-00"; did you mean "default/big-0"?\n',
    )


def test_a_name_that_is_like_no_other_gets_no_suggestion(platform):
    assert run_here("why", "qq", "--server", platform.address).stderr == 'berth: there is no pod "default/qq"\n'


def test_a_long_error_keeps_its_code_in_any_script(platform):
    with pytest.raises(grpc.RpcError) as raised:
        platform.client.why("名" * 5000)
    assert raised.value.code() is grpc.StatusCode.NOT_FOUND
    assert raised.value.details().startswith('there is no pod "default/名')


def test_an_answer_reflects_what_was_applied_just_before(platform):
    position = platform.client.status().snapshot.position
    for number in range(3):
        platform.client.apply([pod_json(f"fresh-{number}", 99)])
        answer = platform.client.why(f"fresh-{number}")
        assert answer.snapshot.position > position
        position = answer.snapshot.position
        platform.client.delete("Pod", answer.pod)
    assert "fresh" not in str(platform.client.status())


def test_the_command_loads_neither_the_engine_nor_the_manifests_for_it(platform):
    done = cli("why", "big-0", "--server", platform.address, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "Insufficient cpu" in done.stdout
    assert " berth.client" in done.stderr
    assert not [name for name in ("numpy", "berth.engine", "berth.manifests") if f" {name}" in done.stderr]


def test_check_knows_whether_a_template_has_changed_though_the_server_keeps_no_values(platform, tmp_path):
    def checked(password):
        template = with_secret(pod_json("", 2), password)
        change = [workload_json("Deployment", "web", template, "shop", replicas=2)]
        return through_cli(platform, "check", "-f", written(tmp_path / "change", change), "-f", no_space), change

    no_space = written(tmp_path / "filler", pod_json("filler", 4, on="a"))
    assert checked(SECRET)[0]["verdict"] == "pass"
    rotated, change = checked("another")
    answer = agreed(platform.client.check([*change, pod_json("filler", 4, on="a")]), rotated)
    assert [finding["object"] for finding in answer["findings"]] == ["Deployment/shop/web"]


def test_the_workloads_of_one_namespace_come_with_those_of_none(platform):
    def kept(namespace):
        request = GetWorkloadsRequest(namespace=namespace)
        return str(list(ClusterServiceStub(platform.client.channel).GetWorkloads(request)))

    assert [("Deployment" in text, "PriorityClass" in text) for text in map(kept, ("shop", "sho"))] == [
        (True, True),
        (False, True),
    ]
    with pytest.raises(grpc.RpcError, match="cannot be the name of a namespace"):
        kept("..")


def test_no_secret_leaves_the_server(platform):
    client = platform.client
    told = [*client.workloads(), client.estimator_settings(), client.rebalancer_settings()]
    assert all(word in str(told) for word in ("Deployment", "large", "RemovePodsViolatingNodeTaints"))
    assert SECRET not in str(told)


def test_a_snapshot_of_the_server_answers_as_the_server_does(platform):
    saved = run_here("snapshot", "--server", platform.address).stdout
    estimate = answered("estimate", "-f", "-", "--limit", "cpu=44", input=saved)
    assert estimate["scaleUp"] == [{"group": "large", "add": 2}]
    assert "2 more" in run_here("capacity", "deployment/shop/web", "-f", "-", input=saved).stdout


def test_workloads_outlast_the_watcher_until_they_are_deleted(platform):
    def kept():
        return "".join(part.document for part in platform.client.workloads())

    idle = workload_json("Deployment", "idle", pod_json(""), namespace=None, replicas=0)
    run_here("apply", "-f", "-", "-n", "shop", "--server", platform.address, input=json.dumps(idle))
    platform.children()["watcher"].kill()
    wait_until_up(platform.client)
    assert '"idle"' in kept()
    deleted = run_here("delete", "deploy/idle", "deploy/never-there", "-n", "shop", "--server", platform.address)
    assert deleted.stdout == "1 of 2 objects deleted\n"
    assert '"idle"' not in kept()
    assert '"web"' in kept()


@contextlib.contextmanager
def serving(*objects, worker=None):
    """The address of a server that has a snapshot of these, and perhaps a worker."""

    class Snapshots(ClusterServiceServicer):
        def GetSnapshot(self, request, context):
            yield GetSnapshotResponse(document=write_snapshot(objects, 1.0).decode())

    server = grpc.server(ThreadPoolExecutor(3))
    add_ClusterServiceServicer_to_server(Snapshots(), server)
    if worker:
        add_WorkerServiceServicer_to_server(worker, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield f"127.0.0.1:{port}"
    finally:
        server.stop(None)


def test_the_command_answers_by_itself_when_no_worker_does():
    class Stuck(WorkerServiceServicer):
        def Ask(self, request, context):
            context.abort(grpc.StatusCode.UNAVAILABLE, "the worker does not answer")

        GetDecision = Ask

    with serving(node("a"), pod("p", on="a"), worker=Stuck()) as address:
        answer = answered("why", "p", "--server", address)
    assert answer["node"] == "a"
    assert answer["warnings"][-1] == "the recorded decision is left out: the worker does not answer"


def test_a_server_that_only_has_snapshots_still_gives_an_answer_with_warnings():
    with serving(node("a"), pod("p")) as address:
        answer = answered("estimate", "--server", address)
    assert answer["placements"] == [{"pod": "default/p", "node": "a"}]
    older = [warning for warning in answer["warnings"] if "older version" in warning]
    assert ["workloads" in older[0], "node groups and limits" in older[1]] == [True, True]


def test_check_has_the_servers_workloads(platform, tmp_path):
    same = workload_json("Deployment", "web", with_secret(pod_json("", 2)), "shop", replicas=2)
    larger = workload_json("Deployment", "web", pod_json("", 7), "shop", replicas=2)
    assert platform.client.check([same]).verdict == "pass"
    from_cli = through_cli(platform, "check", "-f", written(tmp_path / "change", larger))
    assert agreed(platform.client.check([larger]), from_cli)["findings"][0]["kind"] == "rollout-stuck"
    assert platform.client.check([larger], cluster=[node_json("own", 16)]).verdict == "pass"
