"""Pods that have lately finished or been deleted, for `berth.dev/count-finished`."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Iterator

from berth.engine.state.indexes import PodIndex
from berth.engine.state.resident import Resident
from berth.model.selectors import PodSelector

REMEMBERED = 20_000


class Finished:
    def __init__(self) -> None:
        self._index = PodIndex()
        self._ended: OrderedDict[str, float] = OrderedDict()

    def __contains__(self, uid: str) -> bool:
        return uid in self._ended

    def add(self, resident: Resident, when: float) -> None:
        """With a time of 0, which is unknown, the pod counts for as long as it is remembered."""
        self._index.add(resident)
        self._ended[resident.key] = when or math.inf

    def trim(self) -> None:
        """Forget the oldest. This cannot be taken back, so it is not for a trial."""
        while len(self._ended) > REMEMBERED:
            self.remove(next(iter(self._ended)))

    def remove(self, uid: str) -> None:
        if self._ended.pop(uid, None) is not None:
            self._index.remove(self._index.all[uid])

    def since(self, moment: float, selector: PodSelector) -> Iterator[Resident]:
        """Those that the selector matches, and perhaps others."""
        return (resident for resident in self._index.candidates(selector) if self._ended[resident.key] >= moment)
