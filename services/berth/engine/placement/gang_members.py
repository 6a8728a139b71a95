"""A gang's pending members, sorted into variants, and put in an order that owes nothing to the one they came in."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from berth.engine.framework.equivalence import equivalence_key
from berth.engine.placement.gang_spec import Quorum
from berth.engine.placement.placer import Placer
from berth.engine.state.shares import is_device
from berth.model.pod import Pod
from berth.model.selectors import HOSTNAME


class Variant:
    """Members that the filters cannot tell apart, with one role and one pod set."""

    def __init__(self, members: list[Pod], placer: Placer) -> None:
        self.members = members
        self.sample = sample = members[0]
        shape, profile, cluster = sample.shape, placer.profiles.of(sample), placer.cluster
        hard_spread = [rule.topology_key for rule in shape.spread if rule.hard]
        apart_by = {term.topology_key for term in shape.anti_affinity} - {HOSTNAME}
        has_own_plugins = profile.only_own_filters and not profile.permit
        shares_a_claim = len(members) > 1 and bool(sample.claims or sample.resource_claim_keys)
        has_devices = sample.resource_claims or cluster.extended_resources.among(sample.demand)
        # Another member's arrival may open a node to these.
        self.follows_others = bool(shape.affinity or hard_spread)
        # Placed one after another, on whichever nodes, as many of them fit as ever could.
        self.packs_in_any_order = has_own_plugins and not shares_a_claim and len(hard_spread) + len(apart_by) <= 1
        # Two nodes that are both open to them, and have the same free, are as good as each other.
        self.needs_only_resources = has_own_plugins and not (
            self.follows_others or apart_by or has_devices or sample.claims or sample.disks
        )


class Members:
    def __init__(self, pods: Sequence[Pod], placer: Placer) -> None:
        labels_read, self._turns = set(_labels_read(pods)), _turns(pods, placer)
        sharers = Counter(key for pod in pods if pod.resource_claims for key in pod.resource_claim_keys)
        by_key: dict[Hashable, list[Pod]] = {}
        # By name, so that neighbouring ranks get neighbouring nodes.
        for pod in sorted(pods, key=lambda pod: (self._turns.get(pod.uid, 0), len(pod.name), pod.name)):
            key = equivalence_key(pod, placer.profiles.of(pod), placer.cluster, labels_read)
            is_special = pod.unfenced or pod.uid in placer.options.extender_results
            shared = frozenset(key for key in pod.resource_claim_keys if sharers[key] > 1) if sharers else None
            own = pod.gang, pod.shape, pod.demand, pod.active_deadline, shared, is_special and pod.uid
            by_key.setdefault((key, own), []).append(pod)
        self.variants = sorted((Variant(alike, placer) for alike in by_key.values()), key=_hardest_first)
        self.variant_of = {pod.uid: variant for variant in self.variants for pod in variant.members}
        self.all = [pod for variant in self.variants for pod in variant.members]

    @property
    def pack_in_any_order(self) -> bool:
        return len(self.variants) == 1 and self.variants[0].packs_in_any_order and not self.all[0].shape.affinity

    def essential_first(self, quorum: Quorum) -> list[Pod]:
        """Where not all are needed, a leader comes before one more of many workers."""
        if len(self.variants) == 1 or quorum.missing >= len(self.all):
            return self.all
        essential = set()
        for pod in sorted(self.all, key=self._precedence):
            if quorum.is_helped_by(pod):
                quorum = quorum.less([pod])
                essential.add(pod.uid)
        return sorted(self.all, key=lambda pod: (pod.uid not in essential, -pod.priority))

    def _precedence(self, pod: Pod) -> tuple[int, int, int]:
        return self._turns.get(pod.uid, 0), -pod.priority, len(self.variant_of[pod.uid].members)


def _turns(pods: Sequence[Pod], placer: Placer) -> dict[str, int]:
    """By UID. One that has a node in mind goes first, lest another take it; but last if that node is still starting."""
    hints, rows = placer.options.hints, placer.cluster.nodes.rows
    hinted = [pod for pod in pods if hints.get(pod.uid) in rows]
    suitable = {shape: placer.nodes_for_shape(pod) for shape, pod in {pod.shape: pod for pod in hinted}.items()}
    return {pod.uid: -1 if suitable[pod.shape][rows[hints[pod.uid]]] else 1 for pod in hinted}


def _hardest_first(variant: Variant) -> tuple[bool, int, int, int]:
    """The largest, by devices, then CPU, then memory; but those that must be near others come after them."""
    pod, demand = variant.sample, variant.sample.demand
    devices = sum(amount for name, amount in demand.requests if is_device(name)) + len(pod.resource_claims)
    return bool(pod.shape.affinity), -devices, -demand.scored_cpu, -demand.scored_memory


def _labels_read(pods: Sequence[Pod]) -> Iterator[str]:
    """By the members' rules, which may be about each other."""
    for shape in {pod.shape for pod in pods}:
        for term in (*shape.affinity, *shape.anti_affinity):
            yield from term.pods.labels.keys
        for rule in shape.spread:
            yield from rule.selector.keys
