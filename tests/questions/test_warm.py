"""A worker's fork answers as a process does that loads the cluster anew."""

import asyncio
import json
import random
import sys
from functools import partial

import pytest
from msgspec.structs import replace

from berth.manifests.snapshot import write_snapshot
from berth.model.config import parse_config
from berth.model.controls import ACTIONS, Controls
from berth.model.decision import Placed
from berth.model.kinds import kind_name
from berth.model.node import Node
from berth.model.outage import Outage
from berth.model.reservation import Reservation
from berth.plugins.registry import build_engine
from berth.questions.answer_call import Served, outcome_of, request_of
from berth.questions.calls import Job
from berth.questions.forking import Fork
from berth.questions.peers import FromPeers
from berth.questions.server_settings import ServerSettings
from berth.rpc.settings import Settings
from berth.store.changes import Assumed, Released, key_of
from berth.store.engine_view import EngineView
from berth.store.replica import Listener, Replica
from berth.v1 import worker_pb2 as pb
from berth.worker.answering import Answering
from tests.support.asking import NOW, QUESTIONS, config_json
from tests.support.objects import (
    apart,
    budget_json,
    container,
    gang,
    group_json,
    node,
    parse,
    pod,
    pod_json,
    resource,
    spread,
    taint,
    workload_json,
)
from tests.support.queues import queue_json

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

CONFIG = parse_config(config_json({"schedulerName": "berth"}))
NODES, NAMESPACES, APPS = [f"n{index}" for index in range(6)], ("shop", "shop-2", "lab"), ("web", "db", "x-scheduler")
GROUPS = ServerSettings((write_snapshot([parse(group_json("large", 16, status={"targetSize": 1}))], 0).decode(),))


def any_node(rng):
    taints = [taint("special")] if rng.random() < 0.15 else []
    made = node(rng.choice(NODES), rng.choice([4, 8]), zone=rng.choice("ab"), taints=taints)
    return replace(made, cordoned=rng.random() < 0.1, unknown_fields=("spec.new",) * (made.name == "n1"))


def any_pod(rng, serial):
    app = rng.choice(APPS)
    rules = rng.choice(
        [
            *[{}] * 3,
            {"affinity": apart(app)},
            {"topologySpreadConstraints": [spread(app)]},
            {"containers": [container(requests={"cpu": "1"}, ports=[{"containerPort": 80, "hostPort": 80}])]},
            {"resourceClaims": [{"name": "gpu", "resourceClaimName": "lost"}]},
            gang("train", 3),
        ]
    )
    rules["labels"] = {"app": app, "berth.dev/queue": app, "pod-template-hash": "abc", **rules.get("labels", {})}
    made = pod(
        f"{app}-{rng.randrange(4)}",
        rng.choice([1, 1, 2, 5]),
        namespace=rng.choice(NAMESPACES),
        on=rng.choice([None, rng.choice(NODES)]),
        owner=rng.choice([None, f"{app}-abc", f"StatefulSet/{app}", f"Herd/{app}"]),
        priority=rng.choice([0, 5, 9]),
        schedulerName=rng.choice([*["berth"] * 6, "default-scheduler", "x", "brth"]),
        **rules,
    )
    odd = rng.choice([*[{}] * 12, {"unsupported": ("it is odd",)}, {"unknown_fields": ("spec.new",)}])
    return replace(made, uid=f"uid-{serial}", created=NOW - 50 + serial / 10, started=NOW - 50 + serial / 10, **odd)


def any_other(rng):
    app, namespace = rng.choice(APPS), rng.choice(NAMESPACES)
    return rng.choice(
        [
            lambda: parse(queue_json(app, quota={"cpu": rng.choice([3, 30])})),
            lambda: parse(budget_json(app, rng.randrange(2), namespace)),
            lambda: parse(workload_json(rng.choice(["StatefulSet", "DaemonSet"]), app, namespace=namespace)),
            lambda: Outage(name="poddisruptionbudgets.policy", kind="DisruptionBudget", why="403"),
            lambda: Controls(name="berth", paused=(rng.choice(ACTIONS),)),
        ]
    )()


