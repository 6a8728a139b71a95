"""Questions asked in this process, and engines to look into."""

import json

import msgspec

from berth.engine.placement.options import Options
from berth.estimator.question import ESTIMATE, SAVINGS
from berth.manifests.reader import Reader
from berth.model.config import API_VERSION, parse_config
from berth.model.decision import Placed
from berth.plugins.catalogue import plugin_class
from berth.plugins.registry import build_engine
from berth.questions.catalogue import (
    CAPACITY,
    CHECK,
    COMPARE,
    DOCTOR,
    EXPLAIN,
    GANGS,
    NODE,
    QUEUES,
    SIMULATE,
    STATUS,
    WHY,
)
from berth.rebalancer.question import REBALANCE

NOW = 1_800_000_000.0  # 2027-01-15T08:00:00Z
QUESTIONS = {
    question.name: question
    for question in (
        CAPACITY,
        CHECK,
        COMPARE,
        DOCTOR,
        ESTIMATE,
        EXPLAIN,
        GANGS,
        NODE,
        QUEUES,
        REBALANCE,
        SAVINGS,
        SIMULATE,
        STATUS,
        WHY,
    )
}


def config_json(profile=None, **top):
    return {"apiVersion": API_VERSION, "kind": "KubeSchedulerConfiguration", "profiles": [profile or {}], **top}


def enabling(*plugins):
    """A configuration with these plugins, by name, at all their extension points."""
    return config_json({"plugins": {"multiPoint": {"enabled": [{"name": name} for name in plugins]}}})


def lookup_with(name, plugin):
    """A lookup of plugins that also knows this class by this name."""
    return lambda wanted: plugin if wanted == name else plugin_class(wanted)


def read(*documents):
    reader = Reader()
    for document in documents:
        reader.read(document if isinstance(document, bytes) else json.dumps(document).encode(), "input")
    return reader


def answer(verb, reader, config, **request):
    """As JSON."""
    question = QUESTIONS[verb]
    return msgspec.to_builtins(question.ask(reader, config, question.request(**request)))


def ask(verb, objects, config=None, **request):
    return answer(verb, read(objects), parse_config(config or config_json()), at=NOW, **request)


def homes(answered):
    """Of an answer's placements, by the pods' names."""
    return {placement["pod"].partition("/")[2]: placement["node"] for placement in answered["placements"]}


def engine_with(*objects, config=None):
    engine = build_engine(parse_config(config or config_json()))
    engine.cluster.load(objects)
    return engine


def plan(engine, pods, now=NOW, **options):
    return {pod.pod.name: pod for pod in engine.plan(pods, now, Options(**options))}


def placed(decisions):
    return {name: decision.node for name, decision in decisions.items() if isinstance(decision, Placed)}


def feasible(engine, pod, now=NOW):
    return sorted(engine.cluster.nodes.names_of(engine.evaluate(pod, now).feasible))
