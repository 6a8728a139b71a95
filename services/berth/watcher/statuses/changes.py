"""From the status that an object should have to the patch that gives it that."""

from __future__ import annotations

from typing import NamedTuple

from berth.model.timestamps import spell_time
from berth.watcher.statuses.observed import Fields, Observed

_LONGEST_MESSAGE = 1024


class StatusChange(NamedTuple):
    observed: Observed
    fields: Fields  # those of its status that are out of date, as they should be
    urgent: bool  # a phase or a condition has turned, rather than a count or a message


def conditions_of(status: Fields) -> list[Fields]:
    listed = status.get("conditions")
    return [condition for condition in listed if isinstance(condition, dict)] if isinstance(listed, list) else []


def is_true(status: Fields, condition_type: str) -> bool:
    return (condition_type, "True") in _states(status)


def condition(condition_type: str, holds: bool, reason: str, message: str = "") -> Fields:
    return {"type": condition_type, "status": str(holds), "reason": reason, "message": message[:_LONGEST_MESSAGE]}


def with_condition(conditions: list[Fields], new: Fields, now: float) -> list[Fields]:
    """It takes the place of the one of its type, and keeps that one's time unless its status differs."""
    stamp = spell_time(now)
    for index, old in enumerate(conditions):
        if old.get("type") == new["type"]:
            if old.get("status") == new["status"]:
                stamp = old.get("lastTransitionTime", stamp)
            return [*conditions[:index], {**new, "lastTransitionTime": stamp}, *conditions[index + 1 :]]
    return [*conditions, {**new, "lastTransitionTime": stamp}]


def differences(status: Fields, wanted: Fields) -> Fields:
    """The wanted fields that the status lacks."""
    return {
        name: value for name, value in wanted.items() if _without_blanks(status.get(name)) != _without_blanks(value)
    }


def change_to(observed: Observed, wanted: Fields) -> StatusChange | None:
    status = observed.status
    if not (fields := differences(status, wanted)):
        return None
    fields = {name: value for name, value in wanted.items() if name not in status} | fields  # so that zeros show too
    turned = "conditions" in fields and _states(fields) != _states(status)
    return StatusChange(observed, fields, urgent=turned or "phase" in fields)


def merge_patch(status: Fields, fields: Fields) -> Fields:
    """A map in a merge patch keeps the keys that it does not name, so those are named as null."""
    patch = dict(fields)
    for name, value in fields.items():
        if isinstance(value, dict) and isinstance(old := status.get(name), dict):
            patch[name] = dict.fromkeys(old) | value
    return patch


def _states(status: Fields) -> list[tuple[object, object]]:
    return [(condition.get("type"), condition.get("status")) for condition in conditions_of(status)]


def _without_blanks(value: object) -> object:
    """Go's clients leave out zeros and empty strings when they write an object back, which changes nothing."""
    if isinstance(value, dict):
        return {name: _without_blanks(part) for name, part in value.items() if part} or None
    if isinstance(value, list):
        return [_without_blanks(part) for part in value] or None
    return value or None
