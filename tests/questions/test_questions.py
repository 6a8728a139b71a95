import json

import pytest

from berth.model.errors import BadInput, NotFound
from berth.model.selectors import ZONE
from tests.support.asking import ask, homes
from tests.support.commands import run_here
from tests.support.objects import (
    apart,
    budget_json,
    container,
    gang,
    node_json,
    pod_json,
    replicas_json,
    spread,
    taint,
    workload_json,
)

ZONES = [node_json(zone, zone=zone) for zone in "abc"]


def why(objects, **question):
    return ask("why", objects, pod="p", **question)


def test_why_gives_the_funnel_every_blocker_and_the_smallest_changes():
    nodes = [
        node_json("a", 2),
        node_json("b", 2),
        node_json("tiny", 1, taints=[taint("x")]),
        node_json("big", 9, taints=[taint("x")]),
    ]
    answer = why([*nodes, pod_json("p", "2200m")])
    assert [(step["plugin"], step["left"]) for step in answer["funnel"]] == [
        ("TaintToleration", 2),
        ("NodeResourcesFit", 0),
    ]
    assert answer["remedies"] == [
        {"change": "200m less CPU", "fits": 2},
        {"change": "tolerating x:NoSchedule", "fits": 1},
    ]
    assert answer["nearest"][-1]["node"] == "tiny"
    assert [blocker["detail"] for blocker in answer["nearest"][-1]["blockers"]] == [
        "x",
        "asks for 2200m, and 1 is free",
    ]


def test_why_about_one_node():
    answer = why([node_json("a"), node_json("b", unschedulable=True), pod_json("p")], node="b")
    assert (answer["feasible"], answer["remedies"]) == (1, [{"change": "uncordoning", "fits": 1}])


def test_why_cuts_several_resources_if_no_one_is_enough():
    assert why([node_json("a", 1, "1Gi"), pod_json("p", 2, "3Gi")])["remedies"] == [
        {"change": "1 less CPU and 2Gi less memory", "fits": 1}
    ]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"schedulingGates": [{"name": "kueue"}]}, "SchedulingGated"),
        (gang("g", 2), "WaitingForGang"),
        ({"resourceClaims": [{"name": "x", "resourceClaimName": "x"}]}, "WaitingForClaim"),
        ({"annotations": {"berth.dev/count-finished": "soon"}}, "Unsupported"),
    ],
)
def test_why_names_what_a_pod_waits_for_and_simulate_leaves_it(fields, reason):
    objects = [*ZONES, pod_json("p", **fields)]
    assert why(objects)["waiting"]["reason"] == reason
    assert [obj["reason"] for obj in ask("simulate", objects)["unschedulable"]] == [reason]


def test_why_for_a_running_pod_scores_its_node_first():
    answer = why([node_json("roomy", 64, "64Gi"), node_json("tight"), pod_json("p", 4, on="tight")])
    assert [leader["node"] for leader in answer["leaders"]] == ["tight", "roomy"]


def test_why_suggests_the_pod_that_was_meant():
    with pytest.raises(NotFound, match='did you mean "default/web-0"'):
        ask("why", replicas_json(1), pod="wbe-0")


def test_capacity_counts_after_the_pending_pods_and_says_what_stops_the_next():
    answer = ask(
        "capacity", [*ZONES, workload_json("Deployment", "web", pod_json("", 1), replicas=2)], pod="deployment/web"
    )
    assert (answer["replicas"], answer["stoppedBy"]) == (10, "0/3 nodes are available: 3 Insufficient cpu.")
    assert (
        ask("capacity", [*ZONES, *replicas_json(1, on="a", affinity=apart("web"))], pod="default/web-0")["replicas"]
        == 2
    )


def test_a_drain_moves_what_can_move_and_warns_of_the_rest():
    pods = [*replicas_json(1, on="a"), pod_json("agent", on="a", owner="DaemonSet/agent"), pod_json("bare", on="a")]
    answer = ask("simulate", [*ZONES[:2], *pods, budget_json("web", 0)], drain=("a",))
    assert homes(answer) == {"bare": "b"}
    assert [(entry["pod"], entry["reason"]) for entry in answer["unschedulable"]] == [
        ("default/web-0", "EvictionBlocked")
    ]
    assert answer["warnings"] == [
        "PodDisruptionBudget default/web allows no disruption (1 healthy, 1 needed), which would block the drain",
        "default/bare has no controller, so nothing would make it again",
    ]


