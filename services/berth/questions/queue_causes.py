"""What a waiting pod's queue has to do with it: the limit that holds it, and its place in line."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from berth.engine.placement.queue_victims import entitlements_of, running_since
from berth.engine.state.queue_status import overcommitments
from berth.engine.state.queue_tree import Account
from berth.model.decision import Decision, Placed
from berth.model.pod import Pod
from berth.model.quantity import spell
from berth.questions.answers import Cause
from berth.questions.world import World

IN_LINE, BEYOND_GUARANTEE, NOTHING_TO_RECLAIM, MIN_RUNTIME = REASONS = (
    "InLine",
    "BeyondGuarantee",
    "NothingToReclaim",
    "MinRuntime",
)


class QueueCauses:
    def __init__(self, world: World, waiting: Sequence[Pod]) -> None:
        self._world, self._waiting, self._shares = world, waiting, world.cluster.shares

    def limits(self, party: Sequence[Pod], decide_at: Callable[[float], Decision]) -> Iterator[Cause]:
        """For a pod, or the members of a gang, that will not be placed now. `decide_at` plans for them alone."""
        shares, pod, now = self._shares, party[0], self._world.now
        if not shares.protects_pods or shares.account_of(pod).broken:
            return
        if isinstance(decide_at(now), Placed):  # so it is the pods ahead of it that use up the guarantee
            yield from self._beyond_guarantee(self._with_those_ahead(party), "with the pods ahead of it, it")
        elif shares.tree.has_min_runtime and (cause := self._min_runtime(pod, decide_at)):
            yield cause
        elif beyond := list(self._beyond_guarantee(party, "its gang" if len(party) > 1 else "the pod")):
            yield from beyond
        elif entitled := entitlements_of(pod, self._world.cluster):
            why = (
                "no node would fit it without the pods that other queues can spare above their own guarantees"
                if pod.preempts
                else "its preemptionPolicy is Never, so it takes nothing back"
            )
            why = "; ".join([why, *overcommitments(shares)])
            yield Cause(
                NOTHING_TO_RECLAIM, f'the guarantee of Queue "{next(iter(entitled)).name}" covers it, but {why}'
            )

    def place_in_line(self, pod: Pod) -> Iterator[Cause]:
        line = self._lines.get(self._shares.account_of(pod), []) if self._shares.queues else []
        if pod in line:
            place, name = line.index(pod), self._shares.queue_of(pod)
            behind = f", right behind {line[place - 1].key}" if place else ""
            yield Cause(IN_LINE, f'it is number {place + 1} of {len(line)} waiting in Queue "{name}"{behind}')

    @cached_property
    def _lines(self) -> dict[Account, list[Pod]]:
        lines = defaultdict(list)
        for pod in self._world.engine.profiles.first.in_queue_order([pod for pod in self._waiting if not pod.gates]):
            lines[self._shares.account_of(pod)].append(pod)
        return lines

    def _with_those_ahead(self, party: Sequence[Pod]) -> list[Pod]:
        line, uids = self._lines.get(self._shares.account_of(party[0]), []), {pod.uid for pod in party}
        first = next((place for place, pod in enumerate(line) if pod.uid in uids), 0)
        return [*party, *line[:first]]

    def _beyond_guarantee(self, pods: Sequence[Pod], who: str) -> Iterator[Cause]:
        """Unless some guarantee above the first pod covers them all."""
        shares, lineage = self._shares, self._shares.account_of(pods[0]).lineage
        sizes = [shares.asked(pod) for pod in pods]
        asked = {resource: sum(size.get(resource, 0) for size in sizes) for resource in sizes[0]}
        if not shares.has_guarantees or any(shares.guarantee_covers(account, asked) for account in lineage):
            return
        account = next((account for account in lineage if account.guaranteed), lineage[0])
        for resource in sorted(asked.keys() & shares.tree.guaranteed.keys()):
            guaranteed, used = account.guaranteed.get(resource, 0), account.used[resource]
            if used + asked[resource] > guaranteed:
                yield Cause(
                    BEYOND_GUARANTEE,
                    f'Queue "{account.name}" is guaranteed {shares.tree.spell(resource, guaranteed)}: '
                    f"{spell(resource, used)} is in use, and {who} asks for {spell(resource, asked[resource])}. "
                    "It may borrow what is idle, but takes nothing back",
                )
                return

    def _min_runtime(self, pod: Pod, decide_at: Callable[[float], Decision]) -> Cause | None:
        shares, now = self._shares, self._world.now
        later = decide_at(now + max(account.min_runtime for account in shares.tree.in_order))
        victims = later.victims if isinstance(later, Placed) else ()
        others = [victim for victim in victims if shares.account_of(victim) is not shares.account_of(pod)]
        waits = [(running_since(victim) + shares.account_of(victim).min_runtime - now, victim) for victim in others]
        if not waits:
            return None
        seconds, victim = max(waits, key=lambda wait: wait[0])
        until = f'until it has run for the minRuntime of Queue "{shares.queue_of(victim)}"'
        return Cause(MIN_RUNTIME, f"it could preempt {victim.key}, but not {until}, in {math.ceil(seconds)} s")


def how_it_preempts(placed: Placed, world: World) -> str:
    shares = world.cluster.shares
    theirs = {shares.queue_of(victim) for victim in placed.victims} - {shares.queue_of(placed.pod)}
    if not (theirs and shares.has_guarantees and (entitled := entitlements_of(placed.pod, world.cluster))):
        return "it fits only in the place of pods of lower priority"
    borrowers = ", ".join(f'"{name}"' for name in sorted(theirs))
    return f'it takes back what Queue "{next(iter(entitled)).name}" is guaranteed, from {borrowers}'
