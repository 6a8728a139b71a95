"""Decides the zone (or rack, or region) of each pod whose rules care, before any packing.

The solver knows sizes and rules about single hosts. It cannot keep a zone spread even, or a gang in one rack. So the
engine settles those first, and the solver is told for each pod which pools are left to it.

Nobody knows yet how many nodes there will be. So each supply of nodes is stood in for by one *phantom*: a node with
the template's labels and the capacity of the whole supply. The engine places the pods on the phantoms, without their
rules about single hosts, since a phantom is many hosts. Say six replicas spread over the zones a, b and c: two land on
a phantom in each zone, and each may then use any pool of its phantom's zone. Afterwards the phantoms are taken away.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from berth.engine.arrays import Ids, Mask
from berth.engine.engine import Engine
from berth.engine.placement.gang_spec import GangSpec
from berth.engine.state.indexes import SelectorIndex
from berth.estimator.binpack import Binpacker, first
from berth.estimator.gang_domains import GangDomains
from berth.estimator.offers import Fit, Offers
from berth.estimator.pools import Pool, Supply
from berth.model.pod import Pod, Requests
from berth.model.selectors import HOSTNAME, PodSelector
from berth.model.shape import Shape


@dataclass
class DomainChoices:
    """A pod that is in neither mapping has no domain that would take it."""

    pools: dict[str, frozenset[Pool]] = field(default_factory=dict)  # by UID: those that the solver may use for it
    # By UID: pods that need no new node after all. Once the other zones have their share, a spread lets them in.
    on_existing_nodes: dict[str, str] = field(default_factory=dict)


class _Rule(NamedTuple):
    topology_key: str
    pods: PodSelector


def domain_keys(engine: Engine, pods: Sequence[Pod]) -> dict[str, set[str]]:
    """By UID, the topology keys that matter to a pod, other than the hostname.

    They are those of its own hard rules, of the rules that another of the pods has about it, and of its gang.
    """
    rules_about: SelectorIndex[_Rule] = SelectorIndex(engine.cluster.namespace_labels)
    own_rules: dict[tuple[Shape, str], list[_Rule]] = {}
    for shape, namespace in dict.fromkeys((pod.shape, pod.namespace) for pod in pods):
        own_rules[shape, namespace] = _hard_rules(shape, namespace)
        for rule in own_rules[shape, namespace]:
            rules_about.add(rule.pods, rule)
    keys = {}
    for pod in pods:
        rules = *own_rules[pod.shape, pod.namespace], *rules_about.matching(pod)
        keys[pod.uid] = {*_gang_topology_keys(engine, pod), *(rule.topology_key for rule in rules)} - {HOSTNAME}
    return keys


def choose_domains(
    engine: Engine,
    binpacker: Binpacker,
    offers: Offers,
    supplies: Sequence[Supply],
    pods: Sequence[Pod],
    closed: Sequence[str],
) -> DomainChoices:
    """The `closed` nodes count as domains, but take no pod. The cluster is left as it was."""
    keys = domain_keys(engine, pods)
    choices = DomainChoices(pools={pod.uid: offers.fits[pod.uid].pools for pod in pods if not keys[pod.uid]})
    # A gang without rules is here too: it was refused as a whole, so some members may fit the nodes that exist.
    undecided = [pod for pod in pods if keys[pod.uid] or pod.gang]
    undecided.sort(key=lambda pod: len(offers.fits[pod.uid].pools))  # those with the least choice go first
    useful_pools = {pool for pod in undecided for pool in offers.fits[pod.uid].pools}
    with engine.cluster.what_if():
        phantoms = {_add_phantom(engine, supply, offers): supply for supply in supplies if supply.pool in useful_pools}
        trial = _PhantomTrial(engine, binpacker, offers, phantoms, closed, choices)
        gangs = GangDomains(engine.cluster, undecided, trial.place_anywhere)
        while True:  # a pod that is refused may be accepted once the pod that it must be near has a place
            refused = [pod for pod in undecided if not trial.place(pod, keys[pod.uid], gangs.nodes_for(pod))]
            if len(refused) == len(undecided):
                return choices
            undecided = refused


def _add_phantom(engine: Engine, supply: Supply, offers: Offers) -> str:
    pool = supply.pool
    name = f"{pool.name} ({'ordered' if supply.ordered else 'more'})"
    capacity = {resource: amount * supply.nodes for resource, amount in offers.free[pool].items()}
    labels = pool.template.labels | {HOSTNAME: name}
    engine.cluster.apply(replace(pool.template, name=name, labels=labels, allocatable=capacity))
    for daemon in pool.daemons:  # for the rules about them; their requests are off the capacity already
        engine.cluster.assume(replace(daemon, uid=f"{daemon.uid} on {name}", demand=Requests()), name)
    return name


class _PhantomTrial:
    """Places pods in a cluster that the phantoms have joined, and writes what follows from that into `choices`."""

    def __init__(
        self,
        engine: Engine,
        binpacker: Binpacker,
        offers: Offers,
        phantoms: Mapping[str, Supply],
        closed: Sequence[str],
        choices: DomainChoices,
    ) -> None:
        self._engine, self._nodes, self._binpacker = engine, engine.cluster.nodes, binpacker
        self._offers, self._phantoms, self._choices = offers, phantoms, choices
        self._existing = ~self._nodes.named([*phantoms, *closed])
        self._shapes_for_phantoms: dict[Shape, Shape] = {}
        self._choices_by_fit: dict[Fit, tuple[Ids, Mask]] = {}  # the phantoms' rows, the cheapest first, and as a mask
        self._pools_by_domains: dict[Hashable, frozenset[Pool]] = {}

    def place(self, pod: Pod, keys: set[str], allowed: Mask) -> bool:
        """On a node that exists if it can, since that is free, or else on the cheapest phantom."""
        if node := self._place_on_existing_node(pod, allowed):
            self._choices.on_existing_nodes[pod.uid] = node
            self._choices.pools.pop(pod.uid, None)
        elif keys and (node := self._place_on_phantom(pod, allowed)):
            self._choices.pools[pod.uid] = self._pools_in_same_domains(pod, self._phantoms[node].pool, keys)
        else:
            return False
        return True

    def place_anywhere(self, pod: Pod, allowed: Mask) -> str | None:
        """As `place` does, but it leaves the choices alone."""
        return self._place_on_existing_node(pod, allowed) or self._place_on_phantom(pod, allowed)

    def _place_on_existing_node(self, pod: Pod, allowed: Mask) -> str | None:
        allowed = allowed & self._existing
        placed = self._binpacker.place(pod, allowed, first) if allowed.any() else None
        return placed.node if placed else None

    def _place_on_phantom(self, pod: Pod, allowed: Mask) -> str | None:
        if pod.shape not in self._shapes_for_phantoms:
            self._shapes_for_phantoms[pod.shape] = _without_host_rules(pod.shape)
        if (fit := self._offers.fits[pod.uid]) not in self._choices_by_fit:
            names = [name for name, supply in self._phantoms.items() if supply.pool in fit.pools]
            names.sort(key=lambda name: self._cost(pod, self._phantoms[name]))
            self._choices_by_fit[fit] = np.array([self._nodes.rows[name] for name in names]), self._nodes.named(names)
        cheapest_first, usable = self._choices_by_fit[fit]
        placed = self._binpacker.place(
            replace(pod, shape=self._shapes_for_phantoms[pod.shape]),
            allowed & usable,
            lambda evaluation: self._nodes.names[cheapest_first[evaluation.feasible[cheapest_first].argmax()]],
        )
        return placed.node if placed else None

    def _cost(self, pod: Pod, supply: Supply) -> tuple[float, float]:
        if supply.ordered:
            return -math.inf, 0.0
        return -supply.pool.weight, supply.pool.cost * self._offers.share(pod, supply.pool)

    def _pools_in_same_domains(self, pod: Pod, chosen: Pool, keys: set[str]) -> frozenset[Pool]:
        pools, domains = self._offers.fits[pod.uid].pools, tuple((key, chosen.template.labels.get(key)) for key in keys)
        if (pools, domains) not in self._pools_by_domains:
            self._pools_by_domains[pools, domains] = frozenset(
                pool for pool in pools if all(pool.template.labels.get(key) == value for key, value in domains)
            )
        return self._pools_by_domains[pools, domains]


def _hard_rules(shape: Shape, namespace: str) -> list[_Rule]:
    terms = [_Rule(term.topology_key, term.pods) for term in (*shape.affinity, *shape.anti_affinity)]
    spreads = [_Rule(rule.topology_key, PodSelector(rule.selector, (namespace,))) for rule in shape.spread if rule.hard]
    return terms + spreads


def _gang_topology_keys(engine: Engine, pod: Pod) -> tuple[str, ...]:
    return GangSpec.of([pod], engine.cluster).all_required_levels(engine.cluster) if pod.gang else ()


def _without_host_rules(shape: Shape) -> Shape:
    return replace(
        shape,
        host_ports=(),
        spread=tuple(rule for rule in shape.spread if rule.topology_key != HOSTNAME),
        affinity=tuple(term for term in shape.affinity if term.topology_key != HOSTNAME),
        anti_affinity=tuple(term for term in shape.anti_affinity if term.topology_key != HOSTNAME),
    )
