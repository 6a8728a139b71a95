"""The engine: the one place where berth decides whether a pod fits a node."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from berth.engine.backlog import Backlog
from berth.engine.cluster import Cluster
from berth.engine.gangs import GangPlacer
from berth.engine.judgement import Judgement
from berth.engine.placer import Options, Placer
from berth.engine.plugin import Cycle
from berth.engine.profile import Profiles
from berth.model.decision import Advice, Decision, Placed, Unschedulable, Wake
from berth.model.pod import Pod


class Engine:
    def __init__(self, profiles: Profiles) -> None:
        self.profiles = profiles
        self.cluster = Cluster()

    def judge(self, pod: Pod, now: float, advice: Advice | None = None) -> Judgement:
        """The pod against every node. Nothing changes. Raises PluginFailed."""
        return Judgement(Cycle(pod, self.cluster, now), self.profiles.of(pod), advice)

    def placer(self, now: float, options: Options | None = None) -> Placer:
        return Placer(self.cluster, self.profiles, now, options or Options())

    def plan(self, pods: Sequence[Pod], now: float, options: Options | None = None) -> list[Decision]:
        """Decide for each pod, in queue order, each seeing those before it. The cluster changes accordingly.

        A pod that was refused is tried again for as long as later placements might have helped it.
        """
        placer = self.placer(now, options)
        settled: list[Decision] = []
        while True:
            unsettled: list[Decision] = []
            helpful = Wake(0)
            for decision in self._pass(placer, pods):
                if type(decision) is Placed:
                    settled.append(decision)
                    if unsettled:
                        helpful = Wake.ANYTHING if decision.victims or decision.ends else helpful or Wake.ARRIVALS
                elif type(decision) is Unschedulable and (decision.reservation or decision.ends):
                    settled.append(decision)
                else:
                    unsettled.append(decision)
            wakes = {each.wake for each in unsettled if not isinstance(each, Placed)}
            if not any(wake & helpful for wake in wakes):
                return settled + unsettled
            pods = [each.pod for each in unsettled]

    def _pass(self, placer: Placer, pods: Sequence[Pod]) -> Iterator[Decision]:
        gangs: dict[tuple[str, str], list[Pod]] = {}
        for pod in pods:
            if pod.gang:
                gangs.setdefault((pod.namespace, pod.gang.name), []).append(pod)
        # The rest of a partly bound gang goes first, since its members are idle until then.
        for gang in [each for each in gangs if self.cluster.marked("gang", *each)]:
            yield from GangPlacer(placer, gangs.pop(gang)).place()
        for pod in self._in_order(pods):
            if not pod.gang:
                yield placer.place(pod)
            elif members := gangs.pop((pod.namespace, pod.gang.name), None):
                yield from GangPlacer(placer, members).place()

    def _in_order(self, pods: Sequence[Pod]) -> Iterable[Pod]:
        sort_key = self.profiles.first.sort_key
        if not self.cluster.shares.queues:
            return sorted(pods, key=sort_key)
        backlog = Backlog(sort_key, self.cluster.shares)
        for pod in pods:
            backlog.push(pod)
        return (backlog.pop() for _ in range(len(backlog)))
