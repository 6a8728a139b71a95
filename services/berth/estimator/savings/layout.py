"""Where the pods should end up: which nodes stay, which are bought, and what each takes.

Packing all pods afresh would be cheapest, but every old node would then scatter its pods over many new ones, and the
first step to save anything would be most of the plan. So the nodes that are to go stand in a queue, the most wasteful
first, and each bin is filled from a short window at the front. The nodes that stay are filled first. After that, the
first item in the queue gets the bin that holds the most worth for its price: a new node, or an old one that is kept.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from berth.engine.arrays import Floats, Ids, Mask
from berth.estimator.pools import Pool
from berth.estimator.savings.crowding import Marks
from berth.estimator.savings.filling import fill
from berth.estimator.savings.fleet import Fleet
from berth.estimator.savings.inventory import Inventory
from berth.estimator.savings.relaxation import relax
from berth.estimator.savings.stock import Stock

_NOT_WORTH_REPLACING = 0.02  # a node that costs so little more than a new one is kept, which spares its pods a move
_LEAST_WORTH = 0.05  # of an item's share of today's price, for when the relaxation finds free room for all
_WINDOW_TO_TOP_UP, _LARGEST_WINDOW = 100, 500  # in items
_LAST_NODES_CONSIDERED = 3


class Style(NamedTuple):
    window: float  # in bins. 0: a new node takes only the pods of one old node.
    keeps_zones: bool  # every pod stays in its zone, and not only those that a rule ties to it
    keeps_nodes: bool = True  # those that the relaxation keeps stay, though their own pods may not suit them


@dataclass(eq=False)
class Target:
    """A node that gets pods."""

    bin: int
    name: str  # empty until a step adds it
    pool: Pool | None
    price: float
    free: Floats
    items: list[int] = field(default_factory=list)


Layout = dict[str, dict[str, Target]]  # by node that goes, and by the UID of each of its pods


class _Trial(NamedTuple):
    bins: Ids
    window: Ids
    taken: Mask  # bin x item of the window


def lay_out(inventory: Inventory, stock: Stock, fleet: Fleet, style: Style) -> Layout:
    return _Packer(inventory, stock, fleet, style).layout()


class _Packer:
    def __init__(self, inventory: Inventory, stock: Stock, fleet: Fleet, style: Style) -> None:
        self._inventory, self._stock, self._fleet, self._style = inventory, stock, fleet, style
        classes = stock.classes(inventory.within_zones if style.keeps_zones else inventory.within_ties)
        self._class_of, self._suits = classes
        self._nodes = len(stock.nodes)
        relaxed = relax(stock, classes, _NOT_WORTH_REPLACING)
        shares = (stock.sizes / np.maximum(stock.sizes.sum(axis=0), 1)).mean(axis=1)
        self._worth = relaxed.worth + _LEAST_WORTH * shares * stock.prices[: self._nodes][~stock.staying].sum()
        self._staying = relaxed.kept.copy() if style.keeps_nodes else stock.staying.copy()
        self._staying[stock.sources[self._suits.sum(axis=1)[self._class_of] == 1]] = True  # no other bin suits it
        self._queue = self._items_in_order()
        self._waiting = ~self._staying[stock.sources]
        self._targets: list[Target] = []
        self._target_of: dict[int, Target] = {}  # by item
        self._may_add = np.array([fleet.may_add(pool) for pool in stock.pools])
        self._weights = np.array([pool.weight for pool in stock.pools])

    def layout(self) -> Layout:
        stock = self._stock
        least = stock.sizes[self._waiting].min(axis=0, initial=np.inf)
        for node in np.flatnonzero(self._staying & (least <= stock.free[: self._nodes]).all(axis=1)).tolist():
            self._top_up(self._open(node))
        while len(queue := self._queue[self._waiting[self._queue]]):
            self._serve_first(queue)
        for target in self._targets:
            if target.pool and target.items:
                self._shrink(target)
        targets: Layout = {stock.nodes[node]: {} for node in np.flatnonzero(~self._staying)}
        for item, target in self._target_of.items():
            pods = self._inventory.items[stock.items[item]]
            targets[stock.nodes[stock.sources[item]]] |= {pod.uid: target for pod in pods}
        return targets

    def _items_in_order(self) -> Ids:
        """By what their nodes waste for each move. A node that is beyond the moves that are left stays."""
        stock = self._stock
        moves = stock.by_node(stock.moves)
        waste = stock.prices[: self._nodes] - stock.by_node(self._worth)
        order = np.argsort(-waste / np.maximum(moves, 1e-9), kind="stable")
        moves_left = self._fleet.moves_left
        for node in order[~self._staying[order]].tolist():
            if moves[node] > moves_left:
                self._staying[node] = True
            else:
                moves_left -= moves[node]
        return np.argsort(np.argsort(order)[stock.sources], kind="stable").astype(np.int32)

    def _open(self, bin_: int) -> Target:
        stock, is_new = self._stock, bin_ >= self._nodes
        name, pool = ("", stock.pools[bin_ - self._nodes]) if is_new else (stock.nodes[bin_], None)
        if is_new:
            self._may_add[bin_ - self._nodes] -= 1
        price = float(stock.prices[bin_])
        self._targets.append(Target(bin_, name, pool, price, stock.free[bin_].copy()))
        return self._targets[-1]

    def _marks(self, bin_: int) -> list[Marks | None]:
        if bin_ < self._nodes:
            return self._inventory.marks_on(self._stock.nodes[bin_])
        return self._inventory.marks_when_new[self._stock.places[bin_] - len(self._inventory.nodes)]

    def _marks_of(self, items: Ids | list[int]) -> list[Marks | None]:
        return [self._inventory.marks[item] for item in self._stock.items[items].tolist()]

    def _assign(self, items: Ids, target: Target) -> None:
        self._waiting[items] = False
        target.free -= self._stock.sizes[items].sum(axis=0)
        target.items += items.tolist()
        self._target_of |= dict.fromkeys(items.tolist(), target)

    def _top_up(self, target: Target) -> None:
        sizes, between = self._stock.sizes, self._inventory.crowding.between
        while True:
            queue = self._queue[self._waiting[self._queue]]
            for resource, free in enumerate(target.free):
                queue = queue[sizes[queue, resource] <= free]
            window = queue[self._suits[self._class_of[queue], target.bin]][:_WINDOW_TO_TOP_UP]
            if not len(window):
                return
            marks = self._marks_of(window)
            crowded = between([*self._marks(target.bin), *self._marks_of(target.items)], marks).sum(axis=0)
            taken = fill(target.free[None], sizes[window], crowded[None], between(marks, marks), with_the_first=True)[0]
            if not taken.any():
                return
            self._assign(window[taken], target)

    def _serve_first(self, queue: Ids) -> None:
        trial = self._try(self._candidates(queue), queue)
        row = self._best(trial, queue)
        bin_ = int(trial.bins[row])
        to_refill = self._keep(bin_) if bin_ < self._nodes else []
        self._assign(trial.window[trial.taken[row]], target := self._open(bin_))
        for opened in (target, *to_refill) if self._style.window else to_refill:
            self._top_up(opened)

    def _candidates(self, queue: Ids) -> Ids:
        """The first item's own node, the last nodes of the queue, and the pools that a step could pay for."""
        stock, first = self._stock, queue[0]
        source = int(stock.sources[first])
        takes_it = self._suits[self._class_of[first]] & (stock.sizes[first] <= stock.free).all(axis=1)
        sources = stock.sources[queue[::-1]]
        others = sources[takes_it[sources] & (sources != source)]
        last = others[np.flatnonzero(np.diff(others, prepend=-1))][:_LAST_NODES_CONSIDERED]
        at_once = self._fleet.most_at_once(stock.nodes[source]) if self._style.window else 1
        affordable = stock.prices[self._nodes :] < at_once * stock.prices[source]
        usable = takes_it[self._nodes :] & (self._may_add > 0)
        usable &= self._weights == self._weights[usable].max(initial=0)  # as Karpenter, whatever the others cost
        pools = np.flatnonzero(usable & affordable) + self._nodes
        return np.concatenate([[source], last, pools]).astype(np.int32)

    def _try(self, bins: Ids, queue: Ids) -> _Trial:
        stock, between = self._stock, self._inventory.crowding.between
        suits = self._suits[:, bins]
        window = queue[np.take(suits.any(axis=1), self._class_of[queue])][:_LARGEST_WINDOW]
        offered = suits[self._class_of[window]].T & (stock.sources[window] != bins[:, None])
        in_reach = np.ones_like(offered)
        for resource in range(stock.sizes.shape[1]):
            ahead = (offered * stock.sizes[window, resource]).cumsum(axis=1)
            free = stock.free[bins, resource, None]
            in_reach &= (ahead <= self._style.window * free) | (free == 0)
        offered &= in_reach | (stock.sources[window] == stock.sources[queue[0]])
        needed = offered.any(axis=0)
        needed[0] = True
        window, offered = window[needed], offered[:, needed]
        marks, crowded = self._marks_of(window), (~offered).astype(float)
        for row, bin_ in enumerate(bins.tolist()):
            if present := self._marks(bin_):
                crowded[row] += between(present, marks).sum(axis=0)
        taken = fill(stock.free[bins], stock.sizes[window], crowded, between(marks, marks), with_the_first=True)
        return _Trial(bins, window, taken)

    def _best(self, trial: _Trial, queue: Ids) -> int:
        """The row of the bin with the most worth for its price, unless one that takes all that is left costs less."""
        stock, (bins, window, taken) = self._stock, trial
        is_node = bins < self._nodes
        prices = stock.prices[bins] * np.where(is_node, 1 - _NOT_WORTH_REPLACING, 1)
        own = np.bincount(stock.sources[queue], self._worth[queue], len(stock.prices))[bins]
        serves_first = taken[:, 0] | (bins == stock.sources[queue[0]])
        best = int(np.where(serves_first, (taken @ self._worth[window] + own) / prices, -1).argmax())
        rivals = queue[self._suits[self._class_of[queue], bins[best]]]
        if not self._style.window or len(rivals) > len(window) or not np.isin(rivals, window).all():
            return best
        left = np.isin(window, rivals) & ~taken & (stock.sources[window] != bins[:, None])
        finishing = np.where(left.any(axis=1), np.inf, prices)
        holds_the_rest = ~is_node & (left[best] @ stock.sizes[window] <= stock.free[bins]).all(axis=1)
        in_two = prices[best] + (prices[holds_the_rest].min(initial=np.inf) if left[best].any() else 0)
        return int(finishing.argmin()) if finishing.min() < np.inf and finishing.min() <= in_two else best

    def _keep(self, node: int) -> list[Target]:
        """Its items stay after all. Returns the targets that they had."""
        self._staying[node] = True
        items = np.flatnonzero(self._stock.sources == node)
        self._waiting[items] = False
        freed: dict[Target, None] = {}
        for item in items.tolist():
            if target := self._target_of.pop(item, None):
                target.items.remove(item)
                target.free += self._stock.sizes[item]
                freed[target] = None
        return list(freed)

    def _shrink(self, target: Target) -> None:
        """To the cheapest pool that holds its items."""
        stock, pools = self._stock, slice(self._nodes, None)
        holds = (stock.sizes[target.items].sum(axis=0) <= stock.free[pools]).all(axis=1) & (self._may_add > 0)
        holds &= self._suits[self._class_of[target.items], pools].all(axis=0) & (stock.prices[pools] < target.price)
        holds &= self._weights == self._weights[target.bin - self._nodes]
        if holds.any():
            cheapest = int(np.where(holds, stock.prices[pools], np.inf).argmin())
            self._may_add[target.bin - self._nodes] += 1
            self._may_add[cheapest] -= 1
            target.bin, target.pool = self._nodes + cheapest, stock.pools[cheapest]
            target.price = stock.pools[cheapest].price
