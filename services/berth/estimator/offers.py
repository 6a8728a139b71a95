"""What a new node of each pool has to offer to each pod. The engine says; nothing here judges a fit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from berth.engine.engine import Engine
from berth.estimator.pools import Pool
from berth.model.pod import Pod
from berth.model.selectors import HOSTNAME
from berth.plugins.node_resources_fit import resource_needs

ATTACHMENTS = "volume attachments"


@dataclass(frozen=True)
class Fit:
    pools: frozenset[Pool]  # on whose new nodes the pod could run, if its rules about pending pods allow
    needs: tuple[tuple[str, int], ...]


def probe_name(pool: Pool) -> str:
    return f"{pool.name} (new)"


class Offers:
    def __init__(self, engine: Engine, pools: Sequence[Pool], pods: Iterable[Pod], now: float) -> None:
        cluster, known = engine.cluster, dict[Hashable, Fit]()
        self.fits: dict[str, Fit] = {}
        self.room: dict[Pool, Counter[str]] = {}
        with cluster.what_if():
            for pool in pools:
                pool.join(cluster, probe_name(pool))
                room = self.room[pool] = Counter(pool.template.allocatable)
                room.subtract(cluster.usage.totals(probe_name(pool)))
                room[ATTACHMENTS] = (
                    min(pool.attach_limits.limits.values(), default=2**20) if pool.attach_limits else 2**20
                )
            for pod in pods:
                likeness = (
                    pod.scheduler_name,
                    pod.namespace,
                    pod.shape,
                    pod.demand,
                    pod.claims,
                    pod.disks,
                    *pod.labels.items(),
                )
                if likeness not in known:
                    evaluation = engine.evaluate(replace(pod, shape=replace(pod.shape, spread=(), affinity=())), now)
                    keys = {term.topology_key for term in pod.shape.affinity}
                    keys |= {rule.topology_key for rule in pod.shape.spread if rule.hard}
                    usable = (
                        x for x in pools if evaluation.allows(probe_name(x)) and keys <= {HOSTNAME, *x.template.labels}
                    )
                    needs = [*resource_needs(evaluation), *([(ATTACHMENTS, len(pod.claims))] if pod.claims else [])]
                    known[likeness] = Fit(frozenset(usable), tuple(needs))
                self.fits[pod.uid] = known[likeness]

    def share(self, pod: Pod, pool: Pool) -> float:
        """The largest part of any resource of a new node that the pod would take."""
        return max((amount / max(self.room[pool][name], 1) for name, amount in self.fits[pod.uid].needs), default=0.0)
