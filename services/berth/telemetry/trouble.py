"""What is wrong with this process now. /readyz, the metrics and the log all tell it from here.

Whoever can meet a kind of trouble keeps a `Trouble`, calls `report` each time that it does, and `clear` when the same
thing works again. The log says it at once, and again every minute for as long as it lasts.
"""

from __future__ import annotations

import asyncio
import logging
import math
from collections.abc import Iterator
from time import monotonic

from prometheus_client import REGISTRY, Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

log = logging.getLogger(__name__)

REMIND_SECONDS = 60.0

_present: dict[Trouble, None] = {}


class Trouble:
    """`stops_scheduling` fails /readyz. Otherwise only a feature is off, or some pods wait."""

    def __init__(self, *, stops_scheduling: bool) -> None:
        self.stops_scheduling = stops_scheduling
        self.cause = self.message = ""
        self.until = math.inf
        self._logged_at: dict[str, float] = {}  # by cause, so that two that take turns do not flood the log

    def report(self, cause: str, message: str, seconds: float = math.inf) -> None:
        """`cause` becomes a metric's label, so it must be one of few. It clears itself after `seconds`."""
        self.cause, self.message, self.until = cause, message, monotonic() + seconds
        _present[self] = None
        self.remind()

    def clear(self) -> None:
        if self in _present:
            del _present[self]
            log.info("recovered", extra={"cause": self.cause})
            self.cause = self.message = ""
            self._logged_at.clear()

    def remind(self) -> None:
        now = monotonic()
        if self.cause not in self._logged_at or now >= self._logged_at[self.cause] + REMIND_SECONDS:
            self._logged_at[self.cause] = now
            if self.stops_scheduling:
                log.error("cannot schedule: %s", self.message, extra={"cause": self.cause})
            else:
                log.warning("%s", self.message, extra={"cause": self.cause})


def stopping_scheduling() -> list[Trouble]:
    return [trouble for trouble in list(_present) if trouble.stops_scheduling]


async def keep_reminding() -> None:
    while True:
        await asyncio.sleep(1)
        for trouble in list(_present):
            if monotonic() > trouble.until:
                trouble.clear()
            else:
                trouble.remind()


class _Causes(Collector):
    def collect(self) -> Iterator[Metric]:
        for name, meaning, stops in (
            ("berth_cannot_schedule", "1 for each cause that keeps berth from scheduling.", True),
            ("berth_degraded", "1 for each cause that switches a feature off, or holds some pods back.", False),
        ):
            gauge = GaugeMetricFamily(name, meaning, labels=["cause"])
            for cause in sorted({trouble.cause for trouble in list(_present) if trouble.stops_scheduling == stops}):
                gauge.add_metric([cause], 1)
            yield gauge


REGISTRY.register(_Causes())
