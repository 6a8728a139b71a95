"""Which pods the scheduler tries in each round of a rehearsal."""

from __future__ import annotations

from berth.controllers.api_server import ApiServer
from berth.model.pod import Pod

_FIRST_CREDIT = 50_000  # tries of pods that have been refused before
_CREDIT_FOR_A_NEW_POD = 2


class SchedulingQueue:
    """A pod that waits is tried again after each change, so it can take what a rollout has just freed, as it really
    would. But a thousand hopeless pods in each of five thousand rounds would take minutes. So those tries are paid for
    from a credit. While that is spent, a pod is tried again only once nothing else moves.
    """

    def __init__(self, api: ApiServer) -> None:
        self._api = api
        self._credit = _FIRST_CREDIT
        self._tried_at: dict[str, int] = {}  # by UID: the cluster's revision after the pod's last try

    def next_round(self, *, last: bool) -> list[Pod]:
        """Empty if nothing has changed for any. Unless it is the `last` chance, pods from the input may be left out."""
        api = self._api
        new, api.unscheduled = list(api.unscheduled.values()), {}
        self._credit += _CREDIT_FOR_A_NEW_POD * len(new)
        if len(api.unschedulable) <= self._credit or (last and not new):
            again = list(api.unschedulable)
        else:
            again = [] if new else sorted(api.unschedulable.keys() & api.made)
        if not new and all(self._tried_at[uid] == api.cluster.revision for uid in again):
            return []
        self._credit = max(0, self._credit - len(again))
        return [*(api.unschedulable.pop(uid).pod for uid in again), *new]

    def refused(self, pod: Pod) -> None:
        self._tried_at[pod.uid] = self._api.cluster.revision
