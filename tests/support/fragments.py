"""Small clusters whose free GPUs are scattered, and the fewest moves by brute force."""

import itertools
from collections import Counter
from typing import NamedTuple

from berth.model.selectors import ZONE
from tests.support.device_objects import class_json, exactly, from_template, gpu_node, template_json
from tests.support.objects import GPU, budget_json, gang, node_json, pod_json, policy_json

MAKE_ROOM = policy_json({"MakeRoomForPending": {}})
CPUS, GPUS = 8, 4


class Job(NamedTuple):
    name: str
    cpus: int
    gpus: int
    node: str = ""
    port: bool = False  # the one host port
    bare: bool = False
    guarded: bool = False  # by a budget that allows one eviction


class Case(NamedTuple):
    zones: dict  # by node
    running: list
    pending: list  # a gang, if there are several
    one_zone: bool

    def objects(self, *, with_devices):
        nodes = []
        for name, zone in self.zones.items():
            plain = node_json(name, CPUS, zone=zone, extra={GPU: GPUS})
            nodes += gpu_node(name, GPUS, cpu=CPUS, zone=zone) if with_devices else [plain]
        templates = [template_json(f"of-{count}", exactly(count=count)) for count in range(1, GPUS + 1)]
        pods = [self._pod(job, with_devices) for job in (*self.running, *self.pending)]
        return [*nodes, class_json(), *templates, *pods, budget_json("guarded", 1), MAKE_ROOM]

    def _pod(self, job, with_devices):
        fields = {"labels": {"app": "guarded"} if job.guarded else {}}
        if not job.node and len(self.pending) > 1:
            fields = gang("job", len(self.pending), ZONE if self.one_zone else None)
        if job.gpus:
            fields |= from_template(f"of-{job.gpus}") if with_devices else {"extra": {GPU: job.gpus}}
        pod = pod_json(job.name, job.cpus, on=job.node, owner=None if job.bare else job.name, **fields)
        if job.port:
            pod["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
        return pod

    def holds(self, nodes):
        """`nodes` is by the pods' names."""
        jobs = [*self.running, *self.pending]
        moved = [job for job in self.running if nodes[job.name] != job.node]
        if any(job.bare for job in moved) or sum(job.guarded for job in moved) > 1:
            return False
        if self.one_zone and len({self.zones[nodes[job.name]] for job in self.pending}) > 1:
            return False
        return _fits([job._replace(node=nodes[job.name]) for job in jobs])

    def fewest_moves(self, most):
        """None if it takes more."""
        for count in range(most + 1):
            for moved in itertools.combinations([job for job in self.running if not job.bare], count):
                staying = [job for job in self.running if job not in moved]
                if any(map(self.holds, self._assignments(staying, [*self.pending, *moved]))):
                    return count
        return None

    def _assignments(self, placed, waiting):
        if not waiting:
            yield {job.name: job.node for job in placed}
            return
        for node in self.zones.keys() - {waiting[0].node}:
            if _fits(more := [*placed, waiting[0]._replace(node=node)]):
                yield from self._assignments(more, waiting[1:])


def _fits(jobs):
    cpus, gpus, ports = Counter(), Counter(), Counter()
    for job in jobs:
        cpus[job.node] += job.cpus
        gpus[job.node] += job.gpus
        ports[job.node] += job.port
    return max(cpus.values()) <= CPUS and max(gpus.values()) <= GPUS and max(ports.values()) <= 1


def random_case(random):
    """Its pending pods do not fit as it is."""
    while True:
        zones = {name: random.choice("xy") for name in "abcd"[: random.randint(2, 4)]}
        running = []
        for index in range(random.randint(len(zones) + 1, 2 * len(zones) + 2)):
            traits = (random.random() < chance for chance in (0.15, 0.1, 0.25))
            size = random.choice([1, 1, 2, 3]), random.choice([0, 1, 1, 2, 2, 3])
            job = Job(f"job{index}", *size, random.choice(list(zones)), *traits)
            running += [job] if _fits([*running, job]) else []
        members = random.choice([1, 1, 2, 3])
        sizes = [(random.choice([1, 2, 6]), random.choice([2, 3, 4] if members < 3 else [1, 2])) for _ in range(2)]
        pending = [Job(f"new{index}", *random.choice(sizes), port=random.random() < 0.15) for index in range(members)]
        case = Case(zones, running, pending, members > 1 and random.random() < 0.5)
        has_enough = sum(job.gpus for job in (*running, *pending)) <= GPUS * len(zones)
        if has_enough and case.fewest_moves(0) is None:
            return case
