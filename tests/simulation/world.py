"""One run: a seeded schedule of steps and faults, with the promises checked after each."""

import itertools
import random

from msgspec.structs import replace

from berth.model.node import Node
from berth.model.selectors import HOSTNAME, ZONE
from berth.store.changes import Assumed, decode_changes
from berth.store.link import StoreDown
from berth.store.replica import Listener, Replica
from berth.store.store import Store, read_scripts
from tests.simulation import actors
from tests.simulation.outside import ApiServer, Wire, pause
from tests.support.audit import broken_rules, too_near, unwelcome
from tests.support.objects import apart, node, pod

_PREFIX = "berth:{simulation}:"
_STORMY_STEPS, _MOST_CALM_STEPS = 200, 4000
_NODES = [node(f"n{i}", 2, zone="ab"[i % 2], labels={"pool": "main"}) for i in range(3)]
_PODS = [
    pod("", cpu, labels={"app": app}, schedulerName="berth", **rules)
    for cpu, app, rules in (
        (2, "large", {}),
        (1, "small", {}),
        (1, "picky", {"nodeSelector": {"pool": "main"}}),
        ("500m", "shy", {"affinity": apart("loud", ZONE)}),
        ("500m", "loud", {}),
        ("500m", "lone", {"affinity": apart("lone", HOSTNAME)}),
    )
]
_FAULTS = {"create_pod": 4, "recreate_pod": 3, "relabel_pod": 3, "change_node": 2, "deliver_late": 3, "crash": 2}
_FAULTS |= {"grow_pod": 1.5}
_FAULTS |= {"pause": 3, "second_watcher": 0.5, "end_turn": 3, "back_up": 1, "lose_redis": 0.7, "lose_everything": 0.7}
# Time is simulated, so a worker's turn ends only when the schedule says.
SCRIPTS = {name: text.replace("'PX', turn_ms", "'EX', 3600") for name, text in read_scripts().items()}


class BrokenPromise(AssertionError):
    pass


def promise(broken):
    if problem := next(iter(broken), None):
        raise BrokenPromise(problem)


