"""The metrics that dashboards for kube-scheduler expect, under its names, labels and buckets.

berth's own metrics are named `berth_*`, and are declared beside the code that moves them.
"""

import collections
from bisect import bisect_left
from collections.abc import Collection
from functools import lru_cache, partial
from typing import Any

from prometheus_client import Counter, Gauge, Histogram


def doubling(first: float, count: int) -> list[float]:
    return [first * 2**step for step in range(count)]


class BulkHistogram(Histogram):
    """For what is measured for every pod: `observe` takes two locks and walks through the buckets each time."""

    def observe_all(self, amounts: Collection[float]) -> None:
        self._sum.inc(sum(amounts))
        for bucket, count in collections.Counter(map(partial(bisect_left, self._upper_bounds), amounts)).items():
            self._buckets[bucket].inc(count)


# result is scheduled, unschedulable or error.
SCHEDULE_ATTEMPTS = Counter("scheduler_schedule_attempts", "Attempts to schedule pods.", ["result", "profile"])
ATTEMPT_DURATION = BulkHistogram(
    "scheduler_scheduling_attempt_duration_seconds",
    "Time that one attempt took.",
    ["result", "profile"],
    buckets=doubling(0.001, 15),
)
ALGORITHM_DURATION = BulkHistogram(
    "scheduler_scheduling_algorithm_duration_seconds",
    "Time that the engine took for one pod or gang.",
    buckets=doubling(0.001, 15),
)
# queue is active, backoff, unschedulable or gated.
PENDING_PODS = Gauge("scheduler_pending_pods", "Pods that wait, by queue.", ["queue"])
POD_SCHEDULING_DURATION = BulkHistogram(
    "scheduler_pod_scheduling_sli_duration_seconds",
    "Time from entering the queue to being bound.",
    ["attempts"],
    buckets=doubling(0.01, 20),
)
PREEMPTION_ATTEMPTS = Counter("scheduler_preemption_attempts", "Attempts to free capacity by preemption.")
PREEMPTION_VICTIMS = Histogram("scheduler_preemption_victims", "Victims of one preemption.", buckets=doubling(1, 7))
API_REQUESTS = Counter("rest_client_requests", "Requests to the API server.", ["code", "method"])


@lru_cache(maxsize=1024)
def labelled(metric: Counter | Histogram, *values: str) -> Any:
    """`metric.labels(...)`, for paths that every pod takes."""
    return metric.labels(*values)
