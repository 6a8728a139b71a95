"""Which of a group's orders still count, and whether more may be placed. It does no I/O and reads no clock.

An ordered machine is *coming* until it joins. It stops counting once the provider says that it has *failed*, or once
it is *overdue*: no node of the group has joined for the provisioning time. Either, or a refused order, makes the group
back off. Plans then pass it over, and so use the next cheapest.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

FIRST_SECONDS, LONGEST_SECONDS = 300.0, 1800.0

Reason = Literal["refused", "failed", "overdue"]


@dataclass
class Orders:
    """Of one group."""

    provision_seconds: float
    coming: int = 0
    failed: int = 0
    overdue: int = 0
    _members: int = 0
    _waiting_since: float = 0.0
    _why: str = ""
    _until: float = 0.0
    _next_seconds: float = FIRST_SECONDS

    def observe(self, members: int, target_size: int, now: float, failed: int = 0, error: str = "") -> Reason | None:
        """Why the group backs off, if it begins to now."""
        awaited, has_grown = max(0, target_size - members), members > self._members
        failed_before, self.failed = self.failed, min(failed, awaited)
        self.overdue = min(self.overdue, awaited - self.failed)
        if has_grown or not self.coming:
            self._waiting_since = now
        if has_grown and now >= self._until:
            self._next_seconds = FIRST_SECONDS
        self._members, self.coming = members, awaited - self.failed - self.overdue
        if self.coming and now - self._waiting_since > self.provision_seconds:
            self.overdue, self.coming = self.overdue + self.coming, 0
            self.back_off(f"the nodes that were ordered have not joined in {self.provision_seconds:g} s", now)
            return "overdue"
        if self.failed > failed_before:
            self.back_off(error or "a machine could not be made", now)
            return "failed"
        return None

    def back_off(self, why: str, now: float) -> None:
        """More failures during one back-off do not lengthen it: they are of the same order."""
        self._why = why
        if now >= self._until:
            self._until = now + self._next_seconds
            self._next_seconds = min(2 * self._next_seconds, LONGEST_SECONDS)

    def failure(self, now: float) -> str:
        """Empty unless it backs off."""
        return self._why if now < self._until else ""
