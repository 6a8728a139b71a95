"""`--shadow`: evaluates each bind that another scheduler makes against the state just before it."""

from __future__ import annotations

import contextlib
import heapq
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import replace

from berth.engine.engine import Engine
from berth.engine.framework.evaluation import Evaluation
from berth.engine.framework.plugin import PluginFailed
from berth.model.claim_states import deallocated
from berth.model.pod import Pod
from berth.model.resource_claims import ResourceClaim
from berth.store.engine_view import EngineView
from berth.store.store import Store

_KEPT = 100
# A scheduler binds in parallel, so a bind can overtake one that was decided before it, and that it relied on.
_OVERTAKING_SECONDS = 5.0


class Suspect(NamedTuple):
    pod: Pod
    reason: str
    since: float


class Shadow(EngineView):
    def __init__(self, store: Store, new_engine: Callable[[], Engine], **options: Any) -> None:
        super().__init__(store, new_engine, **options)
        self._counts = dict.fromkeys(("judged", "infeasible", "agreed", "reordered"), 0)
        self._scored = self._gap_sum = 0
        self._gaps: list[tuple[int, str, str, str]] = []
        self._disagreements: deque[dict[str, str]] = deque(maxlen=_KEPT)
        self._suspects: list[Suspect] = []

    def pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        bound = new if old and old.pending and new and new.node_name else None
        if bound:
            self._convict()
            with self.engine.cluster.what_if():
                self._evaluate(bound)
        super().pod_changed(old, new)
        if bound:
            cleared = [
                suspect
                for suspect in self._suspects
                if suspect.pod is not bound and self._related(suspect.pod, bound) and self._fits(suspect.pod)
            ]
            self._suspects = [suspect for suspect in self._suspects if suspect not in cleared]
            self._counts["reordered"] += len(cleared)

    @staticmethod
    def _related(suspect: Pod, bound: Pod) -> bool:
        return bool(suspect.shape.affinity) or any(rule.selector.matches(bound.labels) for rule in suspect.shape.spread)

    def _fits(self, pod: Pod) -> bool:
        with self.engine.cluster.what_if(), contextlib.suppress(PluginFailed):
            self.engine.cluster.remove_pod(pod.uid)
            return self._evaluate_as_pending(pod).allows(pod.node_name)
        return False

    def _evaluate_as_pending(self, pod: Pod) -> Evaluation:
        """Call on trial. The other scheduler allocates a pod's claims ahead of the bind, so that is taken back."""
        cluster = self.engine.cluster
        for claim in filter(None, map(cluster.objects(ResourceClaim).get, pod.resource_claim_keys)):
            if [consumer.uid for consumer in claim.reserved_for] == [pod.uid]:
                cluster.apply(deallocated(claim))
        return self.engine.evaluate(replace(pod.replacement(), resource_claims=pod.resource_claims), self.clock())

    def _evaluate(self, pod: Pod) -> None:
        self._counts["judged"] += 1
        row = self.engine.cluster.nodes.rows.get(pod.node_name)
        try:
            evaluation = self._evaluate_as_pending(pod)
            if row is None or not evaluation.feasible[row]:
                reasons = [
                    rejection.reason for _, rejection in evaluation.funnel() if row is not None and rejection.nodes[row]
                ]
                self._suspects.append(Suspect(pod, ", ".join(reasons) or "there is no such node", self.clock()))
                return
            best, totals = evaluation.best() or "", evaluation.totals()
        except PluginFailed as failure:
            self._suspects.append(Suspect(pod, str(failure), self.clock()))
            return
        gap = int(totals[self.engine.cluster.nodes.rows[best]] - totals[row])
        self._counts["agreed"] += not gap
        self._scored, self._gap_sum = self._scored + 1, self._gap_sum + gap
        if gap:
            (heapq.heappush if len(self._gaps) < _KEPT else heapq.heappushpop)(
                self._gaps, (gap, pod.key, pod.node_name, best)
            )

    def _convict(self) -> None:
        while self._suspects and self._suspects[0].since < self.clock() - _OVERTAKING_SECONDS:
            pod, reason, _ = self._suspects.pop(0)
            self._counts["infeasible"] += 1
            self._disagreements.append({"pod": pod.key, "node": pod.node_name, "reason": reason})

    def report(self) -> dict[str, Any]:
        self._convict()
        return {
            **self._counts,
            "judged": self._counts["judged"] - len(self._suspects),
            "meanGap": self._gap_sum / max(self._scored, 1),
            "disagreements": list(self._disagreements),
            "gaps": [
                dict(zip(("gap", "pod", "node", "best"), gap, strict=True)) for gap in sorted(self._gaps, reverse=True)
            ],
        }
