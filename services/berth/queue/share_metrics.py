"""Each queue's share, as metrics. A scrape comes on another thread, so it reads what the service last worked out."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from prometheus_client import REGISTRY
from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from berth.engine.state.queue_status import statuses_of
from berth.engine.state.shares import Shares
from berth.model.pod import CPU
from berth.queue.core import ASSUMED, GATED, LEASED, QueueCore, Waiter

_REFRESH_SECONDS = 2.0
_PODS_A_SECOND, _QUEUES_A_SECOND = 2000, 50  # the pause grows with them, to keep this a small part of the work
_AMOUNTS = {
    "guaranteed": "What a queue is guaranteed.",
    "quota": "The most that a queue may use.",
    "used": "What the bound and assumed pods of a queue ask for.",
    "borrowed": "What a queue uses beyond its guarantee.",
    "waiting": "What the waiting pods of a queue ask for.",
}


class _Latest(Collector):
    metrics: Sequence[Metric] = ()

    def collect(self) -> Iterator[Metric]:
        return iter(self.metrics)


_LATEST = _Latest()
REGISTRY.register(_LATEST)


async def keep_share_metrics(core: QueueCore, clock: Callable[[], float]) -> None:
    while True:
        await asyncio.sleep(
            _REFRESH_SECONDS + len(core.waiters) / _PODS_A_SECOND + len(core.shares.queues) / _QUEUES_A_SECOND
        )
        _LATEST.metrics = share_metrics(core, clock())


def share_metrics(core: QueueCore, now: float) -> list[Metric]:
    shares = core.shares
    if not shares.queues:
        return []
    waiters = [waiter for waiter in core.waiters.values() if waiter.state != ASSUMED]
    leased = [waiter.pod for waiter in waiters if waiter.state == LEASED]
    for pod in leased if shares.tree else ():  # the core counts them as used already
        shares.charge(pod, -1)
    statuses, starved = statuses_of(shares, (waiter.pod for waiter in waiters)), _starved_seconds(shares, waiters, now)
    for pod in leased:
        shares.charge(pod, 1)

    amounts = {name: _gauge(name, text, "resource") for name, text in _AMOUNTS.items()}
    pods = _gauge("pods", "The pods of a queue.", "state")
    valid = _gauge("valid", "0 if a queue has an error, or pods name it and it does not exist.")
    starving = _gauge("starved_seconds", "The longest wait of a pod that its queue's guarantee covers.")
    for status in statuses:
        for name, gauge in amounts.items():
            # Zeros too, so that a series does not come and go.
            for resource, amount in (dict.fromkeys(status.guaranteed, 0) | getattr(status, name)).items():
                if name != "quota" or resource in status.quota:
                    gauge.add_metric([status.name, resource], amount / 1000 if resource == CPU else amount)
        pods.add_metric([status.name, "running"], status.running_pods)
        pods.add_metric([status.name, "waiting"], status.waiting_pods)
        valid.add_metric([status.name], not status.error)
        starving.add_metric([status.name], starved[status.name])
    return [*amounts.values(), pods, valid, starving]


def _gauge(name: str, text: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"berth_queue_{name}", text, labels=["queue", *labels])


def _starved_seconds(shares: Shares, waiters: Sequence[Waiter], now: float) -> defaultdict[str, float]:
    """A gang counts if the guarantee covers all its waiting members."""
    parties: defaultdict[object, list[Waiter]] = defaultdict(list)
    for waiter in waiters if shares.has_guarantees else ():
        if waiter.state != GATED:
            parties[waiter.pod.gang_key or waiter.pod.uid].append(waiter)
    longest: defaultdict[str, float] = defaultdict(float)
    for party in parties.values():
        pod, seconds = party[0].pod, now - party[0].entered
        for account in shares.account_of(pod).lineage:
            if seconds > longest[account.name] and shares.guarantee_covers(account, shares.asked(pod), len(party)):
                longest[account.name] = seconds
    return longest
