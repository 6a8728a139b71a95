"""The kernels in NumPy. They take no short cuts, and define what their twins in the C files must give."""

from __future__ import annotations

import math
from collections import Counter, deque
from collections.abc import Sequence
from itertools import islice
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from berth.engine.arrays import MAX_SCORE, Floats, Ids, Mask, Scores
from berth.engine.kernels.plain_fragmentation import fragmentation_costs as fragmentation_costs
from berth.engine.kernels.plain_fragmentation import least_fragmenting as least_fragmenting
from berth.model.pod import Requests

# ---- ledger.c ----

JOURNAL = 65_536
_PODS_LINE, _SCORED_LINES = 1, slice(2, 4)


class Ledger:
    """What each node has of each resource, what is in use, and a journal of the rows that changed.

    The matrices have a line for each resource, and begin with `usage.FIRST_LINES`.
    """

    def __init__(self, lines: dict[str, int], allocatable: Floats, used: Floats) -> None:
        self.lines, self.allocatable, self.used = lines, allocatable, used
        self.mark = 0
        self._journal: deque[int] = deque(maxlen=JOURNAL)

    def charge(self, requests: Requests, row: int, sign: int) -> bool:
        """Whether the sums are still exact."""
        is_exact = self.stays_exact(requests, row, sign)
        self.used[1:, row] += sign * _amounts(self, requests)[1:]
        self._journal.appendleft(row)
        self.mark += 1
        return is_exact

    def stays_exact(self, requests: Requests, row: int, sign: int) -> bool:
        amounts = _amounts(self, requests)[1:]
        return bool((self.used[1:, row] + np.maximum(sign * amounts, 0) < 2**53)[amounts != 0].all())

    def changed_since(self, mark: int) -> set[int] | None:
        """The rows that were charged since `mark` was read, or None if there are too many to say."""
        return set(islice(self._journal, self.mark - mark)) if self.mark - mark <= JOURNAL else None


def _amounts(ledger: Ledger, requests: Requests) -> Floats:
    amounts = np.zeros(len(ledger.allocatable))
    amounts[_PODS_LINE], amounts[_SCORED_LINES] = 1, (float(requests.scored_cpu), float(requests.scored_memory))
    for resource, amount in requests.requests:
        amounts[ledger.lines.get(resource, 0)] += float(amount)
    return amounts


# ---- columns.c and rules.c ----

Rule = Literal["fit", "least", "most", "curve", "balance"]
Weighed = tuple[str, int, bool]  # a resource, its weight, and whether it counts for pods that do not ask for it


class RequestColumns:
    """One rule's answer for each node, by the size of the pod. `fit` looks at whatever the pod asks for."""

    def __init__(self, rule: Rule, resources: tuple[Weighed, ...] = (), curve: bytes = bytes(101)) -> None:
        self._rule, self._resources, self._curve = rule, resources, np.frombuffer(curve, np.uint8)

    def get(self, requests: Requests, ledger: Ledger) -> NDArray[Any] | None:
        """None if the requests ask for nothing that matters here. The column is valid until the ledger changes."""
        amounts = _amounts(ledger, requests)
        if self._rule == "fit":
            amounts[_SCORED_LINES] = 0
            return np.asarray((ledger.used + amounts[:, None] <= ledger.allocatable)[amounts > 0].all(axis=0))
        asked = {name for name, line in ledger.lines.items() if line and amounts[line]}.union(dict(requests.requests))
        counted = [(name, weight) for name, weight, always in self._resources if always or name in asked]
        if not counted or (self._rule == "balance" and asked.isdisjoint(dict(counted))):
            return None
        lines, weights = (
            [ledger.lines.get(name, 0) for name, _ in counted],
            np.array([[weight] for _, weight in counted]),
        )
        allocatable = ledger.allocatable[lines]
        taken, offered, whole = (
            np.minimum(ledger.used[lines] + amounts[lines, None], allocatable),
            allocatable > 0,
            allocatable.clip(1),
        )
        if self._rule == "balance":
            return ((1 - _deviation(taken / whole, offered)) * MAX_SCORE).astype(np.uint8)
        percent = np.floor((allocatable - taken if self._rule == "least" else taken) * MAX_SCORE / whole)
        if self._rule != "curve":
            return np.asarray(np.floor(_mean(percent, offered * weights)), np.uint8)
        scores = self._curve[percent.astype(int)] * offered
        return np.asarray(np.floor(_mean(scores, (scores > 0) * weights) + 0.5), np.uint8)


def _mean(values: NDArray[Any], weights: NDArray[Any]) -> Floats:
    return np.asarray(sum(values * weights) / np.maximum(sum(weights), 1))


