"""What a new node of each pool has to offer to each pod. The engine says: there is no fit logic here."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from berth.engine.engine import Engine
from berth.engine.framework.plugin import PluginFailed
from berth.engine.state.cluster import Cluster
from berth.estimator.device_needs import DeviceNeeds
from berth.estimator.pools import Pool
from berth.model.pod import Pod
from berth.model.selectors import HOSTNAME
from berth.plugins.node_resources_fit import resource_needs

ATTACHMENTS = "volume attachments"
_NO_ATTACH_LIMIT = 2**20


@dataclass(frozen=True)
class Fit:
    pools: frozenset[Pool]  # on whose new nodes the pod could run, if its rules about pending pods allow
    needs: tuple[tuple[str, int], ...]
    copies: frozenset[tuple[Pool, float]] = frozenset()  # how many such pods a new node's devices serve


def probe_name(pool: Pool) -> str:
    return f"{pool.name} (new)"


class Offers:
    def __init__(
        self,
        engine: Engine,
        pools: Sequence[Pool],
        pods: Sequence[Pod],
        now: float,
        ruled_out: Mapping[str, Collection[Pool]],
    ) -> None:
        """`ruled_out` has, by UID, the pools that are of no use to a pod, whatever the engine says."""
        self.fits: dict[str, Fit] = {}  # by UID
        self.free: dict[Pool, Counter[str]] = {}  # of a new node, once its daemons run
        self.follows: dict[str, str] = {}  # by UID: an earlier pod that brings the devices of all its claims
        self._least_free: dict[tuple[frozenset[Pool], str], int] = {}
        cluster = engine.cluster
        with cluster.what_if():
            for pool in pools:
                pool.join(cluster, probe_name(pool))
                free = self.free[pool] = Counter(pool.template.allocatable)
                free.subtract(cluster.usage.totals(probe_name(pool)))
                attach_limits = pool.attach_limits.limits.values() if pool.attach_limits else ()
                free[ATTACHMENTS] = min(attach_limits, default=_NO_ATTACH_LIMIT)
            keys = [engine.equivalence_key(pod) for pod in pods]
            samples = dict(zip(keys, pods, strict=True))
            probes = _Probes(engine, pools, now)
            plain = {key: probes.fit(pod) for key, pod in samples.items()}
            known = plain | self._with_devices(cluster, samples, plain, len(pods))
            first_with: dict[frozenset[str], str] = {}  # by the keys of claims
            for pod, key in zip(pods, keys, strict=True):
                fit = known[key]
                if fit.needs != plain[key].needs and (claims := _only_named_claims(pod)):
                    first = first_with.setdefault(claims, pod.uid)
                    if first != pod.uid:
                        self.follows[pod.uid], fit = first, plain[key]
                if pod.uid in ruled_out:
                    fit = replace(fit, pools=fit.pools.difference(ruled_out[pod.uid]))
                self.fits[pod.uid] = fit

    def _with_devices(
        self, cluster: Cluster, samples: Mapping[Hashable, Pod], plain: Mapping[Hashable, Fit], pods: int
    ) -> dict[Hashable, Fit]:
        """The fits of the samples that need devices. Those become resources of their pool, which no other lacks."""
        extended = cluster.extended_resources
        needy = {key: pod for key, pod in samples.items() if pod.resource_claims or extended.among(pod.demand)}
        fits = {key: plain[key] for key in needy}
        for pool in self.free if needy else ():
            fitting = {key: pod for key, pod in needy.items() if pool in fits[key].pools}
            devices = DeviceNeeds(cluster, pool, probe_name(pool), fitting)
            for key, needs in devices.needs.items():
                fit = fits[key]
                copies = fit.copies | {(pool, devices.copies[key])}
                fits[key] = replace(fit, needs=(*fit.needs, *needs.items()), copies=copies)
            for other, free in self.free.items():
                free.update({name: left if other is pool else left * pods for name, left in devices.free.items()})
            for resource, amount in {request for pod in fitting.values() for request in extended.among(pod.demand)}:
                if not pool.template.allocatable.get(resource):
                    self.free[pool][resource] = max(self.free[pool][resource], amount * pods)
        return fits

    def largest_share(self, pod: Pod, pools: frozenset[Pool]) -> float:
        """The largest `share` on any of the pools."""
        needs = self.fits[pod.uid].needs if pools else ()
        for name, _ in needs:
            if (pools, name) not in self._least_free:
                self._least_free[pools, name] = max(min(self.free[pool][name] for pool in pools), 1)
        return max((amount / self._least_free[pools, name] for name, amount in needs), default=0.0)

    def share(self, pod: Pod, pool: Pool) -> float:
        """The largest part of any resource of a new node that the pod would take."""
        return max((amount / max(self.free[pool][name], 1) for name, amount in self.fits[pod.uid].needs), default=0.0)


def _only_named_claims(pod: Pod) -> frozenset[str]:
    """Empty if some of its claims are its own."""
    return frozenset(() if any(entry.template for entry in pod.resource_claims) else pod.resource_claim_keys)


class _Probes:
    """One new node of each pool, in the cluster."""

    def __init__(self, engine: Engine, pools: Sequence[Pool], now: float) -> None:
        self._engine, self._pools, self._now = engine, pools, now
        self._rows = np.array([engine.cluster.nodes.rows[probe_name(pool)] for pool in pools], np.intp)
        self._usable: dict[Hashable, frozenset[Pool]] = {}  # there may be a thousand pools, but few sets of them

    def fit(self, pod: Pod) -> Fit:
        """Spread and affinity depend on where the other pending pods go, so here a node only needs their keys."""
        try:
            evaluation = self._engine.evaluate(pod.without_spread_or_affinity(), self._now)
        except PluginFailed:
            return Fit(frozenset(), ())  # the replay names the plugin in the pod's reason
        keys = {term.topology_key for term in pod.shape.affinity}
        keys |= {rule.topology_key for rule in pod.shape.spread if rule.hard}
        keys.discard(HOSTNAME)
        feasible = evaluation.feasible[self._rows]
        if (known := (feasible.tobytes(), frozenset(keys))) not in self._usable:
            pools = itertools.compress(self._pools, feasible.tolist())
            self._usable[known] = frozenset(pool for pool in pools if keys <= pool.template.labels.keys())
        attachments = [(ATTACHMENTS, len(pod.claims))] if pod.claims else []
        return Fit(self._usable[known], (*resource_needs(evaluation), *attachments))
