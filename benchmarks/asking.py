"""Questions to a running berth that has 5,000 nodes and 150,000 pods, and what they cost its binds."""

import itertools
import json
import statistics
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import grpc
import msgspec

from benchmarks import production_cluster as production
from benchmarks.workloads import pods
from tests.support.objects import replicas_json
from tests.support.platform import Platform, cli
from tests.support.programs import eventually, free_port

_NODES, _PODS, _NAMESPACES = 5000, 150_000, 500
_REPLICAS_TIMES = 6  # which makes 7,500 releases of 20 pods
_CALL = 5000  # objects in one Apply
_WAVE = 10_000  # pods for one bind rate
_PENDING = "default/large1-0-0"
_ON_GENERAL_NODES = {"nodeSelector": {"pool": "general"}, "priorityClassName": "standard"}


def _running_releases():
    """Each with its pods, which take the nodes of their pool in turn."""
    turns = production.turns_by_pool(_NODES)
    left = _PODS
    for release in production.releases(_PODS, _NAMESPACES, "berth"):
        release.replicas = min(left, release.replicas * _REPLICAS_TIMES)
        release.requests = {"cpu": f"{int(release.requests['cpu'][:-1]) // 3}m", "memory": "1Gi"}
        yield release, [next(turns[release.pool]) for _ in range(release.replicas)]
        if not (left := left - release.replicas):
            return


def _objects_of(release, homes):
    owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": release.name, "uid": "-", "controller": True}
    for obj in release.objects():
        if obj["kind"] == "ReplicaSet":  # without an owner, it would stand for pods of its own
            obj["metadata"]["ownerReferences"] = [owner]
        yield obj
    for ordinal, index in enumerate(homes):
        if release.kind == "StatefulSet":
            yield from production.provisioned(release.claim(ordinal), production.zone_of(index))
        pod = release.pod(ordinal)
        pod["spec"]["nodeName"] = f"node-{index}"
        yield pod | {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}


def _calls():
    yield [*production.classes(), *(obj for index in range(_NODES) for obj in production.node_objects(index))]
    call = []
    for release, homes in _running_releases():
        call += _objects_of(release, homes)  # whole, or the platform would make the pods that it lacks
        if len(call) > _CALL:
            yield call
            call = []
    yield call


def fill(client):
    """Gives one Deployment. Each call is made ready while the platform takes in the one before."""
    with ThreadPoolExecutor(1) as thread:
        applying = None
        for text in map(msgspec.json.encode, _calls()):
            if applying:
                applying.result()
            applying = thread.submit(client.apply, text.decode())
        applying.result()
    releases = (release for release, _ in _running_releases())
    return next(release for release in releases if release.kind == "Deployment" and release.rule == "spread")


def park(client, backlog):
    before = client.waiting(limit=1).counts["unschedulable"]
    client.apply(backlog)
    eventually(lambda: client.waiting(limit=1).counts["unschedulable"] == before + len(backlog), 120)


def too_large(kinds, replicas):
    """Each kind asks for more CPU than a general node has, and for its own amount."""
    return [
        pod
        for kind in range(kinds)
        for pod in replicas_json(replicas, f"large{kinds}-{kind}", cpu=f"{17_000 + kind}m", **_ON_GENERAL_NODES)
    ]


def _latency(ask, runs):
    seconds = []
    for _ in range(runs):
        started = time.monotonic()
        ask()
        seconds.append(time.monotonic() - started)
    return {
        "first_s": round(seconds[0], 3),
        "median_s": round(statistics.median(seconds), 3),
        "worst_s": round(max(seconds), 3),
    }


def _not_found(client, name):
    try:
        client.why(name)
    except grpc.RpcError as error:
        if "did you mean" in error.details():
            return
    raise AssertionError(f"expected a suggestion for {name}")


def _get(console, path):
    with urllib.request.urlopen(f"http://{console}/api/v1/{path}") as reply:
        json.load(reply)


def _command(platform, *words):
    cli(*words, "--server", platform.address).check_returncode()


def _latencies(platform, console, deployment):
    client = platform.client
    running = f"{deployment.namespace}/{deployment.pod(0)['metadata']['name']}"
    yield {"question": "status, none pending", "over": "gRPC", **_latency(client.status, 9)}
    park(client, too_large(1, 3))
    park(client, replicas_json(1, "blocked", cpu=12, **_ON_GENERAL_NODES))  # too few pods there have a lower priority
    for question, over, ask in (
        ("why, a pending pod", "gRPC", partial(client.why, _PENDING)),
        ("why, a pending pod", "HTTP", partial(_get, console, f"why?pod={_PENDING}")),
        ("why, a pending pod", "CLI", partial(_command, platform, "why", _PENDING)),
        ("why, with preemption and moves", "gRPC", partial(client.why, "default/blocked-0")),
        ("why, a bound pod", "gRPC", partial(client.why, running)),
        ("why, a workload", "gRPC", partial(client.why, f"deploy/{deployment.namespace}/{deployment.name}")),
        ("why, a misspelt name", "gRPC", partial(_not_found, client, f"{running}x")),
        ("status", "gRPC", client.status),
        ("status", "HTTP", partial(_get, console, "status")),
        ("status", "CLI", partial(_command, platform, "status")),
        ("node", "gRPC", partial(client.node, "node-7")),
    ):
        yield {"question": question, "over": over, **_latency(ask, 5 if over == "CLI" else 9)}


def _keep_asking(client, stop):
    """Gives the number of answers."""
    answers = 0
    while not stop.is_set():
        client.why(_PENDING)
        answers += 1
    return answers


def _bind_rate(client, wave):
    backlog = json.dumps(list(pods("basic", _WAVE, namespace=f"wave-{wave}", cpu="10m", memory="10Mi")))
    bindings, started = client.bindings(timeout=120), time.monotonic()
    client.apply(backlog)
    keys = [binding.pod for binding in itertools.islice(bindings, _WAVE)]
    rate = _WAVE / (time.monotonic() - started)
    client.delete("Pod", *keys)
    client.status()  # once it answers, the worker has caught up
    return rate


def _bind_rates(client):
    """The medians of three, in turns."""
    quiet, asked, answers = [], [], 0
    for turn in range(3):
        quiet.append(_bind_rate(client, 2 * turn))
        with ThreadPoolExecutor(1) as thread:
            asker = thread.submit(_keep_asking, client, stop := threading.Event())
            try:
                asked.append(_bind_rate(client, 2 * turn + 1))
            finally:
                stop.set()
        answers += asker.result()
    rates = {"binds_per_s": round(statistics.median(quiet)), "while_asked": round(statistics.median(asked))}
    return rates | {"answers": answers}


def asking(folder):
    console = f"127.0.0.1:{free_port()}"
    with Platform(folder, "--console", console) as platform:
        deployment = fill(platform.client)
        time.sleep(3)  # for the services to take in the last of it
        yield from _latencies(platform, console, deployment)
        yield _bind_rates(platform.client)
        park(platform.client, too_large(200, 10))
        for question, ask in (
            ("status", platform.client.status),
            ("why", partial(platform.client.why, "large200-7-0")),
        ):
            yield {"question": f"{question}, 2,000 pending of 200 kinds", "over": "gRPC", **_latency(ask, 5)}
