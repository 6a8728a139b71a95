"""A pod and the node that it would leave."""

from __future__ import annotations

from typing import NamedTuple

from berth.model.pod import Pod


class Evictee(NamedTuple):
    """A pod that a plan may evict, and the node that it is on."""

    pod: Pod
    node: str
