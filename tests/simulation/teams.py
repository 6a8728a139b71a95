"""Teams that contend for the cluster through three workers, while services crash and stall and Redis is lost."""

import asyncio

from berth.model.gang_mark import GangMark
from berth.model.pod import CPU, Gang, Owner, Pod
from berth.model.queues import QUEUE_LABEL
from tests.simulation.checks import BrokenPromise, require_none
from tests.simulation.rules import residents_of
from tests.simulation.storm import Storm
from tests.simulation.workloads import NODES, template
from tests.simulation.world import World
from tests.support.teams import DEPARTMENTS, Teams

_UNIT = 500  # millicores
_CAPACITIES = {node.name: node.allocatable[CPU] for node in NODES}
_SIZES = [template("job", f"{units * _UNIT}m") for units in (1, 1, 1, 2, 3)]
_QUIET_SECONDS, _LONGEST_SECONDS = 25.0, 200.0


class TeamsWorld(World):
    def __init__(self, seed, client):
        super().__init__(seed, client)
        self.teams = Teams(self.network.random, CPU, _UNIT, sum(_CAPACITIES.values()) // _UNIT)
        self.reclaimed = 0
        self.api.observers.append(self._check_quotas)
        self.cluster_checks.before_preemption = self._before_preemption

    async def _live(self, storm_only):
        for obj in (*NODES, *self.teams.queues()):
            self.api.put(obj)
        for role in ("watcher", "queue", "worker", "worker", "worker", "binder"):
            self.services.start(role)
        random, storm = self.network.random, Storm(self)
        for team in random.sample(list(DEPARTMENTS), len(DEPARTMENTS)):
            for _ in range(random.randint(3, 7)):
                self._submit(team)
                await asyncio.sleep(random.uniform(0, 0.3))
            random.choice([storm.crash, storm.crash, storm.pause, storm.break_stream, self.redis.lose])()
            await asyncio.sleep(random.uniform(1, 6))
        self.network.stormy = False
        await self._come_to_rest()

    def _submit(self, team):
        random = self.network.random
        like, members, priority = random.choice(_SIZES), random.choice([1, 1, 1, 2]), random.choice([0, 0, 10, 100])
        name = self.new_name(team)
        fields = {"labels": like.labels | {QUEUE_LABEL: team}, "owner": Owner("Job", name), "priority": priority}
        for _ in range(members):
            self.workloads.create(like, gang=Gang(name, members) if members > 1 else None, **fields)

    def _check_quotas(self, old, new):
        if isinstance(new, Pod):
            log = self.log_checks.log
            for pods in self.api.bound_pods(), [pod for pod, _ in residents_of(log)] if log else []:
                require_none(f"{name} is above its quota" for name in self.teams.above_quota(list(pods)))

    def _before_preemption(self, victim, by):
        self.cluster_checks.preemptions.append((self.loop.time(), f"{by.name} preempts {victim.name}"))
        self.reclaimed += victim.priority >= by.priority
        if victim.priority >= by.priority and victim.labels[QUEUE_LABEL] == by.labels[QUEUE_LABEL]:
            raise BrokenPromise(f"{by.name} preempts {victim.name}, of its own queue and of no lower priority")

    async def _come_to_rest(self):
        calm_since = self.loop.time()
        while unrest := next(self._unrest(calm_since), None):
            if self.loop.time() > calm_since + _LONGEST_SECONDS:
                raise BrokenPromise(unrest)
            await asyncio.sleep(1)

    def _unrest(self, calm_since):
        last, what = max([(calm_since, "the last fault"), *self.cluster_checks.preemptions])
        if last > self.loop.time() - _QUIET_SECONDS:
            yield f"preemption does not stop: {what}"
        running = list(self.api.bound_pods())
        yield from (f"{pod.name} runs on with a gang's mark" for pod in running if GangMark.of(pod))
        for pod in self.api.pods.values():
            if pod.pending and not pod.gang and self.teams.could_reclaim(pod, running, _CAPACITIES):
                yield f"{pod.name} waits, though its guarantee could be met"
