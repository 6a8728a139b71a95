"""Fills several bins, each on its own, from the same few items.

A bin is full only when all the resources that the items compete for run out together. So it takes next the item whose
shape is most like that of what it has free. Large items go before small ones, which are needed for the last gaps.
"""

from __future__ import annotations

import numpy as np

from berth.engine.arrays import Floats, Mask

_FOR_BEING_LARGE = 0.15
_FOR_BEING_EARLY = 0.03
_CROWDED = 1 - 1e-9


def fill(free: Floats, sizes: Floats, crowded: Floats, crowds: Floats, *, with_the_first: bool) -> Mask:
    """Bin x item: which it takes. `crowded` is bin x item, and `crowds` is item x item: see `crowding`."""
    taken = np.zeros(crowded.shape, np.bool_)
    usable = _usable(free, sizes, crowded)
    scale = _scale(free, sizes, usable)
    lengths = np.sqrt(scale**2 @ (sizes**2).T) + 1e-12
    liking = _FOR_BEING_LARGE * lengths / (lengths * usable + 1e-12).max(axis=1, keepdims=True)
    liking -= _FOR_BEING_EARLY * usable.cumsum(axis=1) / np.maximum(usable.sum(axis=1, keepdims=True), 1)
    if with_the_first:
        liking[:, 0] = np.inf
    bins = np.arange(len(free))  # those that are not full; the other arrays have only their rows
    while (going := usable.any(axis=1)).any():
        if not going.all():
            bins, free, crowded, usable = bins[going], free[going], crowded[going], usable[going]
            scale, lengths, liking = scale[going], lengths[going], liking[going]
        direction = free * scale
        direction /= np.sqrt((direction**2).sum(axis=1, keepdims=True)) + 1e-12
        likeness = (direction * scale) @ sizes.T / lengths
        items = np.where(usable, likeness + liking, -np.inf).argmax(axis=1)
        taken[bins, items] = True
        usable[np.arange(len(bins)), items] = False
        free, crowded = free - sizes[items], crowded + crowds[items]
        usable &= _usable(free, sizes, crowded)
    return taken


def _usable(free: Floats, sizes: Floats, crowded: Floats) -> Mask:
    usable = crowded < _CROWDED
    for resource in range(free.shape[1]):
        usable &= sizes[:, resource] <= free[:, resource, None]
    return usable


def _scale(free: Floats, sizes: Floats, usable: Mask) -> Floats:
    """Bin x resource: it turns amounts into parts of the bin, and weighs a resource by how scarce it is there."""
    free = np.maximum(free, 1)
    pressure = usable @ sizes / free
    return np.asarray(pressure / (pressure.max(axis=1, keepdims=True) + 1e-12) / free)