class World:
    def __init__(self, seed, client, scripts=SCRIPTS):
        self.random, self._client, self._stormy = random.Random(seed), client, True
        self.api = ApiServer(self.chance, self._check_cluster)
        self._wire = Wire(client, self.chance)
        self.store = Store(self._wire, "simulation", scripts, pause)
        self.queue, self.newest_watcher, self.story = None, "", []
        self._now, self._serial = 1000.0, itertools.count()
        self._running, self._paused_until, self._backup = [], {}, {}
        self._log, self._open = None, False

    def clock(self):
        return self._now

    def chance(self, odds):
        return self._stormy and self.random.random() < odds

    def new_name(self, role):
        return f"{role}-{next(self._serial)}"

    def spawn(self, owner, coroutine):
        self._running.append((owner, coroutine))

    def run(self):
        self._client.flushdb()
        try:
            for each in _NODES:
                self.api.put(each)
            for _ in range(6):
                self._create_pod()
            for role in ("watcher", "queue", "worker", "worker", "binder", "binder"):
                self._start(role)
            for step in range(_STORMY_STEPS):
                if step > 40 and self.chance(0.08):
                    self._upset()
                self._step()
            self._calm_down()
        finally:
            for _, coroutine in self._running:
                coroutine.close()

    def _start(self, role):
        name = self.new_name(role)
        self.newest_watcher = name if role == "watcher" else self.newest_watcher
        self.spawn(name, getattr(actors, role)(self, name))

    def _step(self):
        self._now += 0.1
        awake = [each for each in self._running if self._paused_until.get(each[0], 0) < self._now] or self._running
        # While the store is closed the others only wait, so most steps go to the watchers.
        watchers = [each for each in awake if each[0].startswith("watcher")]
        entry = self.random.choice(watchers if watchers and not self._open and self.random.random() < 0.7 else awake)
        try:
            for _ in range(self.random.randint(1, 3)):
                entry[1].send(None)
                self._check_store()
        except StopIteration:
            self._running.remove(entry)
            self._check_store()

    def _upset(self):
        fault = getattr(self, f"_{self.random.choices(list(_FAULTS), list(_FAULTS.values()))[0]}")
        self.story.append(fault.__name__)
        fault()

    def _create_pod(self, name=None):
        uid = self.new_name("pod")
        self.api.put(
            replace(self.random.choice(_PODS), name=name or uid, uid=uid, created=self._now + next(self._serial) / 1e6)
        )

    def _any_pod(self):
        return self.random.choice(list(self.api.pods.values()))

    def _recreate_pod(self):
        self.api.delete(old := self._any_pod())
        self._create_pod(old.name)

    def _relabel_pod(self):
        old = self._any_pod()
        self.api.put(replace(old, labels=old.labels | {"edit": self.new_name("")}))

    def _grow_pod(self):
        if (old := self._any_pod()).pending:
            self.api.put(replace(old, demand=_PODS[0].demand))

    def _change_node(self):
        each = self.random.choice(_NODES)
        if each.name in self.api.nodes and self.chance(0.5):
            self.api.delete(each)
        else:
            self.api.put(replace(each, labels=each.labels | {"pool": self.random.choice(["main", "other"])}))

    def _deliver_late(self):
        if self.api.on_their_way:
            self.api.land(self.random.choice(self.api.on_their_way))

    def _lose_everything(self):
        self._lose_redis()
        for name in dict.fromkeys(name for name, _ in self._running):
            self._crash(name)

    def _crash(self, name=None):
        name = name or self.random.choice(self._running)[0]
        for entry in [each for each in self._running if each[0] == name]:
            entry[1].close()
            self._running.remove(entry)
        self._start(name.partition("-")[0])

    def _pause(self):
        self._paused_until[self.random.choice(self._running)[0]] = self._now + self.random.uniform(1, 8)

    def _second_watcher(self):
        self._start("watcher")

    def _end_turn(self):
        self._client.delete(f"{_PREFIX}turn")

    def _back_up(self):
        self._backup = {key: self._client.dump(key) for key in self._client.scan_iter()}

    def _lose_redis(self):
        """It comes back as another instance, empty or with the last backup."""
        self._client.flushdb()
        for key, value in self._backup.items():
            self._client.restore(key, 0, value)
        self._client.hset(f"{_PREFIX}meta", "instance", "another")
        self._wire.written = True
        self._log = None

    def _check_cluster(self):
        """Promise 1, on the cluster itself. Labels may have changed since, and a deleted node is in no zone."""
        deleted = any(gone and isinstance(obj, Node) for obj, gone in self.api.history)
        excused = ("does not select", *([ZONE] if deleted else []))
        bound = [(each, each.node_name) for each in self.api.pods.values() if each.node_name]
        promise(each for each in broken_rules(_NODES, bound) if not any(excuse in each for excuse in excused))

    def _directly(self, work):
        """Run a coroutine on Redis at once, with no faults."""
        stormy, self._stormy = self._stormy, False
        try:
            while True:
                work.send(None)
        except StopIteration as done:
            return done.value
        except StoreDown:
            return None
        finally:
            self._stormy = stormy

    def _check_store(self):
        if self._wire.written:
            self._wire.written = False
            self._meta = self._client.hmget(f"{_PREFIX}meta", "epoch", "open", "instance", "position")
        epoch, is_open, instance, position = self._meta
        self._open = is_open == b"1" and instance != b"another"
        if not self._open:
            return
        if self._log is None or self._log.epoch != epoch.decode():
            self._log = self._directly(Replica.load(self.store))
        if int(position) > self._log.position:
            for entry in self._directly(self.store.entries_after(self._log.position)):
                self._log.position = entry.position
                for change in decode_changes(entry.changes):
                    self._check_change(change)
                    self._log.apply([change], Listener())
        # Promises 3 and 5: a bind that can still land has its room.
        held = {(uid, each.node) for uid, each in self._log.assumptions.items()}
        live = filter(self.api.can_land, self.api.on_their_way)
        promise(f"{each} can still land, and has no room" for each in live if (each.uid, each.node) not in held)

    def _check_change(self, change):
        log = self._log
        if not isinstance(change, Assumed):
            return
        if earlier := log.assumptions.get(change.uid):  # promise 2
            promise(
                [f"{change.uid} is assumed twice"]
                if (earlier.token, earlier.node) != (change.token, change.node)
                else []
            )
            return
        promise(
            [f"{change.uid} is not pending, or its node has gone"]
            if not log.waits(change.uid) or change.node not in log.of(Node)
            else []
        )
        # Promise 1, on the log at the moment of the commit.
        placed = [(each, each.node_name) for each in log.contents() if getattr(each, "node_name", "")]
        promise(self._objections(log.pods[change.uid], log.of(Node)[change.node], placed, log.of(Node)))

    @staticmethod
    def _objections(new, home, placed, nodes):
        yield from unwelcome(new, home)
        if sum(each.demand.of("cpu") for each, name in [*placed, (new, home.name)] if name == home.name) > 2000:
            yield f"{home.name} is overbooked"
        with_nodes = [(each, nodes[name]) for each, name in placed if name in nodes]
        yield from too_near(new, home, with_nodes)
        for other, its_home in with_nodes:
            yield from too_near(other, its_home, [(new, home)])

    def _calm_down(self):
        """Promise 4: once the faults stop, each pod is bound, or says why not and truly fits nowhere."""
        self._stormy = False
        self._end_turn()
        for step in range(_MOST_CALM_STEPS):
            if step % 10 == 0:
                if not (lost := next(self._lost_pods(), None)):
                    return
                self._now += 5
                self._end_turn()
            self._step()
        promise([lost])

    def _lost_pods(self):
        bound = [(each, each.node_name) for each in self.api.pods.values() if each.node_name]
        for each in (each for each in self.api.pods.values() if each.pending):
            if not each.condition:
                yield f"{each.name} is neither bound nor told why"
            for home in self.api.nodes.values():
                if not next(self._objections(each, home, bound, self.api.nodes), None):
                    yield f"{each.name} is left out, though it fits {home.name}"
