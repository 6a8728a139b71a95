"""What a new node gets once it has joined: drivers, devices, local storage and the pods of DaemonSets."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from berth.engine.engine import Engine
from berth.engine.state.cluster import Cluster
from berth.engine.state.node_slices import usual_slices
from berth.estimator.pools import Pool
from berth.model.node import Node
from berth.model.selectors import HOSTNAME
from berth.model.starting_nodes import BOOT_SECONDS
from berth.model.storage import AttachLimits, Capacity, Driver
from berth.model.well_known import instance_type_of
from berth.model.workloads import DaemonSet
from berth.questions.daemons import start_daemon_sets, unlisted_daemons


def equip(engine: Engine, pools: Sequence[Pool], now: float) -> None:
    cluster = engine.cluster
    storage = _LocalStorage(cluster)
    for pool in pools:
        models = pool.models or pool.members
        if models and not pool.template.declared_features:
            pool.template = replace(pool.template, declared_features=models[0].declared_features)
        pool.attach_limits = _attach_limits(cluster, models, now)
        pool.storage = storage.like(models, pool.own_labels)
        same_type = [model for model in models if instance_type_of(model) == instance_type_of(pool.template)]
        pool.slices = pool.group.slices or usual_slices(cluster, (node.name for node in pool.members or same_type))
    _add_daemon_sets(engine, pools, now)
    for pool in pools:
        pool.daemons[:0] = unlisted_daemons(cluster, pool.models or pool.members)


def _attach_limits(cluster: Cluster, models: Sequence[Node], now: float) -> AttachLimits | None:
    """A node gets its drivers some time after it joins, so only an older one shows which it will lack."""
    model = next((model for model in models if model.name in cluster.objects(AttachLimits)), None)
    limits = cluster.objects(AttachLimits)[model.name] if model else None
    if model and now - model.created >= BOOT_SECONDS:
        return limits
    known = limits or AttachLimits(name="")
    awaited = [driver.name for driver in cluster.objects(Driver).values() if driver.must_be_installed]
    missing = [name for name in awaited if name not in known.drivers]
    return replace(known, unlimited=(*known.unlimited, *missing)) if missing else limits


class _LocalStorage:
    """The CSIStorageCapacities, by the label values that they select."""

    def __init__(self, cluster: Cluster) -> None:
        self._by_label: dict[tuple[str, str], list[Capacity]] = {}
        for capacity in cluster.objects(Capacity).values():
            for rule in capacity.nodes.requirements:
                if rule.operator == "In" and len(rule.values) == 1:
                    self._by_label.setdefault((rule.key, rule.values[0]), []).append(capacity)

    def like(self, models: Sequence[Node], own_labels: Sequence[str]) -> list[Capacity]:
        """For each class, the most that one of these nodes reports for itself. An empty node has at least that."""
        reported = (
            capacity
            for model in (models if self._by_label else ())
            for key in (HOSTNAME, *own_labels)
            for capacity in self._by_label.get((key, model.labels.get(key, "")), ())
        )
        by_size = sorted(reported, key=lambda capacity: capacity.largest)
        return list({capacity.storage_class: capacity for capacity in by_size}.values())


def _add_daemon_sets(engine: Engine, pools: Sequence[Pool], now: float) -> None:
    if not engine.cluster.objects(DaemonSet):
        return
    with engine.cluster.what_if():
        probes = {f"{pool.name} (probe)": pool for pool in pools}
        for probe, pool in probes.items():
            pool.join(engine.cluster, probe)
        for started in start_daemon_sets(engine, probes, now):
            for probe, pool in probes.items():
                if probe in started.running:
                    pool.daemons.append(started.pod)
                elif probe in started.too_small and pool.node_pool:  # or else such types would look like bargains
                    pool.stop_growing(f"it is too small for the DaemonSet {started.key}")
