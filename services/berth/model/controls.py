"""The emergency stop."""

from __future__ import annotations

from berth.model.objects import Object

BINDS, PREEMPTION, EVICTIONS, SCALING = ACTIONS = "binds", "preemption", "evictions", "scaling"


class Controls(Object, frozen=True, kw_only=True):
    name: str = "controls"
    paused: tuple[str, ...] = ()
