"""The engine: the one place where berth decides whether a pod fits a node."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from berth.engine.framework.equivalence import equivalence_key
from berth.engine.framework.evaluation import Evaluation
from berth.engine.framework.plugin import Cycle
from berth.engine.framework.profile import Profiles
from berth.engine.framework.recipes import Recipes
from berth.engine.framework.timeslice import OutOfTime
from berth.engine.placement.adoption import Adoption
from berth.engine.placement.backlog import Backlog
from berth.engine.placement.options import Options
from berth.engine.placement.placer import Placer
from berth.engine.placement.reservations import Reservations
from berth.engine.placement.runs import Turn, in_runs
from berth.engine.state.cluster import Cluster
from berth.model.decision import ClusterEvent, Decision, ExtenderResults, Placed, Unschedulable, Waiting
from berth.model.pod import Pod


class Engine:
    def __init__(self, profiles: Profiles) -> None:
        self.profiles = profiles
        self.adoption = Adoption(profiles)
        self.cluster = Cluster(
            self.adoption.allocations_of if self.adoption.is_needed else None, self.adoption.devices_of
        )
        self.reservations = self.cluster.tracker(Reservations)
        self._recipes = Recipes(self.cluster, profiles)

    def evaluate(self, pod: Pod, now: float, extender_results: ExtenderResults | None = None) -> Evaluation:
        """The pod against every node. Nothing changes. Raises PluginFailed."""
        return Evaluation(Cycle(pod, self.cluster, now), self.profiles.of(pod), extender_results)

    def equivalence_key(self, pod: Pod, also_labels: Iterable[str] = ()) -> Hashable:
        return equivalence_key(pod, self.profiles.of(pod), self.cluster, also_labels)

    def placer(self, now: float, options: Options | None = None) -> Placer:
        return Placer(self.cluster, self.profiles, now, options or Options())

    def plan(self, pods: Sequence[Pod], now: float, options: Options | None = None) -> list[Decision]:
        """Decide for each pod, in queue order, each seeing those before it. The cluster changes accordingly.

        A pod that was refused is tried again for as long as later placements might have helped it. With a timeslice,
        pods that were not reached in time get no decision.
        """
        placer = self.placer(now, options)
        timeslice = placer.options.timeslice
        settled: list[Decision] = []
        refused: dict[str, Unschedulable | Waiting] = {}  # by UID
        while True:
            helpful, again, refused = ClusterEvent(0), refused, {}
            try:
                for decision in self._pass(placer, pods):
                    if again:
                        del again[decision.pod.uid]
                    if isinstance(decision, Placed):
                        settled.append(decision)
                        if refused:
                            helpful |= (
                                ClusterEvent.ANYTHING if decision.victims or decision.ends else ClusterEvent.ARRIVALS
                            )
                    elif isinstance(decision, Unschedulable) and (decision.reservation or decision.ends):
                        settled.append(decision)
                    else:
                        refused[decision.pod.uid] = decision
            except OutOfTime:
                doubtful = [*again.values(), *(refusal for refusal in refused.values() if refusal.wake & helpful)]
                refused |= {
                    refusal.pod.uid: replace(refusal, wake=refusal.wake | ClusterEvent.TIME) for refusal in doubtful
                }
                return [*settled, *refused.values()]
            if not refused:
                return settled
            # A gang that has just reserved nodes is decided. Alone, its spare members would be taken for all of it.
            reserving = {decision.pod.gang_key for decision in settled if isinstance(decision, Unschedulable)} - {None}
            if reserving:
                spare = [uid for uid, refusal in refused.items() if refusal.pod.gang_key in reserving]
                settled += [refused.pop(uid) for uid in spare]
            if not (helpful and any(wake & helpful for wake in {decision.wake for decision in refused.values()})):
                return [*settled, *refused.values()]
            pods = [decision.pod for decision in refused.values()]
            if timeslice:
                timeslice.revision = object()  # the notes of this pass are out of date in the next

    def _pass(self, placer: Placer, pods: Sequence[Pod]) -> Iterator[Decision]:
        """Raises OutOfTime."""
        timeslice, groups = placer.options.timeslice, None
        if members := [pod for pod in pods if pod.gang]:
            from berth.engine.placement.pending_groups import PendingGroups  # slow to import, and seldom needed

            groups = PendingGroups(placer, members)
        # The rest of a partly bound gang goes first, since its members are idle until then.
        turns: Iterable[Turn] = itertools.chain(groups.partly_bound() if groups else (), self._in_order(placer, pods))
        for turn in turns:
            if isinstance(turn, list):
                yield from turn
            elif groups and turn.gang:
                yield from groups.place(turn)
            else:
                if timeslice:
                    timeslice.begin_decision(turn)
                yield placer.place(turn)

    def _in_order(self, placer: Placer, pods: Sequence[Pod]) -> Iterable[Turn]:
        """Among queues there are no runs, since each placement decides who is next."""
        sort_key = self.profiles.first.sort_key
        if not self.cluster.shares.queues:
            return in_runs(placer, self._recipes, self.profiles.first.in_queue_order(pods))
        backlog = Backlog(sort_key, self.cluster.shares)
        for pod in pods:
            backlog.push(pod)
        return (backlog.pop() for _ in range(len(backlog)))
