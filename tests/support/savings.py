"""Clusters that cost more than they must, and a replay of a plan for them that shares no logic with the planner."""

from collections import Counter

import pytest
from msgspec.structs import replace

from berth.model.instance_types import INSTANCE_TYPE
from berth.model.node import Node
from berth.model.node_pools import NODE_POOL
from berth.model.pod import Pod
from berth.model.selectors import ZONE
from tests.support.asking import NOW, engine_with
from tests.support.audit import broken_rules
from tests.support.objects import apart, node_json, parse, pod_json, replicas_json, resource, spread, workload_json
from tests.support.worlds import running

PINNED = {"karpenter.sh/do-not-disrupt": "true"}
_AGENT_MILLICORES, _AGENT_MIB = 150, 256


class Catalogue:
    """`types` has, by name: cores, GiB and the price for an hour."""

    def __init__(self, zones="a", **types):
        self.zones, self.types = zones, types

    def objects(self, budget="100%", **spec):
        """The InstanceTypes, and the NodePool `general`."""
        requirements = [{"key": ZONE, "operator": "In", "values": list(self.zones)}]
        template = {"spec": {"requirements": requirements}}
        spec = {
            "template": template,
            **spec,
            "disruption": {"budgets": [{"nodes": budget}], **spec.get("disruption", {})},
        }
        return [resource("karpenter.sh/v1", "NodePool", "general", spec=spec), *map(self._instance_type, self.types)]

    def _instance_type(self, name):
        allocatable = self.node("", name)["status"]["allocatable"]
        offerings = [{"capacityType": "on-demand", "pricePerHour": self.types[name][2]}]
        return resource("berth.dev/v1", "InstanceType", name, spec={"allocatable": allocatable, "offerings": offerings})

    def node(self, name, instance_type, zone="a", labels=None, **fields):
        cores, gibibytes, _ = self.types[instance_type]
        labels = {INSTANCE_TYPE: instance_type, NODE_POOL: "general", **(labels or {})}
        return node_json(name, cores, f"{gibibytes}Gi", zone=zone, labels=labels, **fields)

    def price(self, nodes):
        return sum(self.types[node.labels[INSTANCE_TYPE]][2] for node in nodes)


def families(generations, sizes=(2, 4, 8, 16, 32)):
    """Three ratios of memory to cores, in three zones. Each generation costs 6% more than the one before."""
    types = {
        f"{family}{generation}-{cores}": (
            cores,
            cores * ratio,
            round(cores * (0.03 + 0.004 * ratio) * 1.06**generation, 4),
        )
        for family, ratio in (("c", 2), ("m", 4), ("r", 8))
        for generation in range(generations)
        for cores in sizes
    }
    return Catalogue("abc", **types)


def agent(node=None):
    """A DaemonSet, or its pod on a node."""
    size = f"{_AGENT_MILLICORES}m", f"{_AGENT_MIB}Mi"
    if node:
        return pod_json(f"agent-{node}", *size, owner="DaemonSet/agent", on=node)
    return workload_json("DaemonSet", "agent", pod_json("agent", *size))


def drifted(random, catalogue, apps):
    """Nodes of any type with 8 cores or more, filled to between 40% and all of their cores. A few pods are pinned."""
    waiting = {zone: [] for zone in catalogue.zones}
    for index in range(apps):
        app, millicores = f"app{index}", random.randrange(100, 2600, 100)
        mebibytes = round(millicores * random.uniform(0.6, 4))
        rules = random.choice([{}, {"affinity": apart(app)}, {"topologySpreadConstraints": [spread(app)]}])
        for replica, pod in enumerate(
            replicas_json(random.randint(1, 12), app, cpu=f"{millicores}m", memory=f"{mebibytes}Mi", **rules)
        ):
            pod["metadata"] |= {"annotations": PINNED} if random.random() < 0.002 else {}
            waiting[catalogue.zones[(index + replica) % len(waiting)]].append((pod, app, millicores, mebibytes))
    large, objects = [name for name, (cores, _, _) in catalogue.types.items() if cores >= 8], [agent()]
    for zone, left in waiting.items():
        random.shuffle(left)
        while left:
            name, instance_type = f"{zone}{len(left)}", random.choice(large)
            cores, gibibytes, _ = catalogue.types[instance_type]
            cpu, memory = 1000 * cores * random.uniform(0.4, 1) - _AGENT_MILLICORES, 1024 * gibibytes - _AGENT_MIB
            on_it = {}
            while left and left[-1][1] not in on_it and left[-1][2] <= cpu and left[-1][3] <= memory:
                pod, app, millicores, mebibytes = left.pop()
                on_it[app], cpu, memory = pod, cpu - millicores, memory - mebibytes
            homes = {pod["metadata"]["name"]: name for pod in on_it.values()}
            objects += [catalogue.node(name, instance_type, zone), agent(name), *running(on_it.values(), homes)]
    return objects


