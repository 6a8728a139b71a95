"""The nodes, and the pods that users ask for."""

import asyncio

from msgspec.structs import replace

from berth.model.pod import Claim, Gang, Owner, PodResourceClaim
from berth.model.selectors import HOSTNAME, ZONE
from tests.simulation.devices import CLAIM
from tests.support.objects import apart, claim_json, local_volume_json, node, parse, pod, storage_class_json

NODES = [node(f"n{index}", 2, zone="ab"[index % 2], labels={"pool": "main"}) for index in range(4)]
SPARE_NODES = [node(f"spare{index}", 2, zone="a", labels={"pool": "spare"}) for index in range(2)]
ALL_NODES = {node.name: node for node in (*NODES, *SPARE_NODES)}
LOCAL, NETWORK = "local", "network"  # a class with a few volumes that exist, and one that makes them
STORAGE = [
    parse(storage_class_json(LOCAL)),
    parse(storage_class_json(NETWORK, "disks.example.com")),
    *(parse(local_volume_json(f"disk{index}", LOCAL, f"n{index % 2}")) for index in range(5)),
]
_CLAIMS = {name: parse(claim_json("claim", name)) for name in (LOCAL, NETWORK)}
_PRIORITIES = (0, 0, 10, 100)
_COST = "simulation/seconds-to-judge"


def template(app, cpu, **spec):
    return pod(app, cpu, labels={"app": app}, schedulerName="berth", **spec)


LARGE, SMALL, TINY = template("large", 2), template("small", 1), template("tiny", None)
_DATABASE = template("database", "100m")
_TRAINER = template("trainer", "100m")
_TEMPLATES = [
    LARGE,
    SMALL,
    template("picky", 1, nodeSelector={"pool": "main"}),
    template("shy", "500m", affinity=apart("loud", ZONE)),
    template("loud", "500m"),
    template("lone", "500m", affinity=apart("lone", HOSTNAME)),
]


def costly(pod, seconds):
    """Each time that the engine judges it, the worker's clock moves on by this much."""
    return replace(pod, annotations={_COST: str(seconds)})


def planning_seconds(pod):
    return float(pod.annotations.get(_COST, 0.002))


class Workloads:
    def __init__(self, world):
        self._world, self._api, self._random = world, world.api, world.network.random

    def create(self, like, **fields):
        """A new pending pod, which is returned. It has a name of its own unless it is given one."""
        uid = self._world.new_name(like.labels["app"])
        fresh = {"name": uid, "uid": uid, "created": self._world.loop.time(), "phase": "Pending", "condition": None}
        fresh |= {"node_name": "", "nominated_node": "", "terminating": False, "preempted": False}
        self._api.put(new := replace(like, **fresh | fields))
        return new

    def create_pod(self):
        like = self._random.choice(_TEMPLATES)
        owner = self._random.choice([None, Owner("ReplicaSet", like.name)])
        self.create(like, owner=owner, priority=self._random.choice(_PRIORITIES))

    def create_pods_with_volumes(self):
        """A few at once, so that they compete for the same volumes."""
        claim = _CLAIMS[self._random.choice([LOCAL, LOCAL, NETWORK])]
        like, priority = self._random.choice([SMALL, _DATABASE, _DATABASE]), self._random.choice(_PRIORITIES)
        for _ in range(self._random.randint(1, 3)):
            name = self._world.new_name("data")
            self._api.put(replace(claim, name=name, uid=name))
            self.create(like, claims=(Claim(name),), owner=Owner("StatefulSet", name), priority=priority)

    def create_pods_with_devices(self):
        """A few at once, which compete for the devices, or share one claim. A claim outlasts its pods."""
        random, name = self._random, ""
        like, is_shared = random.choice([SMALL, _TRAINER, _TRAINER]), random.random() < 0.3
        for _ in range(random.randint(1, 3)):
            if not (name and is_shared):
                name = self._world.new_name("gpu")
                self._api.put(replace(CLAIM, name=name, uid=name))
            owner, claims = random.choice([None, Owner("StatefulSet", name)]), (PodResourceClaim("gpu", name),)
            self.create(like, resource_claims=claims, owner=owner, priority=random.choice(_PRIORITIES))

    def create_gang(self):
        """Its members are alike but for their priority. Some gangs arrive slowly, and some have waited for long."""
        random = self._random
        size = random.randint(2, 3)
        gang = Gang(self._world.new_name("gang"), size, random.choice(["", ZONE]))
        members = size + random.choice([-1, 0, 0, 0, 0, 1])
        mixed = [random.choice(_PRIORITIES) for _ in range(members)]
        priorities = random.choice([mixed, mixed[:1] * members])
        like, gap = random.choice([LARGE, SMALL, SMALL]), random.choice([0, 0, 1])
        created = self._world.loop.time() - random.choice([0, 0, 55])

        async def arrive():
            for priority in priorities:
                self.create(like, gang=gang, owner=Owner("Job", gang.name), priority=priority, created=created)
                await asyncio.sleep(gap)

        self._world.loop.spawn(arrive())
