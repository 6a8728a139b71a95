"""Decides the zone (or rack, or region) of each pod whose rules care, before any packing.

Each supply of nodes is stood in for by one phantom node with the room of all of them. The engine places pods on the
phantoms without their rules about single hosts, so it is the engine that balances a spread or keeps a pair together.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from berth.engine.engine import Engine
from berth.engine.placement.gang_trials import GangSpec
from berth.engine.state.indexes import SelectorIndex
from berth.estimator.offers import Offers
from berth.estimator.pools import Pool
from berth.model.pod import Pod, Requests
from berth.model.selectors import HOSTNAME, PodSelector
from berth.model.shape import Shape


class Supply(NamedTuple):
    pool: Pool
    nodes: int
    ordered: bool  # already on their way, so free


class Assignment(NamedTuple):
    pools: dict[str, frozenset[Pool]]  # by UID: where the pod may go
    homes: dict[str, str]  # by UID: pods that fit a present node once the others have their domains


def domain_keys(engine: Engine, pods: Sequence[Pod]) -> dict[str, set[str]]:
    """For each pod, the topology keys of the hard rules that it has, or that another of the pods has about it."""
    index: SelectorIndex[tuple[str, PodSelector]] = SelectorIndex(engine.cluster.namespace_labels)
    own: dict[tuple[Shape, str], set[str]] = {}
    for shape, namespace in dict.fromkeys((pod.shape, pod.namespace) for pod in pods):
        rules = [(term.topology_key, term.pods) for term in (*shape.affinity, *shape.anti_affinity)]
        rules += [(rule.topology_key, PodSelector(rule.selector, (namespace,))) for rule in shape.spread if rule.hard]
        own[shape, namespace] = {key for key, _ in rules}
        for rule in rules:
            index.add(rule[1], rule)
    return {
        pod.uid: {*own[pod.shape, pod.namespace], *(key for key, _ in index.matching(pod)), _gang_key(engine, pod)}
        - {HOSTNAME, ""}
        for pod in pods
    }


def _gang_key(engine: Engine, pod: Pod) -> str:
    return GangSpec.of([pod], engine.cluster).topology_key if pod.gang else ""


def _between_hosts(shape: Shape) -> Shape:
    return replace(
        shape,
        host_ports=(),
        spread=tuple(each for each in shape.spread if each.topology_key != HOSTNAME),
        affinity=tuple(each for each in shape.affinity if each.topology_key != HOSTNAME),
        anti_affinity=tuple(each for each in shape.anti_affinity if each.topology_key != HOSTNAME),
    )


class Domains:
    def __init__(self, engine: Engine, offers: Offers, supplies: Sequence[Supply], now: float) -> None:
        self._engine, self._offers, self._now = engine, offers, now
        self._phantoms = {f"{each.pool.name} ({'ordered' if each.ordered else 'more'})": each for each in supplies}
        self._gang_domains: dict[tuple[str, str], str | None] = {}
        self._shapes: dict[Shape, Shape] = {}

    def assign(self, pods: Sequence[Pod], closed: Sequence[str]) -> Assignment:
        """The `closed` nodes count as domains, but take no pod."""
        cluster, keys = self._engine.cluster, domain_keys(self._engine, pods)
        self._result = Assignment({pod.uid: self._offers.fits[pod.uid].pools for pod in pods if not keys[pod.uid]}, {})
        waiting = [pod for pod in pods if keys[pod.uid] or pod.gang]
        waiting.sort(key=lambda pod: len(self._offers.fits[pod.uid].pools))  # those with the least choice set the scene
        wanted = {pool for pod in waiting for pool in self._offers.fits[pod.uid].pools}
        self._phantoms = {name: each for name, each in self._phantoms.items() if each.pool in wanted}
        with cluster.what_if():
            for name, (pool, count, _) in self._phantoms.items():
                room = {resource: amount * count for resource, amount in self._offers.room[pool].items()}
                cluster.apply(
                    replace(pool.template, name=name, labels=pool.template.labels | {HOSTNAME: name}, allocatable=room)
                )
                for daemon in pool.daemons:  # for rules about them; their room is off already
                    cluster.assume(replace(daemon, uid=f"{daemon.uid} on {name}", demand=Requests()), name)
            self._present = ~cluster.nodes.named([*self._phantoms, *closed])
            while len(left := [pod for pod in waiting if not self._settle(pod, keys[pod.uid])]) < len(waiting):
                waiting = left
        return self._result

    def _settle(self, pod: Pod, keys: set[str]) -> bool:
        engine, nodes, among = self._engine, self._engine.cluster.nodes, self._engine.cluster.nodes.all
        gang, gang_key = (pod.namespace, pod.gang.name if pod.gang else ""), _gang_key(engine, pod)
        if gang_key:
            topology = nodes.topology(gang_key)
            settled = self._gang_domains.get(gang)
            among = topology.labelled if settled is None else topology.ids == topology.values.index(settled)
        if self._present.any() and (homes := engine.evaluate(pod, self._now).feasible & self._present & among).any():
            node = self._result.homes[pod.uid] = nodes.names[int(homes.argmax())]
            self._result.pools.pop(pod.uid, None)
        elif not keys:
            return False
        else:
            pools = self._offers.fits[pod.uid].pools
            loose = self._shapes.get(pod.shape) or self._shapes.setdefault(pod.shape, _between_hosts(pod.shape))
            open_ = engine.evaluate(pod := replace(pod, shape=loose), self._now).feasible & among
            choices = [name for name, each in self._phantoms.items() if each.pool in pools and open_[nodes.rows[name]]]
            if not choices:
                return False
            node = min(choices, key=lambda name: self._cost(pod, self._phantoms[name]))
            labels = self._phantoms[node].pool.template.labels
            self._result.pools[pod.uid] = frozenset(
                x for x in pools if all(x.template.labels.get(k) == labels.get(k) for k in keys)
            )
        engine.cluster.assume(pod, node)
        if gang_key:
            self._gang_domains[gang] = topology.values[topology.ids.item(nodes.rows[node])]
        return True

    def _cost(self, pod: Pod, supply: Supply) -> float:
        return 0.0 if supply.ordered else supply.pool.cost * self._offers.share(pod, supply.pool)
