"""From leased pods to a committed plan."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from berth.engine.placer import Options
from berth.model.controls import PREEMPTION
from berth.model.decision import Advice, Decision, Placed, Unschedulable, Waiting, Wake
from berth.model.pod import Pod
from berth.store.changes import Assumed, Refused
from berth.store.engine_view import EngineView
from berth.store.store import Actor, Proposal


class Result(NamedTuple):
    decisions: list[Decision]
    conflicts: int
    replanned: int  # placements whose node no longer held after a conflict
    planned_at: float


class Planner:
    def __init__(self, view: EngineView, identity: str, needs_advice: Callable[[Pod], object] | None = None) -> None:
        self._view, self._actor = view, Actor(identity)
        self._needs_advice = needs_advice
        self._tokens = (f"{identity[-6:]}{number:x}" for number in itertools.count())

    def pods_for(self, uids: Iterable[str]) -> list[Pod]:
        """Those that still wait, with the rest of their gangs."""
        replica, wanted = self._view.replica, dict.fromkeys(uids)
        leased = [replica.pods[uid] for uid in wanted if uid in replica.pods]
        for gang in dict.fromkeys((pod.namespace, pod.gang.name) for pod in leased if pod.gang):
            wanted |= self._view.gangs.get(gang, {})
        ours = self._view.engine.profiles.by_name
        return [pod for uid in wanted if replica.waits(uid) and (pod := replica.pods[uid]).scheduler_name in ours]

    async def decide(self, uids: list[str], advice: Mapping[str, Advice] | None = None) -> Result:
        """After a conflict each pod keeps its node if that still holds. Raises StoreDown."""
        view, advice = self._view, dict(advice or {})
        first: dict[str, Placed] = {}
        decisions: list[Decision] = []
        planned_at = 0.0

        def plan() -> Proposal:
            nonlocal decisions, planned_at
            pods = self.pods_for(uids)
            for pod in filter(self._needs_advice, pods) if self._needs_advice else ():
                advice.setdefault(
                    pod.uid, Advice(asked=frozenset())
                )  # it joined its gang after the extenders were asked
            hints = {uid: each.node for uid, each in first.items()}
            options = Options(advice=advice, hints=hints, preempt=not view.replica.paused(PREEMPTION), accounts=True)
            decisions = view.engine.plan(pods, view.clock(), options)
            planned_at = view.clock()
            for each in decisions:
                if isinstance(each, Placed) and each.account:
                    first[each.pod.uid] = each
            moved.update(x.pod.uid for x in decisions if hints.get(x.pod.uid) not in (None, getattr(x, "node", "")))
            return self._proposal(decisions, first, advice)

        moved: set[str] = set()
        conflicts = await view.commit(self._actor, plan)
        return Result(decisions, conflicts, len(moved), planned_at)

    async def give_up(self, pods: list[Pod], message: str) -> Result:
        """Say why the pods could not be judged. They are tried again after their backoff."""
        decisions: list[Decision] = [Waiting(pod, "SchedulerError", message, Wake.TIME) for pod in pods]
        conflicts = await self._view.commit(self._actor, lambda: self._proposal(decisions, {}, {}))
        return Result(decisions, conflicts, 0, self._view.clock())

    def _proposal(
        self, decisions: list[Decision], first: Mapping[str, Placed], advice: Mapping[str, Advice]
    ) -> Proposal:
        held, now, token = self._view.engine.cluster.reservations, self._view.clock(), next(self._tokens)
        ends, reservations, assumptions, refusals = list[str](), [], [], []
        for each in decisions:
            uid = each.pod.uid
            notes = advice[uid].notes if uid in advice else ()
            if isinstance(each, Placed):
                account = first[uid].account if uid in first else None
                assumptions.append(
                    Assumed(
                        uid, each.node, each.pod.version, token, now, each.holds, account, notes, each.pod.needs_digest
                    )
                )
                ends += each.ends
                continue
            if each.reason == "SchedulingGated":
                continue  # a gated member of a leased gang, which is left alone
            if isinstance(each, Unschedulable):
                ends += each.ends
                # A later pod of the same plan may have taken it.
                reservations += [held[uid]] if each.reservation and uid in held else []
            nominated = held[uid].node if uid in held and held[uid].purpose == "preemption" else ""
            wake = each.wake | Wake.TIME if uid in advice else each.wake  # an extender may change its mind at any time
            refusals.append(Refused(uid, each.reason, " ".join((each.message, *notes)), int(wake), nominated))
        return Proposal(ends, reservations, assumptions, refusals)
