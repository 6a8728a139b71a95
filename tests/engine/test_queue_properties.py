"""Random teams, with controllers that replace each victim, and events in any order."""

import itertools
import random
from collections import Counter, defaultdict

from msgspec.structs import replace

from berth.engine.framework.timeslice import Timeslice
from berth.engine.placement.options import Options
from berth.model.decision import Placed
from berth.model.pod import Gang
from berth.model.queues import QUEUE_LABEL
from tests.support.asking import NOW, engine_with
from tests.support.objects import GPU, apart, node, pod
from tests.support.queues import hosts, jobs, load, queue_json
from tests.support.teams import DEPARTMENTS, Teams

CAPACITIES = {"n0": 4, "n1": 4, "n2": 4, "n3": 4}
NODES = [node(name, 64, extra={GPU: gpus}) for name, gpus in CAPACITIES.items()]
SIZES = {gpus: pod("like", extra={GPU: gpus}) for gpus in (1, 2, 3, 4)}
SEEDS, MOST_ROUNDS = range(10), 60


class Run:
    def __init__(self, seed):
        self.random, self._serial = random.Random(seed), itertools.count()
        self.teams = Teams(self.random, GPU, 1, sum(CAPACITIES.values()))
        self.engine = engine_with(*NODES, *self.teams.queues())
        self.cluster, self.pending, self.seen = self.engine.cluster, {}, Counter()

    def running(self):
        residents = self.cluster.residents.values()
        return [replace(resident.pod, node_name=resident.node) for resident in residents if not resident.reserved]

    def create(self, like, **fields):
        name = f"pod-{next(self._serial)}"
        self.pending[name] = replace(like.replacement(), name=name, uid=name, created=NOW, **fields)

    def submit(self, team, sizes, gangs):
        for _ in range(self.random.randint(2, 7)):
            like, members = SIZES[self.random.choice(sizes)], self.random.choice([1, 1, 2, 3] if gangs else [1])
            gang = Gang(f"gang-{next(self._serial)}", members) if members > 1 else None
            priority = self.random.choice([0, 0, 10, 100])
            for _ in range(members):
                self.create(like, labels={QUEUE_LABEL: team}, priority=priority, gang=gang)

    def schedule(self, pods):
        """Whether any was placed."""
        before = len(self.pending)
        for decision in self.engine.plan(pods, NOW):
            if isinstance(decision, Placed):
                del self.pending[decision.pod.uid]
        assert not self.teams.above_quota(self.running())
        return len(self.pending) < before

    def delete_victims(self):
        for nomination in list(self.cluster.reservations.values()):
            staying = [pod for pod in self.running() if not pod.terminating]
            victims = [pod for pod in staying if pod.uid in {victim.uid for victim in nomination.victims}]
            own = self.teams.queues_of(nomination.pod)
            for victim in victims:
                self.seen["across" if self.teams.queues_of(victim) != own else "within"] += 1
                self.seen.update(reclaimed=victim.priority >= nomination.pod.priority, members=bool(victim.gang))
                self.cluster.apply(replace(victim, terminating=True))
                self.create(victim)

    def come_to_rest(self):
        for _ in range(MOST_ROUNDS):
            # A worker gets only some of the pods, with the rest of their gangs.
            some = {pod.gang or pod.uid for pod in self.pending.values() if self.random.random() < 0.5}
            self.schedule_checked([pod for pod in self.pending.values() if (pod.gang or pod.uid) in some])
            self.delete_victims()
            for leaving in self.running():
                if leaving.terminating and self.random.random() < 0.6:
                    self.cluster.remove_pod(leaving.uid)
            is_calm = not (any(pod.terminating for pod in self.running()) or self.cluster.reservations)
            if is_calm and not (self.schedule_checked(list(self.pending.values())) or self.cluster.reservations):
                return
        raise AssertionError("preemption does not come to rest")

    def schedule_checked(self, pods):
        """No queue that loses pods to other queues is left below its guarantee by that."""
        named = self.preemptors_queues()
        any_placed = self.schedule(pods)
        new = {uid: queues for uid, queues in self.preemptors_queues().items() if uid not in named}
        staying = [pod for pod in self.running() if not pod.terminating and pod.uid not in named]
        for name, guaranteed in self.teams.guaranteed.items():
            lost = self.teams.total([pod for pod in staying if name not in new.get(pod.uid, [name])], name)
            assert not lost or self.teams.total(staying, name) - lost >= guaranteed
        return any_placed

    def preemptors_queues(self):
        """By the victim's UID."""
        queues = defaultdict(set)
        for nomination in self.cluster.reservations.values():
            for victim in nomination.victims:
                queues[victim.uid] |= self.teams.queues_of(nomination.pod)
        return queues


def run(seed, sizes, gangs):
    """The teams come one after the other, so that the first borrow what the last are guaranteed."""
    print(f"seed {seed}")  # shown if it fails
    world = Run(seed)
    for team in world.random.sample(list(DEPARTMENTS), len(DEPARTMENTS)):
        world.submit(team, sizes, gangs)
        world.come_to_rest()
    return world


def test_with_pods_of_one_size_every_queue_gets_its_guarantee():
    seen = Counter()
    for seed in SEEDS:
        world = run(seed, [1], gangs=False)
        teams, running = world.teams, world.running()
        for team in DEPARTMENTS:
            wanted = teams.total([*running, *world.pending.values()], team)
            assert teams.total(running, team) >= min(wanted, teams.guaranteed[team])
        seen += world.seen
    assert set(seen) == {"across", "within", "reclaimed"}


def test_with_gangs_and_any_sizes_no_pod_waits_that_could_reclaim():
    seen = Counter()
    for seed in SEEDS:
        world = run(seed, [1, 1, 2, 3, 4], gangs=True)
        singles = (pod for pod in world.pending.values() if not pod.gang)
        assert not [pod.name for pod in singles if world.teams.could_reclaim(pod, world.running(), CAPACITIES)]
        seen += world.seen
    assert set(seen) == {"across", "within", "reclaimed", "members"}


def test_a_search_that_resumes_takes_no_more_than_can_be_spared_by_then():
    """One of the borrower's pods ends between two slices of time."""
    for slices_before in range(1, 4):
        objects = *hosts("abc"), queue_json("x", 16), queue_json("y", 8), *jobs("x", 24, on="abc" * 8)
        engine, pending = load(*objects, *jobs("y", 1, 8, affinity=apart("x")))
        notes, clock = {}, itertools.count().__next__
        for slices in itertools.count():
            if slices == slices_before:
                engine.cluster.remove_pod("default/x-23")
            options = Options(timeslice=Timeslice(clock, 0, notes, engine.cluster.revision))
            if decisions := engine.plan(pending, NOW, options):
                break
        assert slices >= 1
        nomination = decisions[0].reservation
        assert not nomination or len(engine.cluster.residents) - 1 - len(nomination.victims) >= 16
