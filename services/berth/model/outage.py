"""Kinds that berth cannot read at present."""

from __future__ import annotations

from berth.model.objects import Object


class Outage(Object, frozen=True, kw_only=True):
    """Its name is the resource's, as in `podgroups.scheduling.x-k8s.io`."""

    kind: str  # the model's
    why: str
