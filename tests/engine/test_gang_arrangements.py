"""A gang that fits is placed, whatever the order of its members. Small cases are checked against brute force."""

import itertools
import random
from collections import Counter
from typing import NamedTuple

import pytest

from berth.model.selectors import HOSTNAME, ZONE
from tests.support.asking import ask, engine_with, homes, placed, plan
from tests.support.objects import (
    apart,
    gang,
    near,
    node,
    node_json,
    parse,
    pod,
    replicas,
    replicas_json,
    resource,
    spread,
)


class Host(NamedTuple):
    name: str
    rack: str
    cpu: int
    memory: int
    low: int  # CPUs that a pod of low priority uses
    ssd: bool


class Member(NamedTuple):
    role: str
    cpu: int
    memory: int
    ssd: bool
    avoids: str  # a role with which it shares no host
    joins: str  # a role that must be in its rack


class Case:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        roles = "abc"[: rng.randint(2, 3)]
        sizes = [
            Member(
                role,
                rng.randint(1, 5),
                rng.randint(1, 4),
                ssd=rng.random() < 0.15,
                avoids=rng.choice(roles) if rng.random() < 0.2 else "",
                joins=rng.choice(roles[:index]) if index and rng.random() < 0.2 else "",
            )
            for index, role in enumerate(roles)
        ]
        self.members = [*sizes, *rng.choices(sizes, k=rng.randint(1, 5 - len(sizes)))]
        self.hosts = [
            Host(f"n{i}", rng.choice("xxy"), rng.randint(4, 9), rng.randint(3, 8), rng.choice([0, 0, 2]), i % 2 == 0)
            for i in range(rng.randint(2, 3))
        ]
        self.size = len(self.members) - rng.choice([0, 0, 1])
        self.per_role = {rng.choice(roles): 1} if rng.random() < 0.5 else {}
        self.in_one_rack, self.preempts = rng.random() < 0.3, rng.random() < 0.3

    def allows(self, pairs, gone=None):
        """`gone` are the hosts whose low pods have left; by default all that may."""
        roles = Counter(member.role for member, _ in pairs)
        if len(pairs) < self.size or not Counter(self.per_role) <= roles:
            return False
        if self.in_one_rack and len({host.rack for _, host in pairs}) > 1:
            return False
        for index, (member, host) in enumerate(pairs):
            others = pairs[:index] + pairs[index + 1 :]
            beside = [other for other, its_host in others if its_host is host]
            low = 0 if (self.preempts if gone is None else host.name in gone) else host.low
            if (
                low + sum(one.cpu for one in (member, *beside)) > host.cpu
                or sum(one.memory for one in (member, *beside)) > host.memory
                or member.ssd > host.ssd
                or any(other.role == member.avoids for other in beside)
                or (member.joins and (member.joins, host.rack) not in {(one.role, at.rack) for one, at in others})
            ):
                return False
        return True

    def fits(self):
        choices = [*self.hosts, None] if self.size < len(self.members) else self.hosts
        return any(
            self.allows([pair for pair in zip(self.members, hosts, strict=True) if pair[1]])
            for hosts in itertools.product(choices, repeat=len(self.members))
        )

    def objects(self):
        metadata = {"annotations": {"berth.dev/gang-topology": "rack"} if self.in_one_rack else {}}
        spec = {"minMember": self.size, "minTaskMember": self.per_role}
        yield parse(resource("scheduling.volcano.sh/v1beta1", "PodGroup", "g", metadata=metadata, spec=spec))
        for host in self.hosts:
            yield node(host.name, host.cpu, f"{host.memory}Gi", labels={"rack": host.rack, "ssd": str(host.ssd)})
            if host.low:
                yield pod(host.name, host.low, None, on=host.name)

    def pods(self):
        for index, member in enumerate(self.members):
            yield pod(
                str(index),
                member.cpu,
                f"{member.memory}Gi",
                labels={"app": member.role},
                annotations={"scheduling.k8s.io/group-name": "g", "volcano.sh/task-spec": member.role},
                nodeSelector={"ssd": "True"} if member.ssd else {},
                affinity=(apart(member.avoids) if member.avoids else {})
                | (near(member.joins, "rack") if member.joins else {}),
                priority=int(self.preempts),
            )


def check_against_brute_force(seed):
    case = Case(seed)
    pods, hosts = list(case.pods()), {host.name: host for host in case.hosts}
    outcomes = [plan(engine_with(*case.objects()), order, victims_leave=True) for order in (pods, pods[::-1])]
    nodes = placed(outcomes[0])
    assert nodes == placed(outcomes[1]), seed
    assert bool(nodes) == case.fits(), seed
    gone = {victim.name for name in nodes for victim in outcomes[0][name].victims}
    assert not nodes or case.allows([(case.members[int(name)], hosts[at]) for name, at in nodes.items()], gone), seed
    return bool(nodes)


def test_a_small_gang_is_placed_exactly_if_some_arrangement_fits():
    assert 30 < sum(map(check_against_brute_force, range(150))) < 120


