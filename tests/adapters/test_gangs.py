"""A gang that an operator will make is simulated with the topology and the minimums that its pods will have."""

import pytest

from tests.support.adapted import leader_worker_set, template, volcano_job
from tests.support.asking import ask, homes
from tests.support.objects import node_json

RACKS = [node_json(name, cpu, labels={"rack": name[0]}) for name, cpu in {"p0": 2, "p1": 2, "q0": 3}.items()]


def annotated(written, annotations):
    return written | {"metadata": written.get("metadata", {}) | {"annotations": annotations}}


@pytest.mark.parametrize("key", ["berth.dev/gang-topology", "kueue.x-k8s.io/podset-required-topology"])
@pytest.mark.parametrize(("size", "racks"), [(4, {"p"}), (5, set())])
def test_a_required_topology_holds(key, size, racks):
    in_one_rack = annotated(template(schedulerName="volcano"), {key: "rack"})
    for workload in (
        volcano_job({"replicas": size, "template": in_one_rack}),
        annotated(volcano_job({"replicas": size}), {key: "rack"}),
        leader_worker_set(1, size, in_one_rack),
    ):
        answered = ask("simulate", [*RACKS, workload])
        assert {home[0] for home in homes(answered).values()} == racks
        assert "no gang" not in str(answered)


@pytest.mark.parametrize(("server_cpu", "placed"), [(2, 3), (5, 0)])
def test_a_volcano_jobs_workers_do_not_make_up_for_its_server(server_cpu, placed):
    server = {"name": "server", "replicas": 1, "template": template(server_cpu)}
    job = volcano_job({"name": "worker", "replicas": 4, "minAvailable": 2}, server)
    assert len(homes(ask("simulate", [node_json("a"), job]))) == placed
