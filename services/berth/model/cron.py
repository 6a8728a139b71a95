"""Cron schedules in UTC, as a NodePool's disruption budgets have them."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime

from berth.model.errors import BadInput

_SHORTHANDS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}


def firings_after(schedule: str, start: float) -> Iterator[datetime]:
    from cronsim import CronSim, CronSimError  # few clusters have a schedule

    expression = _SHORTHANDS.get(schedule, schedule).replace("?", "*")
    problem = BadInput(f'"{schedule}" is not a schedule such as "0 9 * * mon-fri" or "@daily"')
    if len(expression.split()) != 5:
        raise problem
    try:
        return CronSim(expression, datetime.fromtimestamp(max(start, 0), UTC))
    except CronSimError:
        raise problem from None


def fired_within(schedule: str, seconds: float, now: float) -> bool:
    first = next(firings_after(schedule, now - seconds), None)
    return first is not None and first.timestamp() <= now
