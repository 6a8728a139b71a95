"""The inventory as it stands after some steps: the items that can still move, and the bins that could take them."""

from __future__ import annotations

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
    def of(cls, inventory: Inventory, fleet: Fleet, removable: set[str]) -> Stock:
        nodes, pools = list(fleet.prices), _worth_buying(inventory, fleet)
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


def _worth_buying(inventory: Inventory, fleet: Fleet) -> list[Pool]:
    """Without those that suit no pod, or the same pods as another that has no less of anything and costs no more."""
    ample = len(inventory.items)  # a pool that can run out makes no other needless
    chosen: list[Pool] = []
    rivals: dict[tuple[int, bytes, bytes], list[Floats]] = {}
    for pool in sorted(fleet.pools, key=lambda pool: (pool.price, pool.name)):
        place = inventory.place_of_pool[pool]
        suits, free = inventory.within_zones.suits[:, place], inventory.free_when_new[place - len(inventory.nodes)]
        wider = inventory.within_ties.suits[:, place]
        cheaper = rivals.setdefault((pool.weight, suits.tobytes(), wider.tobytes()), [])
        if not (fleet.may_add(pool) and wider.any()) or any((other >= free).all() for other in cheaper):
            continue
        chosen.append(pool)
        if fleet.may_add(pool) >= min(ample, len(inventory.nodes)):
            cheaper.append(free)
    return chosen
