"""One pass at placing a gang's members in a confinement: one after another, each on the node that scores best."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from berth.engine.framework.evaluation import Evaluation
from berth.engine.framework.timeslice import Search
from berth.engine.framework.verdict import Verdict
from berth.engine.placement.gang_capacity import Indexes
from berth.engine.placement.gang_domains import Confinement
from berth.engine.placement.gang_members import Members, Variant
from berth.engine.placement.gang_spec import Quorum
from berth.engine.placement.options import Among, Choose
from berth.engine.placement.placer import Placer
from berth.model.decision import Decision, Placed, Unschedulable, Waiting
from berth.model.pod import Pod

Refusal = Unschedulable | Waiting
Arrangement = Sequence[tuple[str, str]]  # UIDs with their nodes, in an order in which they can be placed


class GangTrial(NamedTuple):
    placed: list[Placed]
    refused: list[Refusal]  # unless it is whole, only of members that would have helped
    is_whole: bool  # enough members are placed

    @property
    def deallocates(self) -> bool:
        return any(placed.deallocated for placed in self.placed)


class Packing:
    """It changes the cluster, whether or not the gang turns out whole."""

    def __init__(self, members: Members, quorum: Quorum, confinement: Confinement, search: Search) -> None:
        self._members, self._missing, self._confinement, self._search = members, quorum, confinement, search
        self._placed: list[Placed] = []

    def run(self, placer: Placer, for_spare: Placer, arrangement: Arrangement = ()) -> GangTrial:
        """Members beyond the quorum are placed by `for_spare`. Raises OutOfTime."""
        waiting = {pod.uid: pod for pod in self._members.essential_first(self._missing)}
        arranging = placer.with_options(search=self._search.part("as arranged"))
        for uid, node in arrangement:
            if uid in waiting:
                among = {**self._confinement.among(waiting[uid]), **only(node, placer)}
                if isinstance(self._place(arranging, waiting[uid], among, None), Placed):
                    del waiting[uid]
        refused = self._in_rounds(waiting, placer, only_if_needed=True)
        if self._missing.is_met:
            refused = self._in_rounds(waiting, for_spare, only_if_needed=False)
        return GangTrial(self._placed, refused, self._missing.is_met)

    def _in_rounds(self, waiting: dict[str, Pod], placer: Placer, *, only_if_needed: bool) -> list[Refusal]:
        """Again for as long as that helps, since one member may have to follow another."""
        while True:
            placer = placer.with_options(search=self._search.part(len(self._placed)))
            refused: list[Refusal] = []
            of_variant: dict[Variant, Unschedulable] = {}
            may_help = False
            for uid, member in list(waiting.items()):
                if only_if_needed and not self._missing.is_helped_by(member):
                    continue
                variant = self._members.variant_of[uid]
                if variant in of_variant:
                    refused.append(replace(of_variant[variant], pod=member))
                    continue
                decision = self._place(placer, member, self._confinement.among(member), self._choice(member, placer))
                if isinstance(decision, Placed):
                    del waiting[uid]
                    may_help = bool(refused)
                else:
                    refused.append(decision)
                    if isinstance(decision, Unschedulable) and not placer.options.only_hints:
                        of_variant[variant] = decision
            if not may_help:
                return refused

    def _place(self, placer: Placer, member: Pod, among: Among, choose: Choose | None) -> Decision:
        decision = placer.place(member, among, choose)
        if isinstance(decision, Placed):
            self._placed.append(decision)
            self._missing = self._missing.less([member])
        return decision

    def _choice(self, member: Pod, placer: Placer) -> Choose | None:
        ranks = self._confinement.fill_order(member)
        wished = placer.options.hints.get(member.uid) or member.nominated_node
        return None if ranks is None else partial(_best_of_first_rank, ranks, wished)


def only(node: str, placer: Placer) -> Among:
    return {"node(s) would leave no room for the rest of the gang": placer.cluster.nodes.named([node])}


def _best_of_first_rank(ranks: Indexes, wished: str, evaluation: Evaluation) -> str | None:
    if evaluation.allows(wished):
        return wished
    first = ranks == ranks[evaluation.feasible].min()
    evaluation.restrict("gang", Verdict.allow(first, "node(s) were further from the rest of the gang"))
    return evaluation.best()
