"""Reclaim, and a gang as its victim, on a real API server. berth and Redis are killed at the first delete."""

from tests.support.control_plane import PODS
from tests.support.objects import GPU, resource
from tests.support.platform import Platform
from tests.support.programs import eventually
from tests.support.queues import hosts, in_gang, jobs, queue_json

OURS = {"schedulerName": "berth", "owner": None}
BORROWERS = {"priorityClassName": "borrowers", **OURS}


def terminating(cluster):
    return sorted(pod["metadata"]["name"] for pod in cluster.items(PODS) if "deletionTimestamp" in pod["metadata"])


def test_a_gang_takes_its_guarantee_back_from_a_whole_gang_across_a_kill(cluster, crds, tmp_path):
    """The first victim frees enough, so that only their marks have the others deleted."""
    crds.add_from_chart("queues")
    priority = resource("scheduling.k8s.io/v1", "PriorityClass", "borrowers", value=9)
    lent = jobs("x", 3, 8, on="abc", **in_gang("lent", 3), **BORROWERS)
    for queue in queue_json("x"), queue_json("y", 8), queue_json("z", 8):
        crds.create(queue)
    cluster.create(priority, *hosts("abcd"), *lent)
    cluster.create(*jobs("z", 1, 8, on="d", app="kept", **OURS), *jobs("y", 2, 4, **in_gang("owed", 2), **OURS))
    try:
        with Platform(tmp_path, "--kubeconfig", cluster.kubeconfig, "--workers", 2) as berth:
            eventually(lambda: terminating(cluster))
            for name in "binder", "worker", "worker-1", "redis":
                berth.children()[name].kill()
            cluster.create(*jobs("x", 3, 8, **in_gang("again", 3), **BORROWERS))
            eventually(lambda: len(terminating(cluster)) >= 3, 40)
            cluster.condition("again-0")
            assert terminating(cluster) == ["lent-0", "lent-1", "lent-2"]

            for name in terminating(cluster):
                cluster.call("DELETE", f"{PODS}/{name}", {"gracePeriodSeconds": 0})
            assert sorted(cluster.bound(3)) == ["kept-0", "owed-0", "owed-1"]
            eventually(lambda: berth.metric(f'berth_queue_used{{process="queue",queue="y",resource="{GPU}"') == 8)
            assert terminating(cluster) == []
    finally:
        cluster.call("DELETE", "/apis/scheduling.k8s.io/v1/priorityclasses/borrowers")
