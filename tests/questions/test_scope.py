"""-n, -A and -l, and how a command finds its cluster."""

import gc
import json

import pytest

from berth.cli.options import Connection
from berth.cli.sources import Sources
from berth.manifests.references import resolve_reference, with_namespace
from berth.manifests.snapshot import write_snapshot
from berth.model.config import Config
from berth.model.errors import BadInput, NotFound
from berth.model.outage import Outage
from tests.support.asking import answer as answer_from
from tests.support.asking import ask, read
from tests.support.commands import run_here
from tests.support.objects import group_json, node_json, pod_json, policy_json, taint, workload_json
from tests.support.platform import written

CLUSTER = [
    node_json("a", 4),
    pod_json("first", 3, namespace="other", priority=1),
    pod_json("big", 3, namespace="shop", labels={"app": "big"}),
    pod_json("small", 1, namespace="shop", labels={"app": "small"}),
]


def pods(entries):
    return [entry["pod"] for entry in entries]


def without_namespace(obj):
    del obj["metadata"]["namespace"]
    return obj


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    written(tmp_path / "cluster", CLUSTER)
    return lambda line: run_here(*line.split())


@pytest.mark.parametrize(
    ("scope", "placed", "unschedulable"),
    [
        ({}, ["other/first", "shop/small"], ["shop/big"]),
        ({"namespace": "shop"}, ["shop/small"], ["shop/big"]),
        ({"namespace": "shop", "all_namespaces": True}, ["other/first", "shop/small"], ["shop/big"]),
        ({"context_namespace": "shop"}, ["other/first", "shop/small"], ["shop/big"]),
        ({"selector": "app in (big)"}, [], ["shop/big"]),
        ({"namespace": "shop", "selector": "app!=big"}, ["shop/small"], []),
    ],
)
def test_the_report_narrows_and_the_whole_cluster_counts(scope, placed, unschedulable):
    answer = ask("simulate", CLUSTER, **scope)
    assert (pods(answer["placements"]), pods(answer["unschedulable"])) == (placed, unschedulable)
    assert sorted(pods(ask("explain", CLUSTER, **scope)["pods"])) == sorted(placed + unschedulable)


def test_a_selector_finds_the_pods_that_workloads_and_outages_bring():
    running = [pod_json(f"{app}-x", on="a", owner=app, labels={"app": app}) for app in ("db", "cache")]
    workloads = [workload_json("Deployment", name, replicas=1) for name in ("web", "api")]
    objects = [node_json("a", zone="a"), node_json("b", zone="b"), *running, *workloads]
    answer = ask("simulate", objects, selector="app in (web,db)", lose_each="topology.kubernetes.io/zone")
    apps = [sorted(pod.split("-")[0] for pod in pods(plan["placements"])) for plan in (answer, answer["outages"][0])]
    assert apps == [["default/web"], ["default/db", "default/web"]]


def test_a_namespace_is_told_of_its_pods_that_another_preempts():
    objects = [node_json("a", 4), pod_json("low", 4, namespace="shop", on="a"), pod_json("high", 4, priority=9)]
    assert ask("simulate", objects, namespace="shop")["preempted"] == [{"pod": "shop/low", "by": "default/high"}]


def test_an_estimate_says_that_its_nodes_are_for_all():
    answer = ask("estimate", [*CLUSTER, group_json("more", 4)], namespace="other")
    assert (pods(answer["placements"]), answer["scaleUp"]) == (["other/first"], [{"group": "more", "add": 1}])
    assert answer["warnings"] == ["the nodes to add are for the whole cluster, with 2 pod(s) that are not shown"]


def test_rebalance_and_doctor_narrow_too():
    strays = [pod_json("stray", on="t", owner="x", namespace=name, labels={"telemetry-policy": "no"}) for name in "xy"]
    objects = [node_json("a"), node_json("t", taints=[taint("t")]), *strays]
    assert [finding["examples"] for finding in ask("doctor", objects, namespace="y")["findings"]] == [["y/stray"]]
    objects.append(policy_json({"RemovePodsViolatingNodeTaints": {}}))
    assert pods(ask("rebalance", objects, namespace="y")["evictions"]) == ["y/stray"]


@pytest.mark.parametrize("verb", ["explain", "simulate", "estimate", "doctor", "why", "status"])
def test_a_scope_without_any_pod_is_a_warning(verb):
    objects = [*CLUSTER, group_json("more", 4)]
    assert (
        'there is no pod in the namespace "shp"; did you mean "shop"?'
        in ask(verb, objects, namespace="shp")["warnings"]
    )
    assert "no pod matches the selector" in ask(verb, objects, selector="app=none")["warnings"]


