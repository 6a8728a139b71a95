"""Makes a plan: which pods to evict, and where their replacements go.

The descheduler evicts what its strategies find, and hopes that the scheduler does better next time. Here a strategy
only reports *violations*, and each goes through these steps:

1. Form the group: the pod, and the rest of its gang, which must go with it.
2. Check that the group may be evicted: the DefaultEvictor, a running rebalancer's restraints, the policy's limits and
   the disruption budgets all have a say.
3. Find target nodes (`targets`): the scheduler must accept the replacements there, and the move must be an improvement
   (`measure`, which also says why rebalancing ends).
4. If there are none, the pod stays, unless the policy wants it gone regardless.
5. Record the move, and charge it to the limits and budgets.

Each move is made in the engine's cluster at once, so later violations are found and checked with it in view. A move can
free capacity for a pod that had no target, so the strategies are asked again until a pass makes no move.

MakeRoomForPending has a search of its own (`berth.moves`), and goes before all of that.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from berth.engine.arrays import Mask
from berth.engine.engine import Engine
from berth.engine.placement.basic_groups import is_independent
from berth.model.pod import Pod
from berth.moves.defragmenter import Defragmenter, Unhelped
from berth.moves.evictee import Evictee
from berth.moves.limits import Allowance
from berth.moves.movable import Permissions
from berth.moves.policy_schema import MAKE_ROOM, MakeRoomRules, Scoped
from berth.moves.protections import Protections
from berth.rebalancer.measure import Penalty
from berth.rebalancer.plan import Kept, Move, PendingTarget, Plan, PlanInputs
from berth.rebalancer.policy import Policy, StrategyConfig
from berth.rebalancer.strategies.base import Strategy, StrategyContext, Violation
from berth.rebalancer.strategies.telemetry import TASPolicy
from berth.rebalancer.targets import Blocked, NoTarget, TargetFinder, Targets

_MOST_PASSES = 10  # bounds the time; the next plan goes on from there


class _EnabledStrategy(NamedTuple):
    strategy: Strategy
    protections: Protections  # its profile's DefaultEvictor


def make_plan(engine: Engine, policy: Policy, inputs: PlanInputs) -> Plan:
    """The engine's cluster is left with the moves carried out."""
    nodes = engine.cluster.nodes
    policy_nodes = nodes.selected(policy.nodes) & nodes.where(lambda node: node.ready)
    return _Planner(engine, policy, inputs, policy_nodes).run()


def _enabled_strategies(
    engine: Engine, policy: Policy, inputs: PlanInputs, policy_nodes: Mask
) -> list[_EnabledStrategy]:
    """Telemetry policies always apply. Balance comes last, so that it sees the pods that had to move."""
    cluster = engine.cluster
    context = StrategyContext(cluster, policy_nodes, inputs.finished, inputs.now)
    enabled = []
    for strategy, args, evictor in (StrategyConfig(TASPolicy, Scoped(), policy.evictor), *policy.strategies):
        protections = Protections(evictor, cluster, inputs.priorities, inputs.now)
        enabled.append(_EnabledStrategy(strategy(args, context), protections))
    return sorted(enabled, key=lambda entry: entry.strategy.balances)


