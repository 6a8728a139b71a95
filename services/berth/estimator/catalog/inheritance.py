"""What a NodePool's next node takes from its real ones.

A label on a member may have been put there by hand, and then no new node gets it. So a label counts only if a program
sets it, or if every one of several members has it.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from berth.estimator.catalog.own_types import describes_the_machine, grouped
from berth.estimator.catalog.zones import Zones
from berth.model.node import Node
from berth.model.well_known import SPOT_LABELS, instance_type_of
from berth.questions.node_templates import Template, like_members, sound

_OF_PROVIDERS = (
    "karpenter.",
    "eks.amazonaws.com/",
    "k8s.io/cloud-provider-",
    "kubernetes.azure.com/",
    "cloud.google.com/",
)
_NO_NODE = Template(Node(name=""))


class Inheritance:
    def __init__(self, members: Sequence[Node], zones: Zones, type_keys: Collection[str], now: float) -> None:
        self._by_type, self._type_keys, self._now = grouped(members, instance_type_of), type_keys, now
        self._of_the_offering = {*zones.keys, *SPOT_LABELS}
        self.any_member = like_members("", members, now) if members else _NO_NODE
        witnesses = sound(members)
        self._shared = {
            key: value
            for key, value in (witnesses[0].labels.items() if len(witnesses) > 1 else ())
            if all(witness.labels.get(key) == value for witness in witnesses)
        }
        # What the nodes of a single type share may follow from that type.
        has_several_types = len(set(map(instance_type_of, witnesses))) > 1
        self._of_any_type = {
            key: value
            for key, value in self._shared.items()
            if has_several_types and not (describes_the_machine(key) or key in type_keys)
        }

    def of(self, instance_type: str) -> Template:
        """With no member of the type, it has only labels."""
        if alike := self._by_type.get(instance_type):
            real = like_members("", alike, self._now)
            labels = {key: value for key, value in real.node.labels.items() if self._is_given_to_all(key)}
        else:
            real, labels = _NO_NODE._replace(own_labels=self.any_member.own_labels), self._of_any_type
        own_labels = tuple(key for key in real.own_labels if key not in self._type_keys)
        labels = {key: value for key, value in labels.items() if key not in self._of_the_offering}
        return Template(replace(real.node, labels=labels | dict.fromkeys(own_labels, "")), own_labels, real.models)

    def _is_given_to_all(self, key: str) -> bool:
        return key in self._shared or is_set_by_a_program(key)


def is_set_by_a_program(key: str) -> bool:
    return describes_the_machine(key) or key.startswith(_OF_PROVIDERS)
