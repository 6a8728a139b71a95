"""What happens to nodes in a what-if."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Disturbance(NamedTuple):
    """Nodes, by name."""

    lose: Sequence[str] = ()
    drain: Sequence[str] = ()
    roll: Sequence[str] = ()
    surge: int = 0
