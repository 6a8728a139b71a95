"""The labels that follow from a node's zone. Volumes select by those of their driver, so a new node needs them too."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from berth.model.node import Node
from berth.model.selectors import ZONE
from berth.model.well_known import REGION, zone_of

_OF_A_ZONE = "topology.k8s.aws/zone-id"
_OF_A_REGION = REGION, "failure-domain.beta.kubernetes.io/region"


class Zones:
    def __init__(self, nodes: Iterable[Node]) -> None:
        self._seen: defaultdict[str, dict[str, str]] = defaultdict(dict)  # by zone
        self._aliases = {ZONE}  # keys whose value is the zone's name
        for node in nodes:
            if zone := zone_of(node):
                self._seen[zone] |= {key: node.labels[key] for key in (_OF_A_ZONE, *_OF_A_REGION) if key in node.labels}
                self._aliases.update(
                    key for key, value in node.labels.items() if value == zone and key.endswith("zone")
                )
        self.names = sorted(self._seen)
        self.keys = frozenset({*self._aliases, _OF_A_ZONE, *_OF_A_REGION})
        regions = {key: {labels[key] for labels in self._seen.values() if key in labels} for key in _OF_A_REGION}
        self._only_region = {key: min(values) for key, values in regions.items() if len(values) == 1}

    def shows(self, key: str) -> bool:
        return any(key in self.labels(zone) for zone in self.names)

    def labels(self, zone: str) -> dict[str, str]:
        if not zone:
            return {}
        return self._only_region | self._seen.get(zone, {}) | dict.fromkeys(sorted(self._aliases), zone)