def test_a_drained_node_is_tainted_as_a_real_one_is():
    pods = replicas_json(2, on="ab", topologySpreadConstraints=[spread(nodeTaintsPolicy="Honor")])
    assert homes(ask("simulate", [*ZONES[:2], *pods], drain=("a",))) == {"web-0": "b"}


def test_a_lost_zone_is_still_a_domain_so_a_hard_spread_strands_its_pods():
    pods = replicas_json(3, on="abc", topologySpreadConstraints=[spread()])
    answer = ask("simulate", [*ZONES, *pods, *replicas_json(2, "db", on="aa")], lose_each=ZONE)
    assert [
        (outage["lose"][-1], len(outage["placements"]), len(outage["unschedulable"])) for outage in answer["outages"]
    ] == [
        ("a", 2, 1),
        ("b", 0, 1),
        ("c", 0, 1),
    ]


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"drain": ("z",)}, '--drain: there is no node "z"'),
        ({"lose": ("rack=1",)}, "--lose: no node has the label rack=1"),
        ({"lose": ("rack",)}, "--lose: expected LABEL=VALUE"),
        ({"lose_each": "rack"}, '--lose-each: no node has the label "rack"'),
    ],
)
def test_a_what_if_about_nothing_is_an_error(question, message):
    with pytest.raises(BadInput, match=message):
        ask("simulate", ZONES, **question)


@pytest.fixture
def run(tmp_path):
    def run(objects, *words):
        (tmp_path / "objects").write_bytes(objects if isinstance(objects, bytes) else json.dumps(objects).encode())
        return run_here(*words, "-f", tmp_path / "objects")

    return run


def test_fail_on_tells_new_trouble_from_old(run):
    objects = [*ZONES, pod_json("hopeless", 99), *replicas_json(3, cpu=3, on="abc")]
    asked = [
        [],
        ["--fail-on", "unschedulable"],
        ["--fail-on", "new-unschedulable"],
        ["--fail-on", "new-unschedulable", "--drain", "a"],
    ]
    assert [run(objects, "simulate", *words).exit_code for words in asked] == [0, 1, 0, 1]


def test_a_snapshot_holds_no_secret_and_gives_the_same_answers(run):
    secretive = pod_json("", containers=[container(requests={"cpu": "3"}, env=[{"name": "KEY", "value": "hunter2"}])])
    objects = [*ZONES, pod_json("there", 2, on="a"), workload_json("Deployment", "web", secretive, replicas=3)]
    saved = run(objects, "snapshot").stdout_bytes
    assert b"hunter2" not in saved
    for words in (["explain"], ["capacity", "deployment/web"]):
        assert run(saved, *words, "-o", "json").output == run(objects, *words, "-o", "json").output


def test_doctor_lists_what_berth_cannot_do(run):
    objects = [
        pod_json("odd", annotations={"berth.dev/count-finished": "soon"}),
        pod_json("lost", labels={"scheduling.x-k8s.io/pod-group": "g"}),
    ]
    assert [obj["examples"] for obj in json.loads(run(objects, "doctor", "-o", "json").output)["findings"]] == [
        ["default/odd"],
        ["default/lost"],
    ]


@pytest.mark.parametrize("words", [["explain"], ["simulate"], ["why", "web-0"], ["capacity", "web-0"]])
def test_an_answer_for_2000_nodes_fits_a_screen_and_names_stay_text(run, words):
    nodes = [node_json(f"[red]\x1b[2Jn{i}", 1 + i % 3, taints=[taint("x")] * (i % 5 == 0)) for i in range(2000)]
    output = run([*nodes, *replicas_json(30, cpu=2)], *words).output
    assert len(output.splitlines()) < 24
    assert "[red]\\x1b[2J" in output
    assert "\x1b" not in output
