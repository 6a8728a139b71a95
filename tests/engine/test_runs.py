"""Pods that are placed in runs get what they would one by one, and leave the cluster as they would."""

import itertools
import random
import subprocess
import sys

import pytest
from msgspec.structs import replace

from berth.engine.framework.plugin import NodeFilter
from berth.engine.framework.timeslice import Timeslice
from berth.engine.placement import runs
from berth.engine.placement.options import Options
from berth.engine.state import pod_counts
from berth.model.config import parse_config
from berth.model.decision import Placed
from berth.model.node import Node
from berth.model.objects import Namespace
from berth.model.reservation import Reservation
from berth.model.selectors import HOSTNAME, ZONE, Requirement, Selector
from berth.model.workloads import ReplicaSet, Service
from berth.plugins.inter_pod_affinity import InterPodAffinity
from berth.plugins.registry import build_engine
from tests.support.asking import NOW, config_json, engine_with, lookup_with
from tests.support.objects import (
    GPU,
    apart,
    container,
    gang,
    near,
    node,
    node_affinity,
    pod,
    replicas,
    spread,
    taint,
    toleration,
    zones,
)

ONE_BY_ONE = {"nobody": "nowhere"}  # a plan with any hint has no runs
APPS, NAMESPACES = ("web", "db", "cache", "log"), ("default", "default", "other")
NOT_WEB = {"labelSelector": {"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["web"]}]}}
CURVE = {"shape": [{"utilization": 0, "score": 0}, {"utilization": 60, "score": 10}]}
PLUGIN_ARGS = [
    ("NodeResourcesFit", {"scoringStrategy": {"type": "MostAllocated"}}),
    ("NodeResourcesFit", {"scoringStrategy": {"type": "RequestedToCapacityRatio", "requestedToCapacityRatio": CURVE}}),
    ("NodeResourcesFit", {"ignoredResources": [GPU]}),
    ("InterPodAffinity", {"ignorePreferredTermsOfExistingPods": True}),
    ("InterPodAffinity", {"hardPodAffinityWeight": 0}),
    (
        "PodTopologySpread",
        {
            "defaultingType": "List",
            "defaultConstraints": [{"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}],
        },
    ),
]
PROFILES = [
    *[{}] * 5,
    *({"pluginConfig": [{"name": name, "args": args}]} for name, args in PLUGIN_ARGS),
    {"plugins": {"filter": {"disabled": [{"name": "InterPodAffinity"}, {"name": "NodeResourcesFit"}]}}},
    {"plugins": {"score": {"disabled": [{"name": "*"}]}}},
]


def any_node(rng):
    labels = {key: rng.choice("xyz") for key in ("rack", "disk") if rng.random() < 0.9}
    taints = [taint("special", effect=rng.choice(["NoSchedule", "PreferNoSchedule"]))] if rng.random() < 0.2 else []
    fields = {"zone": rng.choice([*"abcabc", None]), "labels": labels, "extra": {GPU: rng.choice([0, 4])}}
    made = node(f"n{rng.randrange(30)}", rng.choice([2, 4, 16]), taints=taints, **fields)
    return replace(made, images={"registry.example/app:1": 2**30} if rng.random() < 0.2 else {})


def any_rules(rng):
    def term(weights):
        fields = rng.choice([{}, {}, {}, {"namespaceSelector": {"matchLabels": {"open": "yes"}}}, NOT_WEB])
        return rng.choice(APPS), rng.choice([HOSTNAME, ZONE, "rack"]), rng.choice(weights), fields

    affinity, constraints = {}, {}
    for relation, weights in ((near, [None, 5, 50]), (apart, [None, 30])):
        if rng.random() < 0.3:
            *given, fields = term(weights)
            affinity |= relation(*given, **fields)
    if rng.random() < 0.2:
        affinity |= node_affinity("disk", "x", "y", weight=rng.choice([None, 10]))
    for _ in range(rng.choice([0, 0, 1, 2])):
        app, key, _, _ = term([None])
        hard = rng.random() < 0.5
        fields = rng.choice([{}, {"nodeTaintsPolicy": "Honor"}, {"matchLabelKeys": ["tier"]}, {"minDomains": 4}])
        constraints[key, hard] = spread(app, key, rng.choice([1, 3]), hard, **(fields if hard else {}))
    tolerations = [toleration("special")] if rng.random() < 0.3 else []
    return {"affinity": affinity, "topologySpreadConstraints": [*constraints.values()], "tolerations": tolerations}


def any_template(rng):
    app = rng.choice(APPS)
    fields = {"labels": {"app": app, "tier": rng.choice("12")}, "owner": rng.choice([None, app, app, f"Job/{app}"])}
    fields |= rng.choice(
        [
            *[{}] * 20,
            {"extra": {GPU: 1}},
            {"containers": [container(ports=[{"containerPort": 80, "hostPort": 80}])]},
            {"schedulingGates": [{"name": "wait"}]},
            {"annotations": {"berth.dev/count-finished": "10m"}},
            gang(app, 2),
        ]
    )
    size = rng.choice([None, "100m", "500m", 1]), rng.choice([None, "1Gi"])
    return pod("", *size, namespace=rng.choice(NAMESPACES), **any_rules(rng), **fields)


def any_backlog(rng, templates, numbers):
    """Replicas in a row and in turns. They differ in a label, which is seldom read, and some in more."""
    backlog = []
    for _ in range(rng.choice([3, 20])):
        template, other = rng.choices(templates, k=2)
        for number in itertools.islice(numbers, rng.choice([1, 1, 2, 8])):
            odd = rng.choice([*[{}] * 9, {"demand": other.demand}, {"owner": other.owner}, {"priority": 5}])
            labels = {**template.labels, "index": str(number % 3)}
            backlog.append(replace(template, name=f"p{number}", uid=f"p{number}", labels=labels, **odd))
    return backlog


def any_change(rng, cluster):
    """A function that makes it."""
    app, namespace = rng.choice(APPS), rng.choice(NAMESPACES)
    selector = Selector((Requirement(*rng.choice([("app", "In", (app,)), ("index", "In", ("1",))])),))
    applied = rng.choice(
        [
            any_node(rng),
            Service(name=app, namespace=namespace, selector=selector),
            ReplicaSet(name=app, namespace=namespace, selector=selector),
            Namespace(name=namespace, labels={"open": rng.choice(["yes", "no"])}),
        ]
    )
    gone, leaving = f"n{rng.randrange(30)}", [uid for uid in cluster.residents if uid[0] == "p" and rng.random() < 0.6]
    return rng.choice(
        [
            lambda cluster: cluster.apply(applied),
            lambda cluster: cluster.delete(Node, gone),
            *[lambda cluster: [cluster.remove_pod(uid, NOW) for uid in leaving]] * 3,
        ]
    )


def state_of(engine, probes):
    cluster = engine.cluster
    cluster.usage.refresh()
    evaluations = (engine.evaluate(probe, NOW) for probe in probes)
    return (
        list(cluster.residents.values()),
        {name: (cluster.residents_on(name), cluster.usage.totals(name)) for name in cluster.nodes.names},
        {priority: pods for priority, pods in cluster.priorities.items() if pods},
        cluster.usage.ledger.used.tolist(),
        [(one.feasible.tolist(), one.totals()[one.feasible].tolist()) for one in evaluations],
    )


def check(seed):
    rng, numbers = random.Random(seed), itertools.count()
    nodes, config = [any_node(rng) for _ in range(rng.choice([4, 40]))], config_json(rng.choice(PROFILES))
    engines = [engine_with(*nodes, config=config) for _ in range(2)]
    templates = [any_template(rng) for _ in range(rng.choice([2, 8]))]
    for _ in range(8):
        backlog, keep = any_backlog(rng, templates, numbers), rng.random() < 0.8
        options = {"score_records": rng.random() < 0.7, "victims_leave": rng.random() < 0.7}
        change, probes, outcomes = any_change(rng, engines[0].cluster), rng.sample(templates, 2), []
        for engine, hints in zip(engines, ({}, ONE_BY_ONE), strict=True):
            with engine.cluster.what_if() as trial:
                decisions = engine.plan(backlog, NOW, Options(hints=hints, **options))
                if keep:
                    trial.keep()
            outcomes.append((decisions, state_of(engine, probes)))
            change(engine.cluster)
            for name in list(engine.cluster.reservations)[:9]:
                engine.cluster.delete(Reservation, name)
        assert outcomes[0] == outcomes[1]


@pytest.fixture
def run_lengths(monkeypatch):
    """Of each call of the kernel. It must not fail, which the engine would get over in silence."""
    lengths, place_run = [], runs.place_run

    def noting(*arguments):
        try:
            place_run(*arguments)
        except Exception as error:
            pytest.fail(repr(error))
        lengths.append(len(arguments[-2]))

    monkeypatch.setattr(runs, "place_run", noting)
    return lengths


@pytest.mark.parametrize("seeds", [range(12), range(12, 24)])
def test_runs_give_what_one_by_one_gives(seeds, run_lengths, monkeypatch):
    if seeds.start:
        monkeypatch.setattr(pod_counts, "_FEWEST_TO_SWEEP", 2)
    else:
        monkeypatch.setattr(runs, "_LONGEST", 8)  # so that recipes are worked out ahead
    for seed in seeds:
        check(seed)
    assert sum(run_lengths) > 200


def three(name, app="web", **fields):
    return [pod(f"{name}{index}", labels={"app": app}, **fields) for index in range(3)]


DB = Selector.of({"app": "db"})
DB_SERVICE = Service(name="db", namespace="default", selector=DB)
SHY_OF_DB = apart("db", ZONE, 9)
SHY = pod("shy", on="a0", affinity=SHY_OF_DB)
# A list of pods is planned, a UID leaves, and any other object is applied.
HISTORIES = {
    "a label that only a Service reads": [DB_SERVICE, three("a"), three("b", "db")],
    "an owner": [
        ReplicaSet(name="db", namespace="default", selector=DB),
        three("a", "db"),
        three("b", "db", owner="db"),
    ],
    "a new Service": [DB_SERVICE, three("a"), replace(DB_SERVICE, selector=Selector.of({"app": "web"})), three("b")],
    "a label that has come to be read": [three("a", "db"), SHY, three("b", "db")],
    "a new term": [pod("other", on="b0", affinity=apart("log")), three("a", "db"), SHY, three("b", "db")],
    "a term that has gone": [SHY, three("a", "db"), SHY.uid, three("b", "db")],
    "a term of a later pod in the same run": [
        pod("other", on="b0", affinity=apart("log")),
        [*three("a", "db"), *three("b", affinity=SHY_OF_DB)],
    ],
    "a term that was only expected": [three("a", cpu=99, affinity=SHY_OF_DB), three("b", "db")],
    "a term of their own that nobody had": [
        pod("other", on="b0", affinity=apart("log")),
        three("a", cpu=99, affinity=SHY_OF_DB),
        three("b", affinity=SHY_OF_DB),
        three("c", "db"),
    ],
}


@pytest.mark.parametrize("history", HISTORIES.values(), ids=HISTORIES)
def test_a_recipe_is_not_used_for_pods_that_differ_by(history):
    def decisions(hints):
        engine = engine_with(*zones("a", "b", nodes_each=2))
        for event in history:
            if isinstance(event, list):
                yield engine.plan(event, NOW, Options(hints=hints, score_records=True))
            elif isinstance(event, str):
                engine.cluster.remove_pod(event)
            else:
                engine.cluster.apply(event)

    assert list(decisions({})) == list(decisions(ONE_BY_ONE))


WITHOUT_COMPILED = """import contextlib, sys
sys.modules["berth.engine.kernels.compiled"] = None
from tests.engine.test_runs import check, runs
runs.suppress = contextlib.nullcontext
for seed in range(5):
    check(seed)"""


def test_the_plain_twin_gives_what_one_by_one_gives():
    subprocess.run([sys.executable, "-c", WITHOUT_COMPILED], check=True)


def test_replicas_that_take_turns_and_differ_in_an_unread_label_are_one_run(run_lengths):
    engine = engine_with(*zones("a", "b", nodes_each=20))
    web, db = replicas(22, topologySpreadConstraints=[spread()]), replicas(22, "db", affinity=apart("db"))
    db = [replace(member, labels={**member.labels, "pod-name": member.name}) for member in db]
    backlog = [*itertools.chain(*zip(web, db, strict=True))]
    engine.plan(backlog[:8], NOW)
    run_lengths.clear()
    assert all(isinstance(decision, Placed) for decision in engine.plan(backlog[8:], NOW))
    assert run_lengths == [36]


def test_the_first_pods_of_their_kinds_are_in_a_run_too(run_lengths):
    engine = engine_with(*zones("a", "b", nodes_each=2))
    backlog = [pod(app, labels={"app": app}, affinity=apart(app)) for app in APPS]
    engine.plan(backlog[:1], NOW)  # from which on the label is read
    engine.plan(backlog[1:], NOW)
    assert run_lengths == [3]


def test_the_terms_of_pods_that_never_got_a_node_are_forgotten(monkeypatch):
    monkeypatch.setattr(pod_counts, "_FEWEST_TO_SWEEP", 8)
    engine = engine_with(node("a"))
    for number in range(50):
        engine.plan([pod(f"p{number}", cpu=99, affinity=apart("db", weight=number + 1))], NOW)
    assert 0 < len(engine.cluster.pod_counts.terms_selecting(pod("db", labels={"app": "db"}))) <= 8


def test_a_label_tells_pods_apart_only_once_a_resident_shuns_it():
    engine, (web, db) = engine_with(node("a")), (pod(app, labels={"app": app}) for app in ("web", "db"))
    engine.plan(three("huge", cpu=99, affinity=apart("db")), NOW)
    assert engine.equivalence_key(web) == engine.equivalence_key(db)
    engine.plan(three("small", affinity=apart("db")), NOW)
    assert engine.equivalence_key(web) != engine.equivalence_key(db)


def test_a_pod_that_is_there_already_takes_its_own_place():
    engine, web = engine_with(node("a")), replicas(4, cpu=1)
    for backlog in ([*web[:3], web[2]], web[:3]):
        engine.plan(backlog, NOW)
        assert engine.cluster.usage.of("cpu")[1].tolist() == [3000]


def test_a_run_stops_before_a_sum_that_floats_cannot_hold():
    engine, size = engine_with(node("a", memory=2**62)), 2**51 + 1
    engine.plan(replicas(9, memory=size), NOW)
    for index in range(8):
        engine.cluster.remove_pod(f"default/web-{index}")
    assert engine.cluster.usage.of("memory")[1].tolist() == [size]


def test_a_plugin_that_fails_is_named_for_each_pod(monkeypatch):
    monkeypatch.setattr(InterPodAffinity, "_attraction", lambda *_: 1 / 0)
    decisions = engine_with(node("a")).plan(replicas(3), NOW)
    assert {decision.message.partition(":")[0] for decision in decisions} == {"plugin InterPodAffinity failed"}


def test_replicas_are_refused_each_for_itself_by_a_plugin_that_may_read_anything():
    class ByName(NodeFilter):
        def filter(self, pod, node, cycle):
            return None if pod.name == "web-1" else f"not {pod.name}"

    config = parse_config(config_json({"plugins": {"filter": {"enabled": [{"name": "ByName"}]}}}))
    engine = build_engine(config, lookup_with("ByName", ByName))
    engine.cluster.apply(node("a"))
    _, *refusals = engine.plan(replicas(5), NOW)
    assert [f"not {refusal.pod.name}." in refusal.message for refusal in refusals] == [True] * 4


def test_the_pods_of_a_run_share_its_time_and_no_run_begins_when_time_is_up():
    engine, web = engine_with(*zones("a", nodes_each=9)), replicas(600, cpu="1m", memory="1Mi")
    timeslice = Timeslice(itertools.count().__next__, 5, {}, 0)
    decisions = engine.plan(web, NOW, Options(timeslice=timeslice))
    assert [decision.pod for decision in decisions] == web[: len(engine.cluster.residents)] == web[:512]
    assert [timeslice.spent[member.uid] for member in web[:512]] == [1 / 256] * 512


def test_replicas_are_refused_in_runs_that_share_their_time_too():
    engine, huge = engine_with(node("a")), replicas(2000, cpu=100)
    timeslice = Timeslice(itertools.count().__next__, 12, {}, 0)
    decisions = engine.plan(huge, NOW, Options(timeslice=timeslice))
    assert 256 < len(decisions) < len(huge)
    assert [decision.pod for decision in decisions] == huge[: len(decisions)]
    assert {timeslice.spent[refusal.pod.uid] for refusal in decisions[1:]} == {1 / 256}


def test_the_queue_order_of_many_pods_is_that_of_their_sort_keys():
    rng, profile = random.Random(0), engine_with().profiles.first
    pods = [replace(pod, priority=rng.randint(-1, 1), created=rng.choice([0.0, 1.0, 2.5])) for pod in replicas(100)]
    assert profile.in_queue_order(pods) == sorted(pods, key=profile.sort_key)


@pytest.mark.parametrize("profile", PROFILES)
def test_replicas_in_a_row_fill_many_nodes_as_one_by_one(profile):
    rng = random.Random(0)
    sizes = [rng.choice([(1, "8Gi"), (2, "4Gi"), (4, "4Gi")]) if index % 150 else (9, "32Gi") for index in range(320)]
    nodes = [node(f"n{index}", cpu, memory, pods=rng.choice([2, 9])) for index, (cpu, memory) in enumerate(sizes)]
    demands = [("100m", "1Gi"), ("900m", "64Mi"), ("10m", "1Mi"), ("1", "1Gi")]
    backlog = [
        replace(example, name=f"p{kind}-{index}", uid=f"p{kind}-{index}")
        for kind, example in enumerate(pod("example", *demand) for demand in demands)
        for index in range(300)
    ]
    in_runs, one_by_one = (
        engine_with(*nodes, config=config_json(profile)).plan(backlog, NOW, Options(hints=hints))
        for hints in ({}, ONE_BY_ONE)
    )
    assert in_runs == one_by_one
