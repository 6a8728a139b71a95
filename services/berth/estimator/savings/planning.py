"""Plans the way from today's nodes to cheaper ones.

No pod moves twice, so a node that gets a pod must stay. Draining the emptiest node again and again would therefore
soon fix pods on nodes that should have gone. So the end is chosen first, and the way there after:

1. `layout` says where every pod should end up. It works on arrays, so a few styles can be tried.
2. `ordering` cuts the best layout into steps that each save money.
3. `stepping` takes each step in the engine, which may refuse it. What is left is laid out again.
4. Last, each node that could still go is drained alone. If that fails, the refusal says why it stays.

This is done once without new nodes and once with them, and the cheaper plan wins.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from berth.engine.engine import Engine
from berth.estimator.draining import Drainer
from berth.estimator.extender_verdicts import ExtenderFilters
from berth.estimator.holds import pods_to_move
from berth.estimator.pools import Pool
from berth.estimator.savings.dependents import Dependents
from berth.estimator.savings.fleet import Fleet
from berth.estimator.savings.inventory import Inventory
from berth.estimator.savings.layout import Layout, Style, lay_out
from berth.estimator.savings.ordering import Ordering, saving_of
from berth.estimator.savings.plan import LEAST_SAVING, AddedNode, Bounds, SavingsPlan
from berth.estimator.savings.relaxation import relax
from berth.estimator.savings.stepping import Refusal, Stepper
from berth.estimator.savings.stock import Stock, of_any_plan, worth_buying

# The earlier styles disturb less, so a later one must be clearly cheaper to win.
_STYLES = (
    Style(window=2.5, keeps_zones=True),
    Style(window=3, keeps_zones=False),
    Style(window=4, keeps_zones=True, keeps_nodes=False),
    Style(window=4, keeps_zones=False, keeps_nodes=False),
    # For when a step may drain only a few nodes.
    Style(window=1, keeps_zones=True),
    Style(window=0, keeps_zones=True),
    Style(window=0, keeps_zones=False),
    # Only a small cluster has the time for these, and there one node more or less matters.
    Style(window=1.5, keeps_zones=True),
    Style(window=1.5, keeps_zones=False),
    Style(window=2.5, keeps_zones=False, keeps_nodes=False),
)
_CLEARLY_CHEAPER = 0.005  # as a part of the price
_NEAR_THE_BOUND = 1.03  # then no more styles are tried
_ITEMS_TO_LAY_OUT = 20_000  # in one round, over all styles, once one has saved something
_MOST_ROUNDS = 6
_MOST_REFUSALS = 2  # of steps that drain one node


def plan_savings(
    engine: Engine,
    pools: Sequence[Pool],
    prices: Mapping[str, float],
    now: float,
    bounds: Bounds | None = None,
    extenders: ExtenderFilters | None = None,
) -> SavingsPlan:
    """`prices` has the nodes' prices for an hour. The cluster is left as it was."""
    bounds, cluster = bounds or Bounds(), engine.cluster
    drainer, dependents = Drainer(engine, now, extenders), Dependents(engine, now)
    fleet = Fleet(cluster, pools, prices, now, bounds)
    inventory = Inventory(engine, fleet, dependents, now)
    stock = Stock.of(inventory, fleet, set(fleet.removable()), of_any_plan(inventory))
    price_now, lower_bound = fleet.price, relax(stock, stock.classes(inventory.by_filters)).price

    def planned(fleet: Fleet) -> tuple[Fleet, dict[str, str]]:
        with cluster.what_if():
            return fleet, _Planner(engine, fleet, inventory, Stepper(engine, fleet, drainer, dependents)).run()

    best, kept = planned(Fleet(cluster, pools, prices, now, replace(bounds, add_nodes=False)))
    price_consolidated = best.price
    if stock.pools:
        with_new_nodes = planned(fleet)
        if fleet.price < best.price - LEAST_SAVING:
            best, kept = with_new_nodes
            price_consolidated = price_consolidated if fleet.added else fleet.price
    return SavingsPlan(price_now, price_consolidated, best.price, min(lower_bound, best.price), best.steps, kept)


