"""`berth check`, against rollouts and drains that Kubernetes 1.34.3 really carried out.

Each case is a small seeded world, built on a real etcd, kube-apiserver, kube-scheduler and kube-controller-manager. A
stand-in for the kubelet ran every bound pod and finished every deletion. Once the world was at rest its objects were
listed. Then the change was applied, server-side, and the nodes were drained through the Eviction API, until no pod had
moved for some seconds. A case `finishes` if by then every eviction had gone through, every workload was up to date, and
every pod ran. It was kept only if two runs, on two control planes, agreed.

`plain` has one change or one drain of a cluster at rest. `further` has changes on top of stuck rollouts, several at
once, changes with drains, and quotas, LimitRanges, volumes, Jobs and preemption. To keep the files small, UIDs and the
worlds' names were shortened, and ControllerRevisions and some fields that bear on no verdict were dropped.
"""

import gzip
import json
from pathlib import Path

import pytest

from berth.model.config import parse_config
from tests.support.asking import NOW, answer, config_json
from tests.support.checking import read_change, snapshot_of

CONFIG = parse_config(config_json())
CASES = {
    case["name"]: case
    for path in sorted(Path(__file__).with_name("recorded").glob("*.jsonl.gz"))
    for case in map(json.loads, gzip.decompress(path.read_bytes()).splitlines())
}
DAEMON_SET_ROLLBACK = CASES.pop("daemonset-stuck-1054")
KINDS = sorted({name.rpartition("-")[0] for name in CASES})


def ask(verb, case, cluster):
    return answer(verb, read_change(cluster, case["change"] or None), CONFIG, at=NOW, drain=tuple(case["drain"]))


def shows_trouble(simulated, checked):
    """`simulate` leaves a pod out. But it does not replace a victim of preemption, and only warns of a refusal."""
    stuck = {pod for finding in checked["findings"] for pod in finding["pods"]}
    is_preempted = any(victim["pod"] in stuck for victim in simulated["preempted"])
    is_refused = any("would refuse the change" in warning for warning in simulated["warnings"])
    return bool(simulated["unschedulable"]) or is_preempted or is_refused


@pytest.mark.parametrize("kind", KINDS)
def test_check_and_simulate_foresee_what_kubernetes_did(kind):
    for name, case in CASES.items():
        if name.rpartition("-")[0] != kind:
            continue
        verdict = "pass" if case["finishes"] else "fail"
        checked = ask("check", case, case["cluster"])
        assert checked["verdict"] == verdict, name
        snapshot = snapshot_of(case["cluster"], live=True)
        assert ask("check", case, snapshot)["verdict"] == verdict, f"{name}, from a snapshot"
        assert shows_trouble(ask("simulate", case, case["cluster"]), checked) != case["finishes"], name


def test_the_rollback_of_a_daemon_set_is_taken_for_a_rollout_and_a_warning_says_so():
    """It finished, since the old pods were up to date again. Only a ControllerRevision would tell that."""
    checked = ask("check", DAEMON_SET_ROLLBACK, DAEMON_SET_ROLLBACK["cluster"])
    assert checked["verdict"] == "fail"
    assert any("even by a rollback" in warning for warning in checked["warnings"])
