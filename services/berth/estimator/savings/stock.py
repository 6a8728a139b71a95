"""The inventory as it stands after some steps: the items that can still move, and the bins that could take them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from berth.engine.arrays import Floats, Ids, Mask
from berth.estimator.pools import Pool
from berth.estimator.savings.fleet import Fleet
from berth.estimator.savings.inventory import Classes, Inventory


@dataclass(frozen=True)
class Stock:
    """A *bin* is a node, or a pool's next new node. The nodes come first."""

    nodes: list[str]
    pools: list[Pool]
    places: Ids  # by bin
    prices: Floats  # by bin
    free: Floats  # bin x resource
    staying: Mask  # by node
    items: Ids  # the inventory's, on the nodes that need not stay
    sources: Ids  # by item: its node
    sizes: Floats  # item x resource
    moves: Ids  # by item

    @classmethod
    def of(cls, inventory: Inventory, fleet: Fleet, removable: set[str], pools: list[Pool]) -> Stock:
        nodes = list(fleet.prices)
        places = [
            inventory.place_of_pool[fleet.added[name]] if name in fleet.added else inventory.place_of[name]
            for name in nodes
        ]
        pool_places = np.array([inventory.place_of_pool[pool] for pool in pools], np.int32)
        free = inventory.free(nodes)
        free[[name in fleet.closed for name in nodes]] = 0
        node_at = np.full(len(inventory.nodes), -1, np.int32)
        for node, name in enumerate(nodes):
            if name in removable:
                node_at[places[node]] = node
        items = np.flatnonzero(node_at[inventory.sources] >= 0).astype(np.int32)
        return cls(
            nodes=nodes,
            pools=pools,
            places=np.concatenate([np.array(places, np.int32), pool_places]),
            prices=np.array([*fleet.prices.values(), *(pool.price for pool in pools)], float),
            free=np.vstack([free, inventory.free_when_new[pool_places - len(inventory.nodes)]]).clip(0),
            staying=np.array([name not in removable for name in nodes], np.bool_),
            items=items,
            sources=node_at[inventory.sources[items]],
            sizes=inventory.sizes[items],
            moves=inventory.moves[items],
        )

    def classes(self, of_inventory: Classes) -> Classes:
        """By this stock's items and bins."""
        return Classes(of_inventory.of_item[self.items], of_inventory.suits[:, self.places])

    def by_node(self, of_items: Floats | Ids) -> Floats:
        """The sums over each node's items."""
        sums = np.zeros((len(self.nodes), *of_items.shape[1:]))
        np.add.at(sums, self.sources, of_items)
        return sums


def worth_buying(inventory: Inventory, fleet: Fleet) -> list[Pool]:
    """The pools for a layout: those that may grow now."""
    ample = min(len(inventory.items), len(inventory.nodes))
    return _undominated(
        inventory,
        [pool for pool in fleet.pools if fleet.may_add(pool)],
        np.vstack([inventory.within_zones.suits, inventory.within_ties.suits]),
        can_run_out=lambda pool: fleet.may_add(pool) < ample,
    )


def of_any_plan(inventory: Inventory) -> list[Pool]:
    """The pools for the bound. A limit excludes none, since a node that goes makes room below it."""
    pools = [pool for pool in inventory.pools if pool.headroom]
    return _undominated(inventory, pools, inventory.by_filters.suits, can_run_out=lambda _: False)


def _undominated(
    inventory: Inventory, pools: list[Pool], suits: Mask, can_run_out: Callable[[Pool], bool]
) -> list[Pool]:
    """Without those that suit no pod, or the same pods as another that has no less of anything and costs no more."""
    chosen: list[Pool] = []
    rivals: dict[tuple[int, bytes], Floats] = {}  # pool x resource
    for pool in sorted(pools, key=lambda pool: (pool.price, pool.name)):
        place = inventory.place_of_pool[pool]
        suited, free = suits[:, place], inventory.free_when_new[place - len(inventory.nodes)]
        kind = pool.weight, suited.tobytes()
        cheaper = rivals.get(kind, inventory.free_when_new[:0])
        if suited.any() and not (cheaper >= free).all(axis=1).any():
            chosen.append(pool)
            if not can_run_out(pool):
                rivals[kind] = np.vstack([cheaper, free])
    return chosen
