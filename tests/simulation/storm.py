"""The storm: a seeded series of faults, and of changes to the cluster."""

import asyncio

from msgspec.structs import replace

from berth.model.writes import AllocateClaim
from tests.simulation import planners
from tests.simulation.workloads import LARGE, NODES

STORM_SECONDS = 15.0
_MEAN_GAP_SECONDS = 0.4


class Storm:
    def __init__(self, world):
        self._world, self._api, self._services = world, world.api, world.services
        self._random = world.network.random
        self._weights = {
            world.workloads.create_pod: 4,
            world.workloads.create_pods_with_volumes: 1.5,
            world.workloads.create_pods_with_devices: 2,
            world.workloads.create_gang: 1.5,
            self.delete_pod: 2,
            self.recreate_pod: 3,
            self.relabel_pod: 3,
            self.grow_pod: 1.5,
            self.change_node: 2,
            self.scale_up: 1,
            self.rebalance: 1.5,
            self.deliver_late: 3,
            self.deliver_a_claim_write_late: 2,
            self.strike_during_a_slow_allocation: 1,
            self.crash: 2,
            self.pause: 2,
            self.rival_watcher: 0.3,
            self.break_stream: 1,
            world.redis.end_turn: 2,
            world.redis.back_up: 1,
            world.redis.lose: 0.2,
            self.lose_redis_during_a_slow_bind: 0.8,
            self.lose_everything: 0.4,
        }
        self._end = world.loop.time() + STORM_SECONDS

    async def blow(self):
        loop = self._world.loop
        while True:
            await asyncio.sleep(self._random.expovariate(1 / _MEAN_GAP_SECONDS))
            if loop.time() >= self._end:
                return
            (fault,) = self._random.choices(list(self._weights), list(self._weights.values()))
            self._world.story.append(fault.__name__)
            fault()

    def _some_pod(self):
        """A list of one, or of none."""
        pods = [pod for pod in self._api.pods.values() if pod.namespace == "default"]
        return self._random.sample(pods, min(1, len(pods)))

    def delete_pod(self):
        for pod in self._some_pod():
            self._api.terminate(pod)

    def recreate_pod(self):
        for pod in self._some_pod():
            self._api.delete(pod)
            if not pod.owner:  # or else its controller does
                self._world.workloads.create(pod, name=pod.name)

    def relabel_pod(self):
        for pod in self._some_pod():
            self._api.put(replace(pod, labels=pod.labels | {"edit": self._world.new_name("edit")}))

    def grow_pod(self):
        for pod in self._some_pod():
            if pod.pending and not pod.gang:
                self._api.put(replace(pod, demand=LARGE.demand))

    def change_node(self):
        node = self._random.choice(NODES)
        if node.name in self._api.nodes and len(self._api.nodes) > 2 and self._random.random() < 0.5:
            self._api.delete(node)
        else:
            self._api.put(replace(node, labels=node.labels | {"pool": self._random.choice(["main", "other"])}))

    def scale_up(self):
        self._world.loop.spawn(planners.scale_up(self._world))

    def rebalance(self):
        self._world.loop.spawn(planners.rebalance(self._world))

    def deliver_late(self):
        if binds := [bind for bind in self._api.binds_sent if self._api.can_land(bind)]:
            self._api.land(self._random.choice(binds))

    def deliver_a_claim_write_late(self):
        server = self._world.claim_server
        if sent := list(filter(server.can_land, server.sent)):
            server.land(self._random.choice(sent))

    def strike_during_a_slow_allocation(self):
        """Its pod is deleted, or Redis is lost, and other pods come for the device."""
        server = self._world.claim_server

        async def lie_in_wait():
            while self._world.network.stormy:
                sent = [write for write in server.sent if isinstance(write, AllocateClaim)]
                await asyncio.sleep(0.1)
                if self._world.network.stormy and (slow := list(filter(server.can_land, sent))):
                    pod = self._api.pods.get(f"default/{slow[0].consumer.name}")
                    if pod and self._random.random() < 0.6:
                        self._api.terminate(pod)
                    else:
                        self._world.redis.lose()
                    self._world.workloads.create_pods_with_devices()
                    return

        self._world.loop.spawn(lie_in_wait())

    def crash(self, process=None):
        process = process or self._random.choice(self._services.processes)
        self._services.kill(process)
        self._services.start(process.role)

    def pause(self, process=None):
        """Long enough, at times, for its lease to run out, and for the other binders to take its share."""
        seconds = min(self._random.uniform(0.5, 5), self._end - self._world.loop.time())
        self._world.loop.pause(process or self._random.choice(self._services.processes), seconds)

    def rival_watcher(self):
        *older, newest = self._services.of("watcher")
        for process in older:
            self._services.kill(process)
        self.pause(newest)
        self._services.start("watcher")

    def break_stream(self):
        if streams := self._services.switchboard.streams:
            self._random.choice(streams).cancel()

    def lose_redis_during_a_slow_bind(self):
        async def lie_in_wait():
            while self._world.network.stormy:
                sent = list(self._api.binds_sent)
                await asyncio.sleep(0.1)
                if self._world.network.stormy and self._world.log_checks.log and any(map(self._api.can_land, sent)):
                    self._random.choice([self._world.redis.lose, self.lose_everything])()
                    return

        self._world.loop.spawn(lie_in_wait())

    def lose_everything(self):
        self._world.redis.lose()
        for process in list(self._services.processes):
            self.crash(process)
