"""The NumPy twin of fragmentation.c: what a pod would cost each node in usable accelerator capacity.

A node's *usable* capacity is an average over the pod types of a mix. For a type that does not fit, it is 0. For one
that does, it blends two measures:

- what is *reachable*: all that is free on the accelerators that have enough for the type. This is the measure of
  Fragmentation Gradient Descent. It looks one pod ahead, so it sees CPU run out only when it is too late.
- what would be *filled* if the node got pods of that type alone, until its accelerators or other resources ran out.

Amounts of accelerators are whole numbers in 32-bit floats, and each type's term is cut to a whole number. So every sum
is exact in any order, equal nodes tie exactly, and the twins agree to the last bit.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from berth.engine.arrays import Floats, Ids, Mask

Singles = NDArray[np.float32]

NO_MATCH = 2.0**30  # as a share: the accelerator is of no use to the request
_NOTHING_SPARE = 0.25  # less than any request, yet enough for a type that asks for none
_REACHABLE_PART = 0.75
_FULLER_FIRST = 2**-16  # of nodes that lose the same, the one with less to lose is cheaper


class Supply(NamedTuple):
    spare: Floats  # by resource and node
    first: Ids  # by node: the index of its first accelerator; and at the end, the number of accelerators
    free: Singles  # by accelerator
    kind: Ids  # likewise: accelerators of one kind are alike to every request
    kinds: int


class Mix(NamedTuple):
    weights: Singles  # by type
    eligible: Mask  # by node and type
    per_unit: Singles  # by resource and type: one over the request, or NO_MATCH without one
    shares: Singles  # by kind and type: what it takes of one accelerator
    counts: Singles  # by type: how many times it takes that


class Candidate(NamedTuple):
    """The pod to place."""

    amounts: Floats  # by resource
    shares: Singles  # by ask and kind
    counts: Ids  # by ask and node
    distinct: Mask  # by ask: whether it takes another accelerator each time


def fragmentation_costs(supply: Supply, mix: Mix, pod: Candidate, among: Mask) -> Floats:
    """The usable capacity that each node would lose, if the pod took the best accelerators. 0 outside `among`."""
    costs = np.zeros(len(among))
    costs[among] = _place(supply, mix, pod, np.flatnonzero(among))[0]
    return costs


def least_fragmenting(supply: Supply, mix: Mix, pod: Candidate, row: int) -> Ids:
    """For each of the node's accelerators: 1 if the pod would take it first, 2 if second, and so on; 0 if not."""
    steps: Ids = _place(supply, mix, pod, np.array([row]))[1][0]
    return steps


def _place(supply: Supply, mix: Mix, pod: Candidate, rows: NDArray[np.intp]) -> tuple[Floats, Ids]:
    """Take accelerators one by one: each time that which leaves most usable, then the fullest, then the first."""
    widths = np.diff(supply.first)[rows]
    places = np.arange(widths.max(initial=0))
    exists = places < widths[:, None]
    indexes = np.where(exists, supply.first[rows, None] + places, 0)
    left, kind = supply.free[indexes] * exists, supply.kind[indexes]
    steps = np.zeros(left.shape, np.int32)

    before = _usable(_parts(mix, kind, left).sum(axis=2), _copies(mix, rows, supply.spare[:, rows]), mix)
    copies = _copies(mix, rows, supply.spare[:, rows] - pod.amounts[:, None])
    for shares, counts, distinct in zip(pod.shares[:, kind], pod.counts[:, rows], pod.distinct, strict=True):
        matches = shares < NO_MATCH
        for done in range(counts.max(initial=0)):
            matches[counts <= done] = False
            # If none has enough, the filters know better, and the one with most will do.
            most = (left * matches).max(axis=1, initial=0, keepdims=True)
            serves = matches & (left > 0) & (left >= np.minimum(shares, most))
            if not (served := np.flatnonzero(serves.any(axis=1))).size:
                break
            rest, parts = np.maximum(left - shares, 0), _parts(mix, kind, left)
            sums = parts.sum(axis=2, keepdims=True) - parts + _parts(mix, kind, rest)
            after = np.where(serves, _usable(sums, copies[:, None], mix), -1)
            best = np.where(after == after.max(axis=1, keepdims=True), left, np.inf).argmin(axis=1)
            taken = served, best[served]
            left[taken], matches[taken] = rest[taken], not distinct
            steps[taken] = np.where(steps[taken], steps[taken], steps[served].max(axis=1) + 1)
    return before - _usable(_parts(mix, kind, left).sum(axis=2), copies, mix) + before * _FULLER_FIRST, steps


def _parts(mix: Mix, kind: Ids, left: Singles) -> Singles:
    """By node, accelerator and type: how many shares fit, what is reachable, and what those shares come to."""
    shares, free = mix.shares[kind], left[..., None]
    slots = np.floor(free / shares)
    return np.stack([slots, free * (slots > 0), slots * shares])


def _copies(mix: Mix, rows: NDArray[np.intp], spare: Floats) -> Singles:
    """By node and type: how many pods the other resources would hold."""
    held = np.maximum(spare, _NOTHING_SPARE).astype(np.float32)[:, :, None] * mix.per_unit[:, None, :]
    return np.asarray(held.min(axis=0, initial=NO_MATCH) * mix.eligible[rows])


def _usable(sums: Singles, copies: Singles, mix: Mix) -> NDArray[np.int64]:
    slots, reachable, packed = sums
    fitting = np.minimum(copies, np.floor(slots / mix.counts))
    filled = packed * (fitting * mix.counts / np.maximum(slots, 1))
    mixed = _REACHABLE_PART * reachable + (1 - _REACHABLE_PART) * filled
    return np.asarray(np.where(fitting >= 1, mix.weights * mixed, 0).astype(np.int64).sum(axis=-1))
