"""Turns the strategies' objections into moves, each seeing those before it.

For each pod that a strategy objects to:

1. Its gang, if it has one, must go with it.
2. Nothing may forbid the evictions: the DefaultEvictor, the policy's limits, a budget, or a running rebalancer.
3. `rehousing` looks for new homes that descend the measure. `measure` says why that comes to an end.

A move can make room for a pod that had none, so the strategies are asked again until none gets a move.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from berth.engine.arrays import Mask
from berth.engine.engine import Engine
from berth.engine.state.budgets import Disruptions
from berth.model.pod import Pod
from berth.rebalancer.plan import Circumstances, Kept, Move, Plan
from berth.rebalancer.policy import Policy, Step
from berth.rebalancer.protections import Protections
from berth.rebalancer.rehousing import Homes, NoHome, Party, Rehousing
from berth.rebalancer.strategies.base import Objection, Scene, Scoped, Strategy
from berth.rebalancer.strategies.telemetry import TASPolicy

_MOST_ROUNDS = 10  # bounds the time; the next plan goes on from there


class _Enabled(NamedTuple):
    """A strategy, with its profile's DefaultEvictor."""

    strategy: Strategy
    protections: Protections


def make_plan(engine: Engine, policy: Policy, given: Circumstances) -> Plan:
    """The engine's cluster is left with the moves carried out."""
    cluster, nodes = engine.cluster, engine.cluster.nodes
    watched = nodes.selected(policy.nodes) & nodes.where(lambda node: node.ready)
    watched_names = set(nodes.names_of(watched))
    scene = Scene(cluster, watched, [pod for pod in given.finished if pod.node_name in watched_names], given.now)
    enabled = [
        _Enabled(step.strategy(step.args, scene), Protections(step.evictor, cluster, given.priorities, given.now))
        for step in (Step(TASPolicy, Scoped(), policy.evictor), *policy.steps)
    ]
    enabled.sort(key=lambda entry: entry.strategy.balances)  # balance last, so that it sees the pods that had to move
    return _Planner(engine, policy, given, enabled, watched).run()


class _Planner:
    def __init__(
        self, engine: Engine, policy: Policy, given: Circumstances, enabled: list[_Enabled], watched: Mask
    ) -> None:
        self._engine, self._cluster, self._given, self._enabled = engine, engine.cluster, given, enabled
        penalties = [penalty for strategy, _ in enabled for penalty in strategy.penalties]
        self._rehousing = Rehousing(engine, penalties, watched, given)
        self._limits = _Limits(policy)
        self._disruptions = Disruptions(engine.cluster)
        self._moves: list[list[Move]] = []
        self._evicted: set[str] = set()  # UIDs
        self._warnings = list(policy.warnings)

    def run(self) -> Plan:
        for _ in range(_MOST_ROUNDS):
            moves_before = len(self._moves)
            kept = self._round()
            if len(self._moves) == moves_before:
                break
        return Plan(self._moves, [entry for entry in kept if entry.pod.uid not in self._evicted], self._warnings)

    def _round(self) -> list[Kept]:
        kept: dict[str, Kept] = {}
        for strategy, protections in self._enabled:
            for objection in strategy.objections():
                if objection.pod.uid in self._evicted:
                    continue
                if staying := self._evict_or_keep(objection, strategy, protections):
                    kept.setdefault(objection.pod.uid, staying)
        return list(kept.values())

    def _evict_or_keep(self, objection: Objection, strategy: Strategy, protections: Protections) -> Kept | None:
        party = [(objection.pod, objection.node), *self._gang_mates(objection.pod)]
        if why := self._blocking_reason(party, strategy, protections):
            return Kept(objection.pod, why)
        homes = self._new_homes(party, objection, protections)
        if isinstance(homes, NoHome):
            return Kept(objection.pod, homes.why)
        self._record(party, homes, strategy)
        return None

    def _gang_mates(self, pod: Pod) -> list[tuple[Pod, str]]:
        if not pod.gang or pod.finished:
            return []
        members = self._cluster.gangs.get(pod.gang_key, {}).values()
        return [(member.pod, member.node) for member in members if member.pod.uid != pod.uid]

    def _blocking_reason(self, party: Party, strategy: Strategy, protections: Protections) -> str:
        """Why these pods may not be evicted, whatever homes there are. Empty if they may."""
        pods, restraints = [pod for pod, _ in party], self._given.restraints
        for pod in pods:
            if not (self._given.is_ours(pod) or self._given.move_others):
                return f"its scheduler, {pod.scheduler_name}, would ignore a reservation"
            if why := "it is moving already" if pod.uid in self._evicted else protections.objection(pod):
                return why if pod is pods[0] else f"its gang moves whole, and {pod.key} stays: {why}"
        if restraints and (why := restraints.objection(pods, for_balance=strategy.balances)):
            return why
        return self._limits.objection(party) or self._disruptions.objection(pods)

    def _new_homes(self, party: Party, objection: Objection, protections: Protections) -> Homes | NoHome:
        """Unless there is no home, the engine's cluster has the move carried out."""
        pod, nowhere = objection.pod, Homes([""] * len(party))
        if pod.finished:
            return nowhere
        found = self._rehousing.move(party, objection, self._cluster.nodes.selected(protections.homes))
        if isinstance(found, Homes):
            return found
        if objection.penalty is None:
            self._warnings.append(f"{pod.key} is evicted although it has no home")
        elif protections.args.node_fit:
            return found
        elif any(plugin.name == objection.penalty.enforced_by for plugin in self._engine.profiles.of(pod).filter):
            self._warnings.append(f"{pod.key} is evicted although it has no home: nodeFit is false")
        else:
            return NoHome(f"nodeFit is false, but it could come straight back, and {found.why}")
        self._rehousing.remove(party)
        return nowhere

    def _record(self, party: Party, homes: Homes, strategy: Strategy) -> None:
        pods = [pod for pod, _ in party]
        self._moves.append(
            [Move(pod, source, target, strategy.name) for (pod, source), target in zip(party, homes.nodes, strict=True)]
        )
        self._evicted.update(pod.uid for pod in pods)
        self._limits.spend(party)
        self._disruptions.spend(pods)
        if self._given.restraints and strategy.balances:
            self._given.restraints.spend(pods)
        for pod, source in party:
            if not pod.finished:
                for other, _ in self._enabled:
                    other.evicted(source)


class _Limits:
    """The policy's three maxNoOfPodsToEvict limits."""

    def __init__(self, policy: Policy) -> None:
        self._most = {"PerNode": policy.per_node, "PerNamespace": policy.per_namespace, "Total": policy.total}
        self._spent: Counter[tuple[str, str]] = Counter()

    def objection(self, party: Party) -> str:
        for (limit, scope), count in self._charges(party).items():
            if (most := self._most[limit]) is not None and self._spent[limit, scope] + count > most:
                return f"maxNoOfPodsToEvict{limit} is reached"
        return ""

    def spend(self, party: Party) -> None:
        self._spent.update(self._charges(party))

    @staticmethod
    def _charges(party: Party) -> Counter[tuple[str, str]]:
        charges: Counter[tuple[str, str]] = Counter()
        for pod, node in party:
            charges.update([("PerNode", node), ("PerNamespace", pod.namespace), ("Total", "")])
        return charges