class _Planner:
    def __init__(self, engine: Engine, policy: Policy, inputs: PlanInputs, policy_nodes: Mask) -> None:
        self._engine, self._cluster, self._inputs = engine, engine.cluster, inputs
        self._allowance = Allowance(engine.cluster, policy.limits)
        self._moves: list[list[Move]] = []
        self._evicted: set[str] = set()  # UIDs
        self._warnings = list(policy.warnings)
        self._still_pending: dict[str, Kept] = {}  # by UID
        # The other strategies count pods where they find them, so these moves are made before they are set up.
        for rules in policy.make_room:
            self._make_room(rules, policy_nodes)
        self._enabled = _enabled_strategies(engine, policy, inputs, policy_nodes)
        self._warnings += dict.fromkeys(warning for strategy, _ in self._enabled for warning in strategy.missing_data())
        penalties = [penalty for strategy, _ in self._enabled for penalty in strategy.penalties]
        self._finder = TargetFinder(engine, penalties, policy_nodes, inputs)

    def run(self) -> Plan:
        for _ in range(_MOST_PASSES):
            moves_before = len(self._moves)
            kept = self._ask_every_strategy()
            if len(self._moves) == moves_before:
                break
        still_kept = [entry for entry in kept if entry.pod.uid not in self._evicted]
        return Plan(self._moves, [*self._still_pending.values(), *still_kept], self._warnings)

    def _make_room(self, rules: MakeRoomRules, policy_nodes: Mask) -> None:
        inputs = self._inputs
        permissions = Permissions(rules, inputs.priorities, inputs.is_ours, partial(self._objection, for_balance=True))
        defragmenter = Defragmenter(self._engine, inputs.now, permissions, policy_nodes, inputs.ask_extenders)
        for outcome in defragmenter.help_all(inputs.pending):
            if isinstance(outcome, Unhelped):
                self._still_pending |= {pod.uid: Kept(pod, outcome.why) for pod in outcome.pods}
                continue
            pending = tuple(PendingTarget(placed.pod, placed.node) for placed in outcome.placed)
            self._moves.append([Move(pod, source, target, MAKE_ROOM, pending) for pod, source, target in outcome.moves])
            self._spend(outcome.evictees, for_balance=True)
        for uid in self._still_pending.keys() & self._cluster.residents.keys():
            del self._still_pending[uid]
        self._warnings += defragmenter.warnings

    def _ask_every_strategy(self) -> list[Kept]:
        """One pass. A pod that stays is listed once, with the first reason."""
        kept: dict[str, Kept] = {}
        for strategy, protections in self._enabled:
            for violation in strategy.violations():
                if violation.pod.uid in self._evicted or violation.pod.pending:
                    continue
                if staying := self._evict_or_keep(violation, strategy, protections):
                    kept.setdefault(violation.pod.uid, staying)
        return list(kept.values())

    def _evict_or_keep(self, violation: Violation, strategy: Strategy, protections: Protections) -> Kept | None:
        pod = violation.pod
        group = self._group_of(violation)
        if why := self._blocking_reason(group, strategy, protections):
            return Kept(pod, why)

        result: Targets | NoTarget | Blocked
        if pod.finished:
            result = Targets([""])  # it holds no place, and needs none
        else:
            result = self._finder.move(group, violation, self._cluster.nodes.selected(protections.target_nodes))
        if isinstance(result, NoTarget):
            result = self._evict_regardless(group, violation, protections, result)
        if not isinstance(result, Targets):
            return Kept(pod, result.why)

        self._record(group, result, strategy)
        return None

    def _group_of(self, violation: Violation) -> list[Evictee]:
        pod = violation.pod
        group = [Evictee(pod, violation.node)]
        if not (pod.finished or is_independent(pod, self._cluster)):
            members = self._cluster.gangs.get(pod.gang_key, {}).values()
            group += [Evictee(member.pod, member.node) for member in members if member.pod.uid != pod.uid]
        return group

    def _blocking_reason(self, group: Sequence[Evictee], strategy: Strategy, protections: Protections) -> str:
        """Why the group may not be evicted, wherever its replacements could go. Empty if it may."""
        pods = [pod for pod, _ in group]
        for pod in pods:
            if not (self._inputs.is_ours(pod) or self._inputs.move_others):
                return f"its scheduler, {pod.scheduler_name}, would ignore a reservation"
            is_moving = pod.uid in self._evicted or pod.pending
            why = "it is moving already" if is_moving else protections.blocking_reason(pod)
            if why:
                return why if pod is pods[0] else f"its gang moves whole, and {pod.key} stays: {why}"
        return self._objection(group, for_balance=strategy.balances)

    def _objection(self, group: Sequence[Evictee], *, for_balance: bool) -> str:
        """What depends on the evictions so far."""
        pods, restraints = [pod for pod, _ in group], self._inputs.restraints
        if restraints and (why := restraints.blocking_reason(pods, for_balance=for_balance)):
            return why
        return self._allowance.objection(group)

    def _evict_regardless(
        self, group: Sequence[Evictee], violation: Violation, protections: Protections, no_target: NoTarget
    ) -> Targets | NoTarget | Blocked:
        """A pod goes without a target if it is replaced for its own sake, or with `nodeFit: false` cannot come back."""
        pod = violation.pod
        warning = f"{pod.key} is evicted although no node would take its replacement"
        if violation.penalty is not None:
            if protections.args.node_fit:
                return no_target
            if not self._scheduler_enforces(violation.penalty, pod):
                return NoTarget(f"nodeFit is false, but it could come straight back, and {no_target.why}")
            warning += ": nodeFit is false"
        if blocked := self._finder.remove(group):
            return blocked
        self._warnings.append(warning)
        return Targets([""] * len(group))

    def _scheduler_enforces(self, penalty: Penalty, pod: Pod) -> bool:
        return any(plugin.name == penalty.enforced_by for plugin in self._engine.profiles.of(pod).filter)

    def _record(self, group: Sequence[Evictee], targets: Targets, strategy: Strategy) -> None:
        with_targets = zip(group, targets.nodes, strict=True)
        self._moves.append([Move(pod, source, target, strategy.name) for (pod, source), target in with_targets])
        self._spend(group, for_balance=strategy.balances)
        for pod, source in group:
            if not pod.finished:
                for enabled in self._enabled:
                    enabled.strategy.evicted(source)

    def _spend(self, group: Sequence[Evictee], *, for_balance: bool) -> None:
        pods = [pod for pod, _ in group]
        self._evicted.update(pod.uid for pod in pods)
        self._allowance.spend(group)
        if self._inputs.restraints and for_balance:
            self._inputs.restraints.spend(pods)
