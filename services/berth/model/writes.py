"""The writes to the cluster by which berth's own plugins carry out their allocations."""

from __future__ import annotations

from typing import NamedTuple

from berth.model.storage import Volume, VolumeClaim


class GiveVolume(NamedTuple):
    """Promise the volume to the claim. Without a volume, ask for one to be made for the node."""

    claim: VolumeClaim
    volume: Volume | None
    node: str


AllocationWrite = GiveVolume  # any of the above; `cluster.port.send_write` sends each
