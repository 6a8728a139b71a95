"""What a new node of each pool has to offer to each pod. The engine says: there is no fit logic here."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from berth.engine.engine import Engine
from berth.engine.framework.plugin import PluginFailed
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


def probe_name(pool: Pool) -> str:
    return f"{pool.name} (new)"


class Offers:
    def __init__(
        self,
        engine: Engine,
        pools: Sequence[Pool],
        pods: Iterable[Pod],
        now: float,
        ruled_out: Mapping[str, Collection[Pool]],
    ) -> None:
        """`ruled_out` has, by UID, the pools that are of no use to a pod, whatever the engine says."""
        self.fits: dict[str, Fit] = {}  # by UID
        self.free: dict[Pool, Counter[str]] = {}  # of a new node, once its daemons run
        cluster, known = engine.cluster, dict[Hashable, Fit]()
        with cluster.what_if():
            for pool in pools:
                pool.join(cluster, probe_name(pool))
                free = self.free[pool] = Counter(pool.template.allocatable)
                free.subtract(cluster.usage.totals(probe_name(pool)))
                attach_limits = pool.attach_limits.limits.values() if pool.attach_limits else ()
                free[ATTACHMENTS] = min(attach_limits, default=_NO_ATTACH_LIMIT)
            for pod in pods:
                key = engine.equivalence_key(pod)
                if key not in known:
                    known[key] = _fit(engine, pod, pools, now)
                fit = known[key]
                if pod.uid in ruled_out:
                    fit = Fit(fit.pools.difference(ruled_out[pod.uid]), fit.needs)
                self.fits[pod.uid] = fit

    def share(self, pod: Pod, pool: Pool) -> float:
        """The largest part of any resource of a new node that the pod would take."""
        return max((amount / max(self.free[pool][name], 1) for name, amount in self.fits[pod.uid].needs), default=0.0)


def _fit(engine: Engine, pod: Pod, pools: Sequence[Pool], now: float) -> Fit:
    """Spread and affinity depend on where the other pending pods go, so here a node only needs their topology keys."""
    try:
        evaluation = engine.evaluate(pod.without_spread_or_affinity(), now)
    except PluginFailed:
        return Fit(frozenset(), ())  # the replay names the plugin in the pod's reason
    keys = {term.topology_key for term in pod.shape.affinity}
    keys |= {rule.topology_key for rule in pod.shape.spread if rule.hard}
    usable = [
        pool for pool in pools if evaluation.allows(probe_name(pool)) and keys <= {HOSTNAME, *pool.template.labels}
    ]
    attachments = [(ATTACHMENTS, len(pod.claims))] if pod.claims else []
    return Fit(frozenset(usable), (*resource_needs(evaluation), *attachments))
