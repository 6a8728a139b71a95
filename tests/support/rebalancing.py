"""Random clusters and policies, and a cluster that carries out one plan after another."""

import copy
import itertools
from datetime import UTC, datetime

from berth.model.selectors import HOSTNAME, ZONE
from tests.support.asking import NOW, ask, homes
from tests.support.objects import (
    PREFERRED,
    REQUIRED,
    apart,
    claim_json,
    gang,
    metric_json,
    near,
    node_affinity,
    node_json,
    pod_json,
    policy_json,
    replicas_json,
    resource,
    spread,
    storage_class_json,
    taint,
    telemetry_policy_json,
    toleration,
)

SPREAD = "RemovePodsViolatingTopologySpreadConstraint"
BOTH_KINDS = {"constraints": ["DoNotSchedule", "ScheduleAnyway"]}
_READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


class Rehearsal:
    """The clock stands still. A replacement is a new pod. One with no home goes wherever the scheduler puts it."""

    def __init__(self, others, pods, **question):
        self.others, self.question = others, question
        self.pods = {pod["metadata"]["name"]: pod for pod in pods}
        self.helped = 0  # pending pods that moves have let run
        self._serial = itertools.count()

    def plan(self):
        return ask("rebalance", [*self.others, *self.pods.values()], **self.question)

    def step(self):
        plan = self.plan()
        evictions = plan["evictions"]
        for reservation in plan.get("reservations", ()):
            self._bind(self.pods[reservation["pod"].partition("/")[2]], reservation["node"])
            self.helped += 1
        for eviction in evictions:
            self._replace(eviction["pod"].partition("/")[2], eviction["to"])
        if not all("nodeName" in pod["spec"] for pod in self.pods.values()):
            for name, node in homes(ask("simulate", [*self.others, *self.pods.values()])).items():
                self._bind(self.pods[name], node)
        return evictions

    def until_rest(self, most_plans=12):
        """The number of evictions in each plan. The last is 0 if it came to rest."""
        counts = []
        while len(counts) < most_plans and 0 not in counts:
            counts.append(len(self.step()))
        return counts

    def pods_on(self, nodes):
        return [sum(pod["spec"].get("nodeName") == node for pod in self.pods.values()) for node in nodes]

    def _replace(self, name, node):
        pod = copy.deepcopy(self.pods.pop(name))
        pod["metadata"]["name"] = name = f"{name.partition('-')[0]}-new{next(self._serial)}"
        pod["metadata"]["creationTimestamp"] = datetime.fromtimestamp(NOW, UTC).isoformat()
        del pod["spec"]["nodeName"], pod["status"]
        self.pods[name] = pod
        if node:
            self._bind(pod, node)

    @staticmethod
    def _bind(pod, node):
        pod["spec"]["nodeName"], pod["status"] = node, _READY


def random_rehearsal(random):
    nodes = [_random_node(random, f"n{index}") for index in range(random.randint(2, 7))]
    names = [node["metadata"]["name"] for node in nodes]
    apps = [f"app{index}" for index in range(random.randint(1, 4))]
    pods = [pod for app in apps for pod in _random_replicas(random, app, apps, names)]
    profiles = [_random_profile(random) for _ in range(random.choice([1, 1, 2, 3]))]
    policy = policy_json({}) | {"profiles": profiles} | random.choice([{}] * 5 + [{"nodeSelector": "disk=ssd"}])
    heat = metric_json("heat", {name: random.choice([10, 10, 90]) for name in names})
    cool = telemetry_policy_json("cool", deschedule=("heat", "GreaterThan", 50))
    question = random.choice([{}] * 4 + [{"served": True, "other_schedulers": True}])  # then no pod is berth's
    return Rehearsal([*nodes, policy, heat, cool], pods, **question)


def with_pending_pods(rehearsal, random):
    """They are about as large as a node, and the policy makes room for them besides what it did."""
    policy = next(found for found in rehearsal.others if found["kind"] == "DeschedulerPolicy")
    policy["profiles"].append(policy_json({"MakeRoomForPending": {"maxMoves": 3}})["profiles"][0])
    largest = max(int(found["status"]["allocatable"]["cpu"]) for found in rehearsal.others if found["kind"] == "Node")
    count = random.randint(1, 2)
    fields = random.choice([{}, {}, gang("large", count), {"topologySpreadConstraints": [spread("large")]}])
    pending = replicas_json(count, "large", cpu=largest - random.choice([0, 0.5]), **fields)
    rehearsal.pods |= {pod["metadata"]["name"]: pod for pod in pending}
    return rehearsal


