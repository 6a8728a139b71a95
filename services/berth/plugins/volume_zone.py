from __future__ import annotations

import numpy as np

from berth.engine.arrays import Mask
from berth.engine.framework.plugin import Cycle, Filter
from berth.engine.framework.verdict import EVERYWHERE, Verdict
from berth.engine.state.nodes import Nodes
from berth.model.decision import ClusterEvent
from berth.model.selectors import ZONE, Requirement, Selector
from berth.model.storage import Volume
from berth.model.well_known import REGION
from berth.plugins.claims import claims_of
from berth.plugins.storage_outages import ReadsStorage

# Each label, and the one that stands in for it on a node that lacks it.
_SUCCESSORS = {
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "failure-domain.beta.kubernetes.io/region": REGION,
    ZONE: ZONE,
    REGION: REGION,
}


class VolumeZone(ReadsStorage, Filter):
    """Keeps pods in the zone and region that their volumes are labelled with."""

    wakes_on = ClusterEvent.OBJECTS
    reads = "namespace", "claims", "uid_as_claim_owner"
    only_for = ("claims",)

    def filter(self, cycle: Cycle) -> Verdict:
        if not cycle.pod.claims:
            return EVERYWHERE
        passes, volumes = cycle.nodes.all, cycle.cluster.objects(Volume)
        for claim in claims_of(cycle.pod, cycle.cluster):
            for key, places in volumes[claim.volume].labels.items() if claim.volume in volumes else ():
                if key in _SUCCESSORS:
                    passes = passes & cycle.nodes.remember(_within, key, places)
        return Verdict.allow(passes, "node(s) had no available volume zone", preemption_helps=False)


def _within(nodes: Nodes, key: str, places: str) -> Mask:
    def in_place(label: str) -> Mask:
        return nodes.selected(Selector((Requirement(label, "In", tuple(places.split("__"))),)))

    placeless = ~np.logical_or.reduce([nodes.topology(label).labelled for label in _SUCCESSORS])
    return np.asarray(np.where(nodes.topology(key).labelled, in_place(key), in_place(_SUCCESSORS[key])) | placeless)
