"""Plays a change through, as the controllers and the scheduler would carry it out. It goes in these acts:

1. A workload whose earlier version lacks pods, as in a file that was written by hand, gets those first.
2. Each hook that goes before a release runs, alone.
3. The nodes are lost or cordoned, the change is applied, and the drain begins.
4. Each other hook, and each CronJob of the change, runs alone.
5. The nodes to roll are replaced, one after another.

Each act goes in rounds until nothing moves: the controllers and the drain do what they may, and the scheduler tries
the pods that wait. Whatever is not running then is stuck. The cluster is changed, so rehearse inside `what_if`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from berth.controllers import nodes
from berth.controllers.api_server import ApiServer
from berth.controllers.controller import Controller
from berth.controllers.daemon_set import DaemonSet
from berth.controllers.disturbance import Disturbance
from berth.controllers.inventory import Inventory
from berth.controllers.scheduling_queue import SchedulingQueue
from berth.controllers.stuck import Stuck, never_ending, not_evicted, not_running, unmade
from berth.controllers.workload import Timing, Workload
from berth.engine.engine import Engine
from berth.model.decision import Decision, Placed, Unschedulable
from berth.model.node import Node
from berth.model.pod import Pod

Schedule = Callable[[list[Pod]], list[Decision]]


class Rehearsal:
    def __init__(
        self,
        engine: Engine,
        inventory: Inventory,
        now: float,
        schedule: Schedule,
        disturbance: Disturbance,
        *,
        replace_victims: bool = False,
        add_nodes: Callable[[list[Pod]], list[Placed]] | None = None,
    ) -> None:
        """`add_nodes` is an autoscaler: when nothing moves it gets the pods that wait, and places what it can."""
        self._inventory, self._schedule, self._disturbance = inventory, schedule, disturbance
        self._replace_victims, self._add_nodes = replace_victims, add_nodes
        self.api = ApiServer(engine, inventory, now, with_evictions=bool(disturbance.drain or disturbance.roll))
        self._queue = SchedulingQueue(self.api)
        self._drain = nodes.Drain(self.api, ())
        self._terminating = [pod for pod in inventory.pods if pod.terminating and pod.node_name and not pod.finished]

        self.controllers: dict[Workload, Controller] = {}
        self.preempted: list[tuple[Pod, Pod]] = []  # each victim, and for whom
        # By a drain, each with its node; or by an outage or a taint, with none.
        self.displaced: list[tuple[Pod, str]] = []
        self.refused_claims: dict[str, str] = {}  # by key: why
        self.nodes_rolled = 0
        self.takes_steps = False  # some pod had to wait for another to run
        self._stuck_runs: list[Stuck] = []

    def run(self, workloads: Sequence[Workload], pending: Sequence[Pod], changed_nodes: Sequence[str]) -> None:
        api, lasting = self.api, [workload for workload in workloads if workload.timing is Timing.WITH_THE_CHANGE]
        api.unscheduled |= {pod.uid: pod for pod in pending if pod.uid not in self._inventory.new_pods}
        pods_before = self._make_earlier_versions(lasting)
        for key, claim in self._inventory.new_claims.items():
            if why := api.create_claim(claim, f"PersistentVolumeClaim {key}"):
                self.refused_claims[key] = why
        self._run_each_alone(workloads, Timing.BEFORE)

        for pod in pending:
            if pod.uid in self._inventory.new_pods:
                api.create(pod, None)
        nodes.lose(api, self._nodes(self._disturbance.lose))
        for workload in lasting:
            self._start(workload, pods_before.get(workload, workload.live))
        self._follow(self._nodes([name for name in changed_nodes if name not in api.lost_nodes]))
        self.displaced += [(pod, "") for node in self._disturbance.lose for pod in nodes.vacate(api, node)]
        self._begin_drain(self._disturbance.drain)
        self._settle(last=True)

        self._run_each_alone(workloads, Timing.AFTER)
        if self._disturbance.roll and not self._drain.blocked():
            self._roll()

    def _follow(self, changed: Sequence[Node]) -> None:
        for workload in self._inventory.workloads if changed else ():
            if isinstance(workload, DaemonSet) and not workload.active:
                self.api.start(workload, workload.live)
        self.displaced += [(pod, "") for node in changed for pod in nodes.follow_change(self.api, node)]

    def _nodes(self, names: Sequence[str]) -> list[Node]:
        return [node for name in names if (node := self.api.cluster.nodes.get(name))]

    def _make_earlier_versions(self, workloads: Sequence[Workload]) -> dict[Workload, list[Pod]]:
        earlier = {
            workload: self.api.start(workload.before, workload.live)
            for workload in workloads
            if workload.before and workload.before.active
        }
        if earlier:
            terminating, self._terminating = self._terminating, []
            self._settle(last=True)
            self._terminating = terminating
        for controller in earlier.values():
            del self.api.workloads[controller]
        return {workload: list(controller.pods.values()) for workload, controller in earlier.items()}

    def _start(self, workload: Workload, pods: Sequence[Pod]) -> Controller:
        for pod in workload.pods:
            if pod.terminating and pod.uid in self.api.cluster.residents:
                self.api.delete(pod)
        if self.api.budgets and workload.templates:
            self.api.budgets.count_expected(workload.templates[0].sample, workload.wanted - len(workload.live))
        controller = self.controllers[workload] = self.api.start(workload, pods)
        return controller

    def _begin_drain(self, names: Sequence[str]) -> None:
        self._drain = nodes.Drain(self.api, self._nodes(names))
        self.displaced += self._drain.pods

    def _run_each_alone(self, workloads: Sequence[Workload], timing: Timing) -> None:
        """Hooks run one after another, and CronJobs seldom all at the same time."""
        for workload in (workload for workload in workloads if workload.timing is timing):
            controller = self._start(workload, [])
            self._settle(last=True)
            self.takes_steps = True
            self._stuck_runs += [stuck for stuck in not_running(self.api) if stuck.workload is workload]
            for pod in list(controller.pods.values()):
                controller.complete(pod)
            self._settle(last=True)  # for the victims of the run

    def _roll(self) -> None:
        """Each node's successor joins `surge` nodes ahead of it, or with no surge once it has gone."""
        surge, old = self._disturbance.surge, self._nodes(self._disturbance.roll)
        daemons = {node.name: nodes.unmanaged_daemons(self.api, node.name) for node in old}
        self.takes_steps = True
        for node in old[:surge]:
            self._join_like(node, daemons[node.name])
        for place, node in enumerate(old):
            self._begin_drain([node.name])
            self._settle(last=False)
            if self._drain.blocked():
                break
            nodes.vacate(self.api, node.name)  # a pod that tolerates the cordon may have come back
            self.api.cluster.delete(Node, node.name)
            self.nodes_rolled += 1
            for next_node in old[place + surge : place + surge + 1]:
                self._join_like(next_node, daemons[next_node.name])
            self._settle(last=False)
        self._settle(last=True)

    def _join_like(self, node: Node, daemons: Sequence[Pod]) -> None:
        """DaemonSets' pods tolerate a node that is still starting, so they get there before any other."""
        nodes.join_like(self.api, node, daemons)
        first = [pod for pod in self.api.unscheduled.values() if pod.belongs_to_its_node]
        for pod in first:
            del self.api.unscheduled[pod.uid]
        self._record(self._schedule(first) if first else [])

    def _settle(self, *, last: bool) -> None:
        """Rounds, until nothing moves. Between two steps of an upgrade it is not the `last` chance for a pod."""
        api, rounds = self.api, 0
        while True:
            deletions = api.deletions
            self._sync()
            self.takes_steps |= rounds > 0 and api.deletions > deletions
            rounds += 1
            if pods := self._queue.next_round(last=last):
                self._record(self._schedule(pods))
            elif not (self._let_terminating_pods_go() or ((last or self._drain.blocked()) and self._scale_up())):
                return

    def _sync(self) -> None:
        api = self.api
        while True:
            controllers, api.to_sync = api.to_sync, {}
            for controller in controllers:
                controller.sync()
            self._drain.sync()
            api.retry()
            if not api.to_sync:
                return

    def _record(self, decisions: Sequence[Decision]) -> None:
        victims = []
        for decision in decisions:
            if isinstance(decision, Placed):
                self.api.bind(decision)
                victims += [(victim, decision.pod) for victim in decision.victims]
            else:
                self.api.unschedulable[decision.pod.uid] = decision
                self._queue.refused(decision.pod)
        self.preempted += victims
        for victim, _ in victims:
            is_managed = victim.uid in self.api.controllers
            if is_managed or (victim.owner and self._replace_victims):
                self.api.disrupt(victim)
            else:
                self.api.delete(victim)

    def _let_terminating_pods_go(self) -> bool:
        """On a node that is not ready they never do."""
        if not (self.api.unschedulable or self.api.refused):
            return False
        leaving, self._terminating = self._terminating, []
        leaving = [pod for pod in leaving if self.api.is_usable(self.api.node_of(pod))]
        for pod in leaving:
            self.api.delete(pod)
        return bool(leaving)

    def _scale_up(self) -> bool:
        waiting = [refusal.pod for refusal in self.api.unschedulable.values() if isinstance(refusal, Unschedulable)]
        placed = self._add_nodes(waiting) if self._add_nodes and waiting else []
        for decision in placed:
            del self.api.unschedulable[decision.pod.uid]
        self._record(placed)
        return bool(placed)

    def placed(self) -> list[Placed]:
        """The last place of each pod that got one, and was not deleted."""
        return [*self.api.completed, *self.api.placed.values()]

    def stuck(self) -> list[Stuck]:
        api = self.api
        return [
            *not_running(api),
            *self._stuck_runs,
            *unmade(api),
            *not_evicted(api, self._drain),
            *never_ending(api, self._disturbance.drain),
        ]