class Replay:
    """Takes a plan's steps in a new engine, and asserts all that a plan promises after each."""

    def __init__(self, catalogue, objects):
        known = [parse(written) for written in objects if written["kind"] in ("Node", "Pod")]
        self._catalogue, self._has_agent = catalogue, agent() in objects
        self._engine = engine_with(*known)
        self.cluster, self._moved = self._engine.cluster, set()
        self._pods = {pod.key: pod for pod in known if isinstance(pod, Pod)}

    def check(self, answer):
        prices, at_first, skews = answer["pricePerHour"], set(self.cluster.nodes.names), self._skews()
        assert prices["now"] == pytest.approx(self._price())
        for step in answer["steps"]:
            before = self._price()
            self._take(step)
            assert 0 < step["savingPerHour"] == pytest.approx(before - self._price(), abs=1e-6)
            placed = [(resident.pod, resident.node) for resident in self.cluster.residents.values()]
            assert not list(broken_rules(list(self.cluster.nodes), placed, spread=False))
            assert all(skew <= max(rule.max_skew, skews[rule]) for rule, skew in self._skews().items())
            assert all(self._has_company(pod, node) for pod, node in placed)
        assert prices["planned"] == pytest.approx(self._price())
        assert prices["lowerBound"] <= prices["planned"] <= prices["consolidated"] <= prices["now"]
        assert {kept["node"] for kept in answer["kept"] if kept["why"]} == at_first & set(self.cluster.nodes.names)

    def _price(self):
        return self._catalogue.price(self.cluster.nodes)

    def _take(self, step):
        for new in step["add"]:
            assert new["name"] not in self.cluster.nodes.rows
            self.cluster.apply(parse(self._catalogue.node(new["name"], new["instanceType"], new["zone"])))
            self.cluster.load([parse(agent(new["name"]))] if self._has_agent else [])
        for move in step["moves"]:
            pod = self._pods[move["pod"]]
            assert pod.key not in self._moved
            assert not pod.annotations
            assert self.cluster.remove_pod(pod.uid).node == move["from"]
            assert self._engine.evaluate(pod.replacement(), NOW).allows(move["to"])
            self.cluster.apply(replace(pod, node_name=move["to"]))
            self._moved.add(pod.key)
        for name in step["remove"]:
            for pod in self.cluster.pods_on(name):
                assert pod.belongs_to_its_node
                self.cluster.remove_pod(pod.uid)
            self.cluster.delete(Node, name)

    def _skews(self):
        skews, nodes = {}, self.cluster.objects(Node)
        for rule in {rule for pod in self._pods.values() for rule in pod.shape.spread if rule.hard}:
            counts = Counter({node.labels[rule.topology_key]: 0 for node in nodes.values()})
            for resident in self.cluster.residents.values():
                counts[nodes[resident.node].labels[rule.topology_key]] += rule.selector.matches(resident.pod.labels)
            skews[rule] = max(counts.values()) - min(counts.values())
        return skews

    def _has_company(self, pod, node):
        """Of the pods that its affinity asks for."""
        nodes = self.cluster.objects(Node)
        return all(
            any(
                term.pods.labels.matches(other.pod.labels)
                and nodes[other.node].labels[term.topology_key] == nodes[node].labels[term.topology_key]
                for other in self.cluster.residents.values()
            )
            for term in pod.shape.affinity
        )