def _deviation(shares: Floats, offered: Mask) -> Floats:
    """For two resources kube-scheduler takes a short cut, which rounds differently."""
    gap = shares.max(axis=0, where=offered, initial=0) - shares.min(axis=0, where=offered, initial=1)
    return np.where(sum(offered) == 2, gap / 2, np.sqrt(_mean((shares - _mean(shares, offered)) ** 2, offered)))


# ---- counts.c ----


class Domains(Protocol):
    """What the kernels see of a Topology."""

    ids: Ids
    labelled: Mask
    size: int

    @property
    def layout(self) -> tuple[Ids, int, NDArray[Any] | None, int, int]: ...


class Counts:
    """A number of pods for each domain of a topology."""

    def __init__(self, topology: Domains) -> None:
        self.topology = topology
        self._pods: Counter[int] = Counter()
        _, _, ids, self._width, _ = topology.layout
        self._domain_of = np.arange(1, self._width) if ids is None else ids

    def __bool__(self) -> bool:
        return any(self._pods.values())

    def add(self, row: int, pods: int) -> None:
        if domain := self.topology.ids.item(row):
            self._pods[domain] += pods

    def load(self, by_node: dict[str, int], rows: dict[str, int]) -> None:
        """In place of all that it has counted."""
        self._pods.clear()
        for name, pods in by_node.items():
            if name in rows:
                self.add(rows[name], pods)

    def at(self, row: int) -> int:
        return self._pods[self.topology.ids.item(row)]

    def most(self) -> int:
        return max(self._pods.values(), default=0)

    def fewest(self) -> int:
        """The lowest count among the topology's domains."""
        return min(self._pods.values(), default=0) if len(self._pods) == self.topology.size else 0

    def at_most(self, limit: int) -> Mask:
        """The nodes whose domain has no more pods than this."""
        return self.by_node() <= limit

    def domains_among(self, nodes: Mask) -> int:
        """How many domains the nodes are in, domain 0 included."""
        return int(np.count_nonzero(np.bincount(self._domain_of[nodes])))

    def by_node(self) -> Floats:
        by_domain = np.zeros(self._width)
        by_domain[list(self._pods)] = list(self._pods.values())
        return np.asarray(by_domain[self._domain_of])

    def copy(self) -> Counts:
        twin = Counts(self.topology)
        twin._pods.update(self._pods)
        return twin


# ---- weighted_counts.c ----

WeightedCounts = tuple[Counts, float]  # with its weight


def spread_weight(domains: int) -> float:
    """The more domains a topology has, the fewer pods each holds, so the more each pod must weigh."""
    return math.log(domains + 2)


def _summed(weighted_counts: list[WeightedCounts], base: float | Floats, among: Mask) -> tuple[Floats, float, float]:
    raw = sum((counts.by_node() * weight for counts, weight in weighted_counts), np.zeros(len(among)) + base)
    return raw, raw.min(where=among, initial=np.inf), highest(raw, among)


def normalize(weighted_counts: list[WeightedCounts], base: float | Floats, among: Mask) -> Scores:
    """Add the weighted counts to `base`, and scale so that the lowest gets 0 and the highest 100.

    Nodes outside `among` get 0. The compiled twin adds in another order, which can tell only in a sum's last bit.
    """
    raw, low, high = _summed(weighted_counts, base, among)
    return np.where(among, MAX_SCORE * ((raw - low) / (high - low)) if high > low else 0, 0).astype(np.uint8)


def normalize_reversed(weighted_counts: list[WeightedCounts], base: float | Floats, among: Mask) -> Scores:
    """Like `normalize`, but the sums are rounded, and the lowest gets 100."""
    raw, low, high = (np.floor(total + 0.5) for total in _summed(weighted_counts, base, among))
    return np.where(among, MAX_SCORE * (high + low - raw) / high if high > 0 else MAX_SCORE, 0).astype(np.uint8)


# ---- choice.c ----


def all_of(masks: list[Mask]) -> Mask:
    return np.asarray(np.logical_and.reduce(masks))


def count(mask: Mask) -> int:
    return int(np.count_nonzero(mask))


def highest(raw: Floats, among: Mask) -> float:
    return float(raw.max(where=among, initial=-np.inf))


def best(among: Mask, weighted: Sequence[tuple[Scores, int, object]]) -> int:
    """The first row with the highest weighted sum, or -1 if there is no row to choose from."""
    totals = sum((scores.astype(np.int32) * weight for scores, weight, _ in weighted), np.ones(len(among), np.int32))
    return int((totals * among).argmax()) if among.any() else -1
