"""How a caller wants its pods placed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from berth.engine.arrays import Mask
from berth.engine.framework.evaluation import Evaluation
from berth.engine.framework.timeslice import Search, Timeslice
from berth.engine.framework.victim_policy import VictimPolicy
from berth.engine.state.queue_tree import Claimants
from berth.model.decision import ExtenderResults

# The pod's node must be in every mask. Each stands under the reason that the other nodes are given.
Among = Mapping[str, Mask]
# Picks one of the evaluation's feasible nodes, of which there is at least one, or none.
Choose = Callable[[Evaluation], str | None]


@dataclass(frozen=True, kw_only=True, eq=False)
class Options:
    among: Among = field(default_factory=dict)
    extender_results: Mapping[str, ExtenderResults] = field(default_factory=dict)  # by UID
    hints: Mapping[str, str] = field(default_factory=dict)  # by UID: a node to take if it is feasible
    only_hints: bool = False  # or else no node at all
    score_records: bool = False  # keep the record of each choice

    preempt: bool = True
    claimants: Claimants = None  # for a gang's members: the queues whose guarantees cover all of it
    take_reservations: bool = True  # those of lower priority, for a pod that fits nowhere else
    use_own_reservation: bool = True  # not for a pod that has yet to be evicted: what matches it is a sibling's
    victims: VictimPolicy | None = None  # by default, those of lower priority than the pod
    victims_leave: bool = False  # at once, as in a simulation; otherwise their place is reserved

    timeslice: Timeslice | None = None
    search: Search | None = None  # for a gang's members, whose searches are parts of the gang's
