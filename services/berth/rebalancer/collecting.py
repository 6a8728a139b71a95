"""Brings node metrics into the store, and keeps the policies' labels on the nodes."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Collection, Iterable

from prometheus_client import Counter

from berth.cluster.port import ClusterPort
from berth.model.decision import ClusterEvent
from berth.model.errors import Unavailable
from berth.model.node import Node
from berth.model.telemetry import Metric, TelemetryPolicy
from berth.rebalancer.labelling import Labelling
from berth.rebalancer.sources import MetricSource
from berth.store.changes import Gone, encode, put
from berth.store.follower import LogFollower
from berth.store.store import Actor
from berth.store.writes import Write
from berth.telemetry.trouble import Trouble

log = logging.getLogger(__name__)

FAILURES = Counter("berth_metric_read_failures", "Times that a node metric could not be read.")

_SLOWEST_READ_SECONDS = 60.0


async def collect(
    source: MetricSource,
    always: Collection[str],
    follower: LogFollower,
    actor: Actor,
    cluster: ClusterPort | None,
    seconds: float,
) -> None:
    """Without a cluster, no node is labelled."""
    labelling, without_data = Labelling(), Trouble(stops_scheduling=False)
    while True:
        await follower.loaded()
        replica = follower.replica
        policies = list(replica.of(TelemetryPolicy).values())
        names = sorted({*always, *(name for policy in policies for name in policy.metrics)})
        metrics = {metric.name: metric for metric in await asyncio.gather(*(_sample(source, name) for name in names))}
        _report_empty(
            without_data, metrics.values() if replica.of(Node) else (), lasting=seconds + _SLOWEST_READ_SECONDS
        )
        writes: list[Write] = [
            ("put", "Metric", name, put(metric), "", int(ClusterEvent.OBJECTS)) for name, metric in metrics.items()
        ]
        writes += [
            ("gone", "Metric", name, encode(Gone("Metric", name)), "", 0)
            for name in replica.of(Metric).keys() - metrics
        ]
        await follower.store.write(actor, replica.epoch, writes)
        for node, labels in labelling.changes(replica.of(Node).values(), policies, metrics, time.time()).items():
            if cluster and not (reply := await cluster.label_node(node, labels)).ok:
                log.warning("cannot label %s: %s", node, reply.message)
        await asyncio.sleep(seconds)


def _report_empty(trouble: Trouble, metrics: Iterable[Metric], lasting: float) -> None:
    """It lapses by itself, since this process may stop leading."""
    if empty := [metric.name for metric in metrics if not metric.values]:
        trouble.report("node_metrics", f"--metrics-source has no fresh {', '.join(empty)} for any node", lasting)
    else:
        trouble.clear()


async def _sample(source: MetricSource, name: str) -> Metric:
    """A metric that cannot be read has no values, rather than old ones."""
    try:
        return Metric(name=name, values=await source.read(name), sampled=time.time())
    except Unavailable as error:
        FAILURES.inc()
        log.warning("cannot read the metric %s: %s", name, error)
        return Metric(name=name, sampled=time.time())
