"""A pod's devices, in terms that the solver understands. As with all that it is told, the replay has the last word.

The solver adds up amounts, so a pool's devices become resources of that pool alone. Requests select sets of a new
node's devices. Each set is a resource, and a request takes from its own set and from each that contains it: whole
devices by number, and shares by capacity. Partitions take from their counters instead.

Sums miss some things, such as constraints, or that three shares of 60% do not fit two devices. So the allocator also
fills a new node with copies of the pod, and the solver puts no more than that on one.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from berth.engine.framework.plugin import FilterError
from berth.engine.state.cluster import Cluster
from berth.estimator.pools import Pool
from berth.model.pod import PODS, Pod
from berth.model.resource_claims import ExactRequest, ResourceClaim
from berth.plugins.devices.demand import DeviceDemand
from berth.plugins.devices.feasibility import Problems
from berth.plugins.devices.matching import consumption, matcher_of
from berth.plugins.devices.results import allocation_result
from berth.plugins.devices.search import Wanted

_WHOLE_DEVICES = "devices"


class _Ask(NamedTuple):
    slots: frozenset[int]  # the new node's own devices that a request can have
    request: ExactRequest


class DeviceNeeds:
    """Of some pods, by their keys, on the new node of one pool. That node must be in the cluster."""

    def __init__(self, cluster: Cluster, pool: Pool, node: str, pods: Mapping[Hashable, Pod]) -> None:
        self._cluster, self._pool, self._node = cluster, pool, node
        self._matcher = matcher_of(cluster)
        self._inventory = self._matcher.inventory
        self._slots = self._inventory.slots_on(node)
        self.free: dict[str, int] = {}  # of each resource that the needs name
        wanted = {key: DeviceDemand.of(pod, cluster).on(node) for key, pod in pods.items()}
        asks = {key: list(self._asks(claims)) for key, claims in wanted.items()}
        sets = list(dict.fromkeys(ask.slots for own in asks.values() for ask in own))
        self._sets = list(dict.fromkeys([*sets, frozenset().union(*sets)]))
        self.needs = {key: sum(map(self._needs_of, own), Counter[str]()) for key, own in asks.items()}
        self.copies = {key: self._copies(claims) for key, claims in wanted.items()}

    def _own_devices(self, request: ExactRequest) -> frozenset[int] | None:
        """None if devices that other nodes share would do too. Those do not come with a node."""
        free = self._matcher.free(request)
        slots = [slot for slot in self._slots if free[slot]]
        return frozenset(slots) if all(self._inventory.devices[slot].nodes.node_name for slot in slots) else None

    def _asks(self, claims: Sequence[Wanted]) -> Iterator[_Ask]:
        """What the pod is sure to take, so nothing for a request that has a choice."""
        for request in (request for claim in claims for request in claim.spec.requests):
            options = [(self._own_devices(exact), exact) for _, exact in request.alternatives]
            possible = [(slots, exact) for slots, exact in options if slots is None or slots]
            if len(possible) == 1 and possible[0][0] and not possible[0][1].admin_access:
                yield _Ask(possible[0][0], possible[0][1])

    def _needs_of(self, ask: _Ask) -> Counter[str]:
        """For each device, what all of its candidates would take."""
        takings = [self._taking(slot, ask.request) for slot in ask.slots]
        least = {measure: min(taking[measure] for taking in takings) for measure in takings[0]}
        needs: Counter[str] = Counter()
        for number, slots in enumerate(self._sets):
            for measure, amount in least.items() if ask.slots <= slots else ():
                name = f"{measure} of set {number} in {self._pool.name}"
                needs[name] = amount * (ask.request.count or len(ask.slots))
                if name not in self.free:
                    self.free[name] = self._left(slots)[measure]
        return +needs

    def _taking(self, slot: int, request: ExactRequest) -> Counter[str]:
        published = self._inventory.devices[slot]
        if published.device.allows_multiple:
            consumed = consumption(published.id.driver, published.device, request.capacity) or ()
            return Counter({f"capacity {name}": amount for name, amount in consumed})
        taking = Counter({_WHOLE_DEVICES: 1})
        for _, counter, amount in published.consumes:
            taking[f"counter {counter}"] += amount
        return taking

    def _left(self, slots: frozenset[int]) -> Counter[str]:
        inventory, left = self._inventory, Counter[str]()
        for slot in slots:
            device = inventory.devices[slot].device
            left[_WHOLE_DEVICES] += not device.allows_multiple
            for capacity in device.capacities if device.allows_multiple else ():
                left[f"capacity {capacity.name}"] += capacity.value - int(inventory.consumed[capacity.name][slot])
        counters = {(key, counter) for slot in slots for key, counter, _ in inventory.devices[slot].consumes}
        for key, counter in counters:
            left[f"counter {counter}"] += inventory.counters_left[key][counter]
        return left

    def _copies(self, claims: Sequence[Wanted]) -> float:
        """How many such pods the node's devices would serve."""
        specs = tuple(claim.spec for claim in claims)
        if specs not in self._pool.device_copies:
            requests = (exact for spec in specs for request in spec.requests for _, exact in request.alternatives)
            is_local = bool(specs) and all(self._own_devices(exact) is not None for exact in requests)
            self._pool.device_copies[specs] = self._fill_with(claims) if is_local else math.inf
        return self._pool.device_copies[specs]

    def _fill_with(self, claims: Sequence[Wanted]) -> float:
        cluster = self._cluster
        try:
            with cluster.what_if():
                for copies in range(min(self._pool.template.allocatable.get(PODS, 0), 1000)):
                    picks = cluster.tracker(Problems).of(matcher_of(cluster), claims).picks(claims, self._node)
                    if picks is None:
                        return copies
                    name = f"copy {copies}"
                    every_pick = [pick for of_a_claim in picks for pick in of_a_claim]
                    result = allocation_result(self._inventory, every_pick, self._node, name)
                    cluster.apply(ResourceClaim(name=name, allocation=result))
        except FilterError:
            pass  # the replay gives it as the pod's reason
        finally:
            self._inventory.catch_up()
        return math.inf
