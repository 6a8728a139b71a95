"""The pods that may be moved for a pending pod, and why the others stay."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from berth.engine.placement.basic_groups import is_independent
from berth.engine.state.cluster import Cluster
from berth.model.draining import forbids_disruption
from berth.model.pod import GangKey, Pod
from berth.moves.evictee import Evictee
from berth.moves.policy_schema import MAKE_ROOM, MakeRoomRules
from berth.moves.protections import Protections, optional_selector

Unit = tuple[Evictee, ...]  # what moves together: a pod, or its whole gang


class Permissions(NamedTuple):
    rules: MakeRoomRules
    priorities: Mapping[str, int]  # of the PriorityClasses
    is_ours: Callable[[Pod], bool]  # whether its scheduler honours a reservation
    objection: Callable[[Sequence[Evictee]], str]  # to evicting all of these: that of a budget or a limit


class MovablePods:
    """Make it before any pod is taken off its node on trial."""

    def __init__(self, cluster: Cluster, permissions: Permissions, node_names: Sequence[str], now: float) -> None:
        self._cluster, self._permissions = cluster, permissions
        self._protections = Protections(permissions.rules.evictor, cluster, permissions.priorities, now)
        self._labels = optional_selector(permissions.rules.args.label_selector)
        self.target_nodes = cluster.nodes.selected(self._protections.target_nodes)
        self.staying: dict[str, list[tuple[Pod, str]]] = {}  # by node, each with the reason
        self._gangs: dict[GangKey | None, tuple[Unit, str]] = {}
        self._units = {node: self._units_on(node) for node in node_names}

    def on(self, node: str) -> list[Unit]:
        """Those with a pod on the node that have not been moved yet."""
        residents = self._cluster.residents
        return [
            unit
            for unit in self._units.get(node, ())
            if (resident := residents.get(unit[0].pod.uid)) and resident.pod.node_name
        ]

    def at_the_start(self) -> Mapping[str, list[Unit]]:
        return self._units

    def _units_on(self, node: str) -> list[Unit]:
        units: dict[str, Unit] = {}  # by the first pod's UID
        for pod in self._cluster.pods_on(node):
            if pod.belongs_to_its_node:
                continue
            unit, why = self._unit_of(pod, node)
            if why:
                self.staying.setdefault(node, []).append((pod, why))
            else:
                units[unit[0].pod.uid] = unit
        return list(units.values())

    def _unit_of(self, pod: Pod, node: str) -> tuple[Unit, str]:
        """With the reason why it stays, if it does."""
        alone = (Evictee(pod, node),)
        if why := self._blocking_reason(pod):
            return alone, why
        if is_independent(pod, self._cluster):
            return alone, self._permissions.objection(alone)
        if pod.gang_key not in self._gangs:
            gang = tuple(Evictee(member.pod, member.node) for member in self._cluster.gangs[pod.gang_key].values())
            reasons = (
                f"its gang moves whole, and {member.key} stays: {why}"
                for member, _ in gang
                if (why := self._blocking_reason(member))
            )
            self._gangs[pod.gang_key] = gang, next(reasons, "") or self._permissions.objection(gang)
        return self._gangs[pod.gang_key]

    def _blocking_reason(self, pod: Pod) -> str:
        if not pod.node_name:
            return "it is not bound yet"
        if not self._permissions.is_ours(pod):
            return f"its scheduler, {pod.scheduler_name}, would ignore a reservation"
        if not (self._permissions.rules.args.namespaces.covers(pod.namespace) and self._labels.matches(pod.labels)):
            return f"the arguments of {MAKE_ROOM} leave it out"
        if annotation := forbids_disruption(pod):
            return f"it has {annotation}"
        if any(not entry.template for entry in pod.resource_claims):
            return "it names its ResourceClaim, so its replacement would get the same devices"
        if pod.owner is None:  # even if an annotation allows its eviction, that would be no move
            return "it has no controller to make it again"
        return self._protections.blocking_reason(pod)