class Worker:
    """An engine that follows a replica, which changes at random."""

    def __init__(self, seed):
        self.rng, self.serial = random.Random(seed), 0
        self.view = EngineView(None, partial(build_engine, CONFIG), lambda: NOW)
        self.answering = Answering(self.view)
        self.replica = self.view.replica
        self.view.reset(self.replica)

    def put(self, obj):
        self.replica.set(kind_name(obj), key_of(obj), obj, self.view)

    def add_pod(self):
        self.serial += 1
        new = any_pod(self.rng, self.serial)
        namesakes = [old for old in self.replica.pods.values() if old.key == new.key]
        self.put(new)
        for old in namesakes:  # in this order after a watch has been lost
            self.replica.set("Pod", old.uid, None, self.view)

    def alter_pod(self):
        old = self.rng.choice(list(self.replica.pods.values()))
        if assumption := self.replica.assumptions.get(old.uid):
            if self.rng.random() < 0.7:
                self.put(replace(old, node_name=assumption.node))
            else:
                self.replica.apply([Released(old.uid)], self.view)
        elif old.pending:
            home = self.rng.choice(NODES)
            reservation = Reservation.of(self.rng.choice(["preemption", "scale-up"]), old, home, NOW)
            self.put(self.rng.choice([reservation, replace(old, nominated_node=home), replace(old, unfenced=True)]))
        elif not old.finished:
            ended = {"phase": self.rng.choice(["Failed", "Succeeded"]), "finished_at": NOW - 1}
            self.put(replace(old, **self.rng.choice([ended, {"terminating": True}, {"ready": False}])))

    def schedule(self):
        waiting = [waits for waits in self.replica.pods.values() if self.replica.waits(waits.uid)]
        with self.view.engine.cluster.what_if():
            decisions = self.view.engine.plan(waiting[:2], NOW)
        placed = [decision for decision in decisions if isinstance(decision, Placed)]
        self.replica.apply([Assumed(one.pod.uid, one.node, "", "", NOW) for one in placed], self.view)

    def delete(self):
        kind = self.rng.choice([kind for kind, table in self.replica.tables.items() if table])
        if kind != "Pod" or len(self.replica.pods) > 1:
            self.replica.set(kind, self.rng.choice(list(self.replica.tables[kind])), None, self.view)

    def change(self):
        changes = {
            self.add_pod: 12,
            self.alter_pod: 8,
            self.schedule: 3,
            self.delete: 4,
            lambda: self.put(any_node(self.rng)): 6,
            lambda: self.put(any_other(self.rng)): 3,
            lambda: self.view.reset(self.replica): 0.3,  # a new epoch
        }
        self.rng.choices(list(changes), list(changes.values()))[0]()

    def read_anew(self, told, reader):
        """Of equal nodes an answer names the first, so they come in the worker's order."""
        fresh = Replica()
        for kind, table in self.replica.tables.items():
            for key in self.view.engine.cluster.nodes.names if kind == Node.__name__ else sorted(table):
                fresh.set(kind, key, table[key], Listener())
        fresh.assumptions = self.replica.assumptions
        reader.add_model(fresh.contents(), "the cluster")
        return Served(0, NOW, told)


def any_requests(rng, pods):
    subject = rng.choice([{}, {}, {"namespace": "shop"}, {"namespace": "shp"}, {"selector": "app=db"}])
    one, app, namespace = rng.choice(pods), rng.choice(APPS), rng.choice(NAMESPACES)
    kind = rng.choice(["deploy", "sts", "ds", "herd"])
    yield "status", pb.StatusRequest(subject=subject)
    yield "why", pb.WhyRequest(pod=one.key)
    yield "why", pb.WhyRequest(pod=rng.choice([pending for pending in pods if pending.pending] or pods).key)
    yield "why", pb.WhyRequest(pod=f"{kind}/{namespace}/{app}")
    names = "", app, one.name, f"{one.key}x", f"{kind}/{app}", f"{kind}/{namespace}/{app}s"
    yield "why", pb.WhyRequest(pod=rng.choice(names), subject=rng.choice([subject, {"all_namespaces": True}]))
    yield rng.choice(
        [
            ("explain", pb.ExplainRequest(subject=subject)),
            ("node", pb.NodeRequest(subject=subject, name=rng.choice(NODES))),
            ("queues", pb.QueuesRequest(subject=subject)),
            ("gangs", pb.GangsRequest(subject=subject)),
        ]
    )


def told_by_peers(job):
    """Each namespace has a Deployment that lacks pods, and a quota."""
    question, request = job.question, request_of(job)
    only = question.workloads_in(request) if question.needs_workloads(request) else None
    items = [
        item
        for namespace in NAMESPACES
        if only in ("", namespace)
        for item in (
            workload_json("Deployment", "web", pod_json("", 1), namespace, replicas=9),
            resource("v1", "ResourceQuota", "quota", namespace, spec={"hard": {"requests.cpu": "12"}}),
        )
    ]
    return FromPeers(only, [write_snapshot([], 0, items).decode()], GROUPS if question.settings_from else None)


def readable(outcome):
    status, _, body = outcome.partition(b"\n")
    return json.loads(pb.AskResponse.FromString(body).json) if status == b"OK" else outcome


async def forked(work):
    return await Fork(work, 60).output()


@pytest.mark.parametrize("seed", range(5))
def test_after_any_changes_a_fork_answers_as_a_new_process_does(seed, monkeypatch):
    monkeypatch.setattr("os.nice", lambda _: 0)  # or on a busy machine it would take minutes
    worker = Worker(seed)
    worker.add_pod()
    for _ in range(3):
        for _ in range(35):
            worker.change()
        for name, message in any_requests(worker.rng, list(worker.replica.pods.values())):
            job = Job(QUESTIONS[name], message, pb.AskResponse, Settings(config=CONFIG), None)
            told = told_by_peers(job)
            warm = asyncio.run(forked(partial(worker.answering.outcome, job, told, NOW)))
            cold = outcome_of(job, partial(worker.read_anew, told))
            assert readable(warm) == readable(cold), (name, message)