class _Planner:
    def __init__(self, engine: Engine, fleet: Fleet, inventory: Inventory, stepper: Stepper) -> None:
        self._cluster, self._fleet, self._inventory, self._stepper = engine.cluster, fleet, inventory, stepper
        self._refusals: Counter[str] = Counter()  # by node

    def run(self) -> dict[str, str]:
        """Fills the fleet with steps. Returns why each of today's nodes that is left stays."""
        fleet = self._fleet
        for _ in range(_MOST_ROUNDS):
            if not (layout := self._best_layout()):
                break
            self._follow(layout)
        reasons = self._drain_singly() | fleet.holds
        for node, pods in fleet.received.items():
            reasons.setdefault(node, f"it takes {_count(pods, 'pod')} from nodes that go")
        return {node: reasons[node] for node in fleet.prices if node not in fleet.added}

    def _best_layout(self) -> Layout | None:
        """None if no layout saves anything."""
        fleet, inventory = self._fleet, self._inventory
        removable = {node for node in fleet.removable() if self._refusals[node] < _MOST_REFUSALS}
        stock = Stock.of(inventory, fleet, removable, worth_buying(inventory, fleet))
        bound = relax(stock, stock.classes(inventory.by_filters)).price
        if fleet.price <= bound + LEAST_SAVING:
            return None
        best, to_beat, is_near = None, LEAST_SAVING, False
        for tried, style in enumerate(_STYLES, 1):
            layout = lay_out(inventory, stock, fleet, style)
            if (saving := saving_of(layout, fleet)) > to_beat:
                best, to_beat = layout, saving + _CLEARLY_CHEAPER * (fleet.price - saving)
                is_near = fleet.price - saving <= _NEAR_THE_BOUND * bound
            if best and (is_near or (tried + 1) * len(stock.items) > _ITEMS_TO_LAY_OUT):
                break
        return best

    def _follow(self, layout: Layout) -> None:
        fleet, ordering, leaving = self._fleet, Ordering(layout, self._fleet), set(layout)
        for proposal in ordering:
            names = dict(zip(proposal.add, fleet.new_names(len(proposal.add)), strict=True))
            add = [AddedNode(name, target.pool, target.price) for target, name in names.items() if target.pool]
            targets = (pair for node in proposal.remove for pair in layout[node].items())
            step = self._stepper.take(
                proposal.remove, add, {uid: target.name or names.get(target, "") for uid, target in targets}, leaving
            )
            if isinstance(step, Refusal):
                self._refusals[step.node] += 1
                ordering.drop(step.node)
                continue
            ordering.taken(proposal)
            leaving.difference_update(step.remove)
            for target, name in names.items():
                target.name = name if name in fleet.added else ""

    def _drain_singly(self) -> dict[str, str]:
        """Until no node goes. Returns why those that are left do not."""
        fleet = self._fleet
        while True:
            moves = {node: len(pods_to_move(self._cluster, node)) for node in fleet.removable()}
            steps, reasons = len(fleet.steps), {}
            for node in sorted(moves, key=lambda node: moves[node] / fleet.prices[node]):
                if node not in fleet.received:
                    reasons[node] = self._drain(node, moves[node])
            if len(fleet.steps) == steps:
                return reasons

    def _drain(self, node: str, moves: int) -> str:
        if moves > self._fleet.moves_left:
            return f"draining it takes {_count(moves, 'move')}, and --max-moves leaves {self._fleet.moves_left}"
        if not self._fleet.budget_allows([node], are_empty=not moves):
            return "nodes that are leaving or not ready use up its NodePool's disruption budget"
        step = self._stepper.take([node], [], {}, ())
        return step.why if isinstance(step, Refusal) else ""


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