def test_fail_on_looks_only_at_what_is_reported(run):
    statuses = [run(f"simulate -f cluster --fail-on unschedulable -n {name}").exit_code for name in ("other", "shop")]
    assert statuses == [0, 1]


def test_names_and_objects_without_a_namespace_get_that_of_the_flag(run, tmp_path):
    written(tmp_path / "new", [without_namespace(pod_json("new"))])
    assert json.loads(run("why new -f cluster -f new -n shop -o json").stdout)["pod"] == "shop/new"
    assert json.loads(run("why new -f cluster -f new -o json").stdout)["pod"] == "default/new"


@pytest.mark.parametrize("line", ["-n shop why big", "--namespace=shop why pod big", "why po shop/big -R"])
def test_the_ways_in_which_kubectl_is_typed(run, line):
    assert json.loads(run(f"{line} -f cluster -ojson").stdout)["pod"] == "shop/big"


def test_a_workload_that_is_not_found_may_be_of_a_kind_that_could_not_be_listed():
    unread = write_snapshot([Outage(name="deployments.apps", kind="Deployment", why="403")], 1.0)
    with pytest.raises(NotFound, match=r"deployments\.apps cannot be read: 403"):
        answer_from("capacity", read(CLUSTER, unread), Config(), pod="deploy/web")


def test_every_file_but_the_first_is_the_change(run, tmp_path, monkeypatch):
    monkeypatch.setattr(gc, "disable", lambda: None)
    files = tmp_path / "cluster", written(tmp_path / "new", [pod_json("new")])
    found = Sources(None, None, files, None).gather().reader.found["Pod"]
    assert [key for key, pod in found.items() if pod.in_change] == ["default/new"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("simulate -f cluster -l a=(", '--selector: "a=(" is not a label selector'),
        ("simulate -f cluster -n Shop/x", '--namespace: "Shop/x" cannot be the name of a namespace'),
        ("simulate -f cluster --token-file cluster", "--token-file: it goes with --server"),
        ("simulate --context x --server 127.0.0.1:1", "give --context or --server, not both"),
        ("snapshot -f cluster -l app=big", "--selector: a snapshot has the whole cluster"),
        ("snapshot --kubeconfig cluster -n shop", "--namespace: a snapshot has the whole cluster"),
        ("simulate", "found no cluster: KUBECONFIG names no file that exists"),
        ("why shop/big -n other -f cluster", '"shop/big" is not in the namespace other'),
        ("why shop/big shop/small -f cluster", "one pod or workload at a time"),
        ("staus", 'did you mean "status"?'),
        ("delete pod --server 127.0.0.1:1", "expected KIND NAME"),
    ],
)
def test_what_cannot_be_obeyed_is_refused(run, line, message):
    done = run(line)
    assert done.exit_code == 2, done.stderr
    assert message in done.stderr


@pytest.mark.parametrize("content", [b"read one-token\nadmin another\n", "token".encode("utf-16")])
def test_a_token_file_holds_one_token(tmp_path, content):
    (path := tmp_path / "token").write_bytes(content)
    with pytest.raises(BadInput, match=r"--token-file: .*expected one token"):
        Connection.from_flags({"server": "unused", "token_file": path, "ca_file": None})


def test_without_any_cluster_the_error_says_where_berth_looked(run, tmp_path, monkeypatch):
    monkeypatch.delenv("KUBECONFIG")
    assert f"{tmp_path}/.kube/config does not exist" in run("status").stderr


def test_files_alone_never_open_the_kubeconfig(run, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(written(tmp_path / "broken", "not a kubeconfig")))
    assert (run("simulate -f cluster -A").exit_code, run("simulate").exit_code) == (0, 2)


@pytest.mark.parametrize(
    ("spelt", "resolved"),
    [
        (("deploy", "web"), ("Deployment", "shop/web")),
        (("pods", "other/web"), ("Pod", "other/web")),
        (("Node", "a"), ("Node", "a")),
        (("priorityclass", "low"), ("PriorityClass", "low")),
    ],
)
def test_kinds_are_spelt_as_for_kubectl(spelt, resolved):
    assert resolve_reference(*spelt, "shop") == resolved


def test_apply_gives_the_namespace_only_where_one_is_lacking():
    bare = without_namespace(pod_json("bare"))
    listed, *others = with_namespace([{"kind": "List", "items": [bare]}, pod_json("p"), node_json("a")], "shop")
    assert [obj["metadata"].get("namespace") for obj in (*listed["items"], *others)] == ["shop", "default", None]