def test_a_leader_takes_the_one_node_that_costs_the_workers_nothing():
    nodes = [node(f"n{i}", 8, "32Gi") for i in range(150)]
    nodes[77] = node("odd", 9, "24Gi")
    pods = [pod("leader", 1, "20Gi", **gang("g", 300)), *replicas(299, cpu=4, memory="4Gi", **gang("g", 300))]
    assert len(placed(plan(engine_with(*nodes), pods))) == 300


def test_a_gang_that_wants_to_be_near_itself_finds_the_zone_that_holds_it():
    nodes = [node(f"a{i}", 16, zone="a") for i in range(59)] + [node(f"b{i}", zone="b") for i in range(60)]
    pods = replicas(60, cpu=3, affinity=near("web", ZONE) | apart("web", HOSTNAME), **gang("g", 60))
    assert {home[0] for home in placed(plan(engine_with(*nodes), pods)).values()} == {"b"}


def test_members_of_two_sizes_may_have_to_take_turns_under_a_spread_rule():
    nodes = [node("a", 9, zone="a"), node("b", 2, zone="b")]
    fields = {"topologySpreadConstraints": [spread("all")], **gang("g", 4)}
    fields["labels"] |= {"app": "all"}
    pods = [pod(f"p{i}", cpu, **fields) for i, cpu in enumerate((4, 4, 1, 1))]
    assert placed(plan(engine_with(*nodes), pods)) == {"p0": "a", "p1": "a", "p2": "b", "p3": "b"}


def test_a_search_that_runs_out_of_steps_says_so(monkeypatch):
    monkeypatch.setattr("berth.engine.placement.gang_search._STEPS", 10)
    pods = [pod(f"p{i}", f"{1400 + i}m", **gang("g", 9)) for i in range(9)]
    nodes = [node(f"n{i}", f"{4000 + i}m") for i in range(4)]
    assert plan(engine_with(*nodes), pods)["p0"].message.endswith("arrangement of its members was cut short.")


@pytest.mark.parametrize(("nodes", "fits"), [(59, False), (60, True)])
def test_two_sizes_that_cannot_share_a_node_are_counted_without_a_search(nodes, fits):
    pods = [*replicas(40, "large", cpu=40, **gang("g", 80)), *replicas(40, "small", cpu=30, **gang("g", 80))]
    decisions = plan(engine_with(*(node(f"n{i}", f"{64000 + i}m") for i in range(nodes))), pods)
    assert bool(placed(decisions)) is fits
    assert fits or decisions["large-0"].message.endswith("of the 80 members that it needs fit.")


def test_sizes_that_are_counted_together_rule_out_no_rack_that_fits():
    sizes = range(1000, 1150)
    nodes = [node(f"{rack}{cpu}", f"{cpu - (rack == 'a')}m", labels={"rack": rack}) for rack in "ab" for cpu in sizes]
    pods = [pod(f"p{cpu}", f"{cpu}m", **gang("g", len(sizes), "rack")) for cpu in sizes]
    assert placed(plan(engine_with(*nodes), pods)) == {f"p{cpu}": f"b{cpu}" for cpu in sizes}


def test_a_gang_that_cannot_have_all_its_members_keeps_its_leader():
    pods = [*replicas(5, cpu=2, **gang("g", 2)), pod("leader", 1, **gang("g", 2))]
    assert sorted(placed(plan(engine_with(node("a")), pods))) == ["leader", "web-0"]


def job(*, server_cpu=1, servers=1, **fields):
    def task(name, count, cpu):
        annotations = {"scheduling.k8s.io/group-name": "job", "volcano.sh/task-spec": name}
        return replicas_json(count, name, cpu=cpu, annotations=annotations, **fields)

    spec = {"minMember": 3, "minTaskMember": {"worker": 2, "server": 1}}
    group = resource("scheduling.volcano.sh/v1beta1", "PodGroup", "job", spec=spec)
    return [group, *task("worker", 4, 1), *task("server", servers, server_cpu)]


def test_each_task_gets_its_minimum():
    assert sorted(homes(ask("simulate", [node_json("a", 3), *job(servers=5)]))) == ["server-0", "worker-0", "worker-1"]


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({"servers": 0}, 'needs 1 member(s) of the task "server" (minTaskMember), and has 0 that can be placed'),
        ({"server_cpu": 5}, 'only 2 of the 3 members that it needs fit, and it lacks 1 of the task "server".'),
    ],
)
def test_workers_do_not_make_up_for_a_server(fields, said):
    answered = ask("simulate", [node_json("a"), *job(**fields)])
    assert not homes(answered)
    assert said in answered["unschedulable"][0]["message"]


def test_a_gang_above_its_quota_is_told_what_all_of_it_needs():
    queue = resource("berth.dev/v1", "Queue", "b", spec={"quota": {"cpu": 2}, "namespaces": ["default"]})
    refused = ask("simulate", [node_json("a"), queue, *replicas_json(3, cpu=1, **gang("g", 3))])["unschedulable"]
    assert {entry["message"] for entry in refused} == {
        'Queue "b" has a quota of 2 cpu: none is in use, and the gang default/g needs 3 cpu for 3 member(s)'
    }
