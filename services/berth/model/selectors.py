"""Label selectors, and the node and pod selectors made of them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Literal

from berth.model.errors import BadInput
from berth.model.objects import Value

Labels = Mapping[str, str]
Operator = Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Requirement(Value, frozen=True):
    key: str
    operator: Operator
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        """Whether a label with this value meets the requirement. None stands for a missing label."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if value is None or len(self.values) != 1 or not all(map(_INTEGER.fullmatch, (value, *self.values))):
            return False
        return int(value) > int(self.values[0]) if self.operator == "Gt" else int(value) < int(self.values[0])


class Selector(Value, frozen=True):
    """Matches labels that meet every requirement, so an empty one matches all."""

    requirements: tuple[Requirement, ...] = ()

    @classmethod
    def of(cls, labels: Labels) -> Selector:
        return cls(tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items())))

    @property
    def keys(self) -> list[str]:
        return [requirement.key for requirement in self.requirements]

    def matches(self, labels: Labels) -> bool:
        for requirement in self.requirements:
            value = labels.get(requirement.key)
            if not (value in requirement.values if requirement.operator == "In" else requirement.accepts(value)):
                return False
        return True

    def __and__(self, other: Selector) -> Selector:
        return Selector(tuple(dict.fromkeys(self.requirements + other.requirements)))


# What an absent selector means. No label has an empty key.
NOTHING = Selector((Requirement("", "In", ()),))


class NodeTerm(Value, frozen=True):
    """A `nodeSelectorTerm`: requirements on a node's labels and on its name. An empty term matches no node."""

    labels: tuple[Requirement, ...] = ()
    names: tuple[Requirement, ...] = ()

    @classmethod
    def naming(cls, node: str) -> NodeTerm:
        return cls(names=(Requirement("metadata.name", "In", (node,)),))


class PodSelector(Value, frozen=True):
    """Pods with certain labels, in the listed namespaces or in those whose labels `namespace_selector` matches."""

    labels: Selector
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None


_CLAUSE = re.compile(r"\s*(!?)\s*([\w./-]+)\s*(?:(==?|!=)\s*([\w.-]*)|\s(in|notin)\s*\(([\w.,\s-]*)\))?\s*(?:,|$)")


def parse_selector(text: str) -> Selector:
    """A selector as kubectl's `-l` takes it: `a=b,c!=d,e,!f,g in (h,i)`."""
    requirements, at = [], 0
    while at < len(text):
        if not (clause := _CLAUSE.match(text, at)) or (clause[1] and (clause[3] or clause[5])):
            raise BadInput(f'"{text}" is not a label selector such as pool=batch,zone!=a')
        negated, key, sign, value, word, values = clause.groups("")
        if sign or word:
            listed = (value,) if sign else tuple(part.strip() for part in values.split(","))
            requirements.append(Requirement(key, "NotIn" if sign == "!=" or word == "notin" else "In", listed))
        else:
            requirements.append(Requirement(key, "DoesNotExist" if negated else "Exists"))
        at = clause.end()
    return Selector(tuple(requirements))
