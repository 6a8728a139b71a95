"""Every adapter."""

from __future__ import annotations

from berth.controllers.adapters.description import Adapter

ADAPTERS: tuple[Adapter, ...] = ()