def _random_node(random, name):
    taints = random.choice([[]] * 6 + [[taint("special")], [taint("spot", effect="PreferNoSchedule")]])
    labels, zone = {"disk": random.choice(["ssd", "ssd", "hdd"])}, random.choice([*"aabbc", None])
    return node_json(name, random.choice([2, 4, 4, 16]), zone=zone, labels=labels, taints=taints)


def _random_replicas(random, app, apps, nodes):
    def sometimes(chance, value):
        return value if random.random() < chance else {}

    def constraint(key):
        rule = spread(app, key, random.choice([1, 1, 2]), hard=random.random() < 0.4)
        return rule | sometimes(0.25, {"labelSelector": {}})  # then it counts the other workloads' pods too

    count, key = random.randint(1, 8), random.choice([HOSTNAME, ZONE])
    fields = {"cpu": f"{random.choice([100, 300, 700, 1200])}m", "memory": f"{random.choice([1, 2, 4])}Gi"}
    fields["topologySpreadConstraints"] = [constraint(key) for key in (ZONE, HOSTNAME, "disk") if random.random() < 0.4]
    fields["affinity"] = (
        sometimes(0.2, apart(random.choice(apps), key))
        | sometimes(0.07, near(random.choice(apps), ZONE))
        | sometimes(0.35, node_affinity("disk", random.choice(["ssd", "hdd"]), weight=random.choice([None, 5, 5])))
    )
    fields |= sometimes(0.2, {"tolerations": [toleration("special")]})
    fields |= sometimes(0.15, {"labels": {"telemetry-policy": "cool"}})
    fields |= sometimes(0.15, gang(app, count, random.choice([None, ZONE])))
    fields |= sometimes(0.15, {"metadata": {"creationTimestamp": "2020-01-01T00:00:00Z"}})
    fields |= sometimes(0.1, {"status": {"containerStatuses": [{"restartCount": 9}]}})
    on = [nodes[min(random.randrange(len(nodes)), random.randrange(len(nodes)))] for _ in range(count)]
    return replicas_json(count, app, on=on, **fields)


def _random_profile(random):
    resources = random.sample(["cpu", "memory", "pods"], random.choice([1, 1, 2]))

    def percentages(*choices):
        return {resource: random.choice(choices) for resource in resources}

    fixed = {"thresholds": percentages(10, 25, 40), "targetThresholds": percentages(40, 55, 70)}
    deviating = {"thresholds": percentages(0, 2, 10), "targetThresholds": percentages(0, 2, 10)}
    strategies = {
        "RemoveDuplicates": {},
        "LowNodeUtilization": random.choice([fixed, deviating | {"useDeviationThresholds": True}]),
        "HighNodeUtilization": {"thresholds": percentages(15, 30, 60)},
        "RemovePodsViolatingNodeTaints": {"includePreferNoSchedule": random.random() < 0.5},
        "RemovePodsViolatingNodeAffinity": {
            "nodeAffinityType": random.sample([REQUIRED, PREFERRED], random.randint(1, 2))
        },
        "RemovePodsViolatingInterPodAntiAffinity": {},
        SPREAD: random.choice([{}, BOTH_KINDS, BOTH_KINDS, {"constraints": ["ScheduleAnyway"]}]),
        "PodLifeTime": {"maxPodLifeTimeSeconds": random.choice([0, 3600])},
        "RemovePodsHavingTooManyRestarts": {"podRestartThreshold": 5},
    }
    chosen = random.sample(sorted(strategies), random.randint(1, 6))
    evictor = {"nodeFit": random.random() < 0.7}
    return policy_json({name: strategies[name] for name in chosen}, evictor)["profiles"][0]


def with_local_scratch(name, on, **fields):
    """A running pod with a generic ephemeral volume on its node's own disk, and the objects of that volume."""
    spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": "local"}
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": spec}}}
    only_here = {"nodeSelectorTerms": [{"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [on]}]}]}
    disk = spec | {"capacity": {"storage": "1Gi"}, "nodeAffinity": {"required": only_here}}
    owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": "u", "controller": True}
    metadata = {"ownerReferences": [owner], "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    claim = claim_json(f"{name}-scratch", "local", metadata=metadata, status={"phase": "Bound"})
    claim["spec"]["volumeName"] = "disk"
    pod = pod_json(name, on=on, owner=name, volumes=[scratch], metadata={"uid": "u"}, **fields)
    return [pod, storage_class_json("local", "lvm"), resource("v1", "PersistentVolume", "disk", spec=disk), claim]
