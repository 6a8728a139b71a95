"""The loops over all nodes, in NumPy. They define what the compiled twins in `compiled_kernels.c` must give."""

from __future__ import annotations

from array import array
from collections.abc import Iterator, Sequence

import numpy as np

from berth.engine.arrays import MAX_SCORE, Asks, Floats, Ids, Mask, Scores


def _at(rows: array[int] | None) -> slice | list[int]:
    return slice(None) if rows is None else rows.tolist()


def with_pod(room: Floats, used: Floats, asks: Asks, rows: array[int] | None) -> Iterator[tuple[Floats, Floats, int]]:
    """For each resource: what the nodes have, what would be in use with the pod, and the weight."""
    for line, amount, weight in asks:
        yield room[line, _at(rows)], used[line, _at(rows)] + float(amount), weight


def fit(out: Mask, room: Floats, used: Floats, asks: Asks, rows: array[int] | None) -> None:
    """Whether each node has room. Like the next three, it writes only `rows`, if they are given."""
    out[_at(rows)] = np.logical_and.reduce([wanted <= has for has, wanted, _ in with_pod(room, used, asks, rows)])


def least_allocated(out: Scores, room: Floats, used: Floats, asks: Asks, rows: array[int] | None) -> None:
    parts = [(has, np.maximum(has - wanted, 0), weight) for has, wanted, weight in with_pod(room, used, asks, rows)]
    out[_at(rows)] = _mean_share(parts)


def most_allocated(out: Scores, room: Floats, used: Floats, asks: Asks, rows: array[int] | None) -> None:
    parts = [(has, np.minimum(wanted, has), weight) for has, wanted, weight in with_pod(room, used, asks, rows)]
    out[_at(rows)] = _mean_share(parts)


def _mean_share(parts: list[tuple[Floats, Floats, int]]) -> Floats:
    total = sum(np.floor(part * MAX_SCORE / np.maximum(has, 1)) * weight for has, part, weight in parts)
    weights = sum((has > 0) * weight for has, _, weight in parts)
    return np.asarray(total // np.maximum(weights, 1))


def balance(out: Scores, room: Floats, used: Floats, asks: Asks, rows: array[int] | None) -> None:
    """100 less the standard deviation of the resources' use, in percent. Resources that a node lacks are left out."""
    parts = list(with_pod(room, used, asks, rows))
    offered = np.array([has > 0 for has, _, _ in parts])
    shares = np.array([np.minimum(wanted / np.maximum(has, 1), 1) for has, wanted, _ in parts]) * offered
    count = np.maximum(offered.sum(axis=0), 1)
    deviation = np.sqrt(sum((shares - sum(shares) / count) ** 2 * offered) / count)
    # For two resources kube-scheduler takes a short cut, which rounds differently.
    gap = shares.max(axis=0, where=offered, initial=0) - shares.min(axis=0, where=offered, initial=1)
    out[_at(rows)] = (1 - np.where(count == 2, gap / 2, deviation)) * MAX_SCORE


def _by_node(nodes: int, ids: Ids | None, width: int, domains: array[int], counts: array[int]) -> Floats:
    table = np.zeros(width)
    table[domains.tolist()] = counts
    return table[1 : nodes + 1] if ids is None else table[ids]


def at_most(out: Mask, ids: Ids | None, width: int, domains: array[int], counts: array[int], limit: float) -> None:
    """Whether the count of each node's domain is within the limit. Without `ids`, node i is domain i + 1."""
    out[:] = _by_node(len(out), ids, width, domains, counts) <= limit


def add_counts(out: Floats, ids: Ids | None, width: int, domains: array[int], counts: array[int], by: float) -> None:
    """Add the count of each node's domain, times `by`."""
    out += _by_node(len(out), ids, width, domains, counts) * by


def mark_domains(out: Mask, ids: Ids, among: Mask, possible: int) -> None:
    """Which domains the nodes are in. `possible` is how many have any node, so that the search may stop early."""
    out[:] = np.bincount(ids[among], minlength=len(out)) > 0


def by_domain(out: Scores, table: Scores, ids: Ids) -> None:
    out[:] = table[ids]


def highest(raw: Floats, among: Mask) -> float:
    return float(raw.max(where=among, initial=-np.inf))


def stretch(out: Scores, raw: Floats, among: Mask) -> None:
    """Scale so that the lowest gets 0 and the highest 100. Nodes outside `among` get 0."""
    low, high = raw.min(where=among, initial=np.inf), highest(raw, among)
    out[:] = np.where(among, MAX_SCORE * ((raw - low) / (high - low)), 0) if high > low else 0


def invert(out: Scores, raw: Floats, among: Mask) -> None:
    """Round, then scale so that the lowest gets 100. Nodes outside `among` get 0."""
    whole = np.floor(raw + 0.5)
    low, high = whole.min(where=among, initial=np.inf), highest(whole, among)
    out[:] = np.where(among, MAX_SCORE * (high + low - whole) / high if high > 0 else MAX_SCORE, 0)


def best(among: Mask, weighted: Sequence[tuple[Scores, int]]) -> int:
    """The first row with the highest weighted sum, or -1 if there is no row to choose from."""
    totals = sum((scores.astype(np.int32) * weight for scores, weight in weighted), np.ones(len(among), np.int32))
    return int((totals * among).argmax()) if among.any() else -1
