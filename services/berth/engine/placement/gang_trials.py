"""Trying a gang's members on the cluster: domain by domain, and in each domain one member after another."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from berth.engine.framework.timeslice import Search
from berth.engine.placement.gang_spec import GangSpec as GangSpec
from berth.engine.placement.options import Among
from berth.engine.placement.placer import Placer
from berth.engine.state.topology import Topology
from berth.model.decision import Placed, Unschedulable, Waiting
from berth.model.pod import Pod
from berth.model.reservation import Reservation


class GangTrial(NamedTuple):
    placed: list[Placed]
    refused: list[Unschedulable | Waiting]
    is_whole: bool  # enough members are placed

    @property
    def deallocates(self) -> bool:
        return any(placed.deallocated for placed in self.placed)


class GangTrials:
    def __init__(self, spec: GangSpec, members: list[Pod], needed: int, own: list[Reservation], search: Search) -> None:
        self._spec, self._members, self._needed, self._own, self._search = spec, members, needed, own, search

    def run(self, stage: str, placer: Placer, *, keep: bool) -> GangTrial:
        """The first trial that is whole, or else the one that came nearest. Only a whole one is ever kept,
        and outside a simulation only if it deallocates no claim.

        Victims leave at once, so that each member sees what the others have freed. Raises OutOfTime.
        """
        hints = {reservation.name: reservation.node for reservation in self._own} | dict(placer.options.hints)
        failures: list[GangTrial] = []
        for domain, among in self._domains(placer):
            search = self._search.part(stage, domain, len(self._members), self._needed)
            trial: GangTrial | None = search.recall("too few")
            if trial is None:
                confined = placer.with_options(among={**placer.options.among, **among}, hints=hints, victims_leave=True)
                with placer.cluster.what_if() as changes:
                    trial = self._place_in_turn(confined, search)
                    if trial.is_whole:
                        if keep and (placer.options.victims_leave or not trial.deallocates):
                            changes.keep()
                        return trial
                search.note("too few", trial)
            failures.append(trial)
        return max(reversed(failures), key=lambda failure: len(failure.placed))

    def _place_in_turn(self, placer: Placer, search: Search) -> GangTrial:
        placer.reservations.lift(self._own)  # or members would stand in each other's way
        placed: list[Placed] = []
        refused: list[Unschedulable | Waiting] = []
        waiting = self._members
        while waiting:  # again for as long as that helps, since one member may have to follow another
            placed_before, refused = len(placed), []
            placer = placer.with_options(search=search.part(placed_before))
            for member in waiting:
                if placer.options.preempt and len(placed) >= self._needed:
                    placer = placer.with_options(preempt=False)  # more members are welcome, but cost nobody their place
                decision = placer.place(member)
                if isinstance(decision, Placed):
                    placed.append(decision)
                else:
                    refused.append(decision)
            waiting = [refusal.pod for refusal in refused] if len(placed) > placed_before else []
        own = {reservation.name: reservation for reservation in self._own}
        for refusal in refused:
            if refusal.pod.uid in own:
                placer.reservations.add(own[refusal.pod.uid])  # its node may be starting, or its victims leaving
        placed = [
            replace(decision, ends=(*decision.ends, decision.pod.uid)) if decision.pod.uid in own else decision
            for decision in placed
        ]
        return GangTrial(placed, refused, len(placed) >= self._needed)

    def _domains(self, placer: Placer) -> Iterator[tuple[str | None, Among]]:
        """The name and the nodes of each domain that the gang may use. Members that have a node have chosen for all."""
        cluster, key, nodes = placer.cluster, self._spec.topology_key, placer.cluster.nodes
        if not key:
            yield None, {}
            return
        topology, reason = nodes.topology(key), f"node(s) were outside the gang's {key}"
        if not topology.size:
            yield None, {reason: ~nodes.all}
            return
        rows = (nodes.rows.get(member.node) for member in cluster.gangs.get(self._spec.key, {}).values())
        chosen = {topology.ids.item(row) for row in rows if row is not None} - {0}
        for domain in sorted(chosen) or self._worth_a_trial(topology, placer):
            yield topology.values[domain], {reason: topology.ids == domain}

    def _worth_a_trial(self, topology: Topology, placer: Placer) -> list[int]:
        """Where nothing is removed, only the domains that take a first member. At least one, to say why not."""
        every_domain = list(range(1, topology.size + 1))
        if placer.options.preempt or placer.cluster.reserved:
            return every_domain
        domains = np.unique(topology.ids[placer.feasible_for_some(self._members) & topology.labelled])
        return list(domains.tolist()) or every_domain[-1:]
