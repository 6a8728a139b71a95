"""How long binding stops when something dies, on a real API server with 1,000 pods pending."""

import time

from benchmarks.workloads import nodes
from tests.support.control_plane import PODS, ControlPlane
from tests.support.objects import replicas_json
from tests.support.platform import Platform
from tests.support.programs import eventually


def kills(folder):
    """From the kill until twenty pods that were made just after it are all bound."""
    with ControlPlane(folder) as cluster:
        cluster.create(*nodes(200))
        cluster.create(*replicas_json(1000, "hopeless", cpu=1000, schedulerName="berth"))
        with Platform(folder, "--kubeconfig", cluster.kubeconfig) as platform:
            eventually(lambda: len(cluster.events("FailedScheduling")) == 1000, 120)
            for victim in ("queue", "worker", "binder", "watcher", "redis"):
                time.sleep(3)
                platform.children()[victim].kill()
                started, waiting = (
                    time.monotonic(),
                    f"{PODS}?labelSelector=app%3D{victim}&fieldSelector=spec.nodeName%3D",
                )
                cluster.create(*replicas_json(20, victim, schedulerName="berth"))
                eventually(lambda waiting=waiting: not cluster.items(waiting), 120)
                yield {"killed": victim, "pause_s": round(time.monotonic() - started, 1)}
