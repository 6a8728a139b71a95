"""What the next node of a group will be like, judged by the nodes that it has.

One member is a poor witness: it may be starting, may have lost a GPU, or may have been labelled by hand. So the
template is what the sound members agree on, and never depends on what they are called.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from berth.model.groups import POOL_LABELS, NodeGroup
from berth.model.instance_types import CAPACITY_TYPE, INSTANCE_TYPE
from berth.model.node import Node, Taint
from berth.model.pod import CPU, MEMORY
from berth.model.selectors import HOSTNAME, ZONE
from berth.model.starting_nodes import BOOT_SECONDS
from berth.model.well_known import ARCH, CURRENT_LABELS, OS, REGION, instance_type_of, zone_of
from berth.questions.node_health import is_condition_taint, is_startup_taint

_WELL_KNOWN = frozenset({OS, ARCH, ZONE, REGION, INSTANCE_TYPE, *CURRENT_LABELS})
_NEVER_OF_ONE_NODE = frozenset({*_WELL_KNOWN, *POOL_LABELS, CAPACITY_TYPE})
_NAMES_OF_ONE_NODE = frozenset({"node", "nodename", "node-name", "nodeid", "node-id", "hostname", "instance-id"})
_OF_AUTOSCALERS = "DeletionCandidateOf", "ToBeDeletedBy", "karpenter.sh/", "berth.dev/", "node.cloudprovider."
_LEAST_ALLOCATABLE = 0.6  # of a machine's capacity. A node that offers less is another machine.
_SHORTEST_TELLING_NAME = 8  # a shorter one may be part of a label's value by chance


class Template(NamedTuple):
    node: Node
    own_labels: tuple[str, ...] = ()  # besides the hostname: the keys of which each node has a value of its own
    models: Sequence[Node] = ()  # the real nodes that it follows, the oldest first

    def named(self, name: str) -> Node:
        own = dict.fromkeys((HOSTNAME, *self.own_labels), name)
        return replace(self.node, name=name, labels={OS: "linux"} | self.node.labels | own)


def machine_of(node: Node) -> Hashable:
    """Equal for nodes of one instance type. Their memory differs a little, so without the label it is rounded."""
    return instance_type_of(node) or (node.capacity_of(CPU), round(2 * math.log2(node.capacity_of(MEMORY) or 1)))


def template_of(group: NodeGroup, members: Sequence[Node], now: float) -> Template | None:
    """None if the group has neither a template nor a member."""
    selected = group.selector.keys if group.selector else ()
    if group.template is None:
        return like_members(group.name, members, now, selected) if members else None
    written = group.template
    alike = [member for member in sound(members) if is_same_machine(member, written)]
    if not alike:
        return Template(written)
    real = like_members(group.name, alike, now, selected)
    # A NodeGroup's template is meant to be complete. A MachineDeployment's annotations are only hints.
    is_complete = group.selector is not None
    labels = {key: value for key, value in real.node.labels.items() if key in _WELL_KNOWN or not is_complete}
    labels |= dict.fromkeys(real.own_labels, "")
    taints = written.taints if is_complete else tuple(dict.fromkeys(written.taints + real.node.taints))
    offered = {name: amount for name, amount in real.node.allocatable.items() if amount}
    lower = {name: min(amount, offered.get(name, amount)) for name, amount in written.allocatable.items()}
    allocatable = lower if is_complete else lower | offered
    node = replace(written, labels=labels | written.labels, taints=taints, allocatable=allocatable)
    own_labels = tuple(key for key in real.own_labels if key not in written.labels)
    return Template(replace(node, capacity=real.node.capacity), own_labels, real.models)


def is_same_machine(member: Node, template: Node) -> bool:
    """A template often gives the machine's capacity, of which the system keeps a part."""
    if instance_type_of(member) and instance_type_of(template):
        return instance_type_of(member) == instance_type_of(template)
    sizes = ((member.allocatable.get(name, 0), template.allocatable.get(name, 0)) for name in (CPU, MEMORY))
    return all(min(size) >= _LEAST_ALLOCATABLE * max(size) for size in sizes)


def like_members(name: str, members: Sequence[Node], now: float, selected: Collection[str] = ()) -> Template:
    """Of several types the smallest, since a plan must hold whichever comes. All members share the `selected` keys."""
    models = _models(members, now)
    labels, own_labels = _usual_labels(models, selected)
    taints = (taint for taint in models[0].taints if all(taint in model.taints for model in models))
    node = Node(
        name=name,
        labels=labels,
        taints=tuple(filter(is_lasting, taints)),
        allocatable=_usual_amounts([model.allocatable for model in models]),
        capacity=_usual_amounts([model.capacity for model in models]),
        declared_features=models[0].declared_features,
    )
    return Template(node, own_labels, models)


def is_lasting(taint: Taint) -> bool:
    """Whether it says what the node is for, and not how it is faring."""
    return not (is_condition_taint(taint) or taint.key.startswith(_OF_AUTOSCALERS))


def with_kubelet_labels(labels: Mapping[str, str], arch: str) -> dict[str, str]:
    """With those that every node has. `arch` is for a node whose labels name none."""
    current = {CURRENT_LABELS[key]: value for key, value in labels.items() if key in CURRENT_LABELS}
    known = {OS: "linux", ARCH: arch, **current, **labels}
    return {"beta.kubernetes.io/os": known[OS], "beta.kubernetes.io/arch": known[ARCH], **known}


def usual_arch(nodes: Iterable[Node]) -> str:
    return _commonest([node.labels[ARCH] for node in nodes if ARCH in node.labels] or ["amd64"])


def sound(members: Sequence[Node]) -> list[Node]:
    return [member for member in members if member.ready and not any(map(is_startup_taint, member.taints))]


def _models(members: Sequence[Node], now: float) -> list[Node]:
    models = sound(members) or list(members)
    models = [model for model in models if not model.cordoned] or models
    smallest = min(models, key=lambda node: (node.capacity_of(CPU), node.capacity_of(MEMORY), instance_type_of(node)))
    models = [model for model in models if machine_of(model) == machine_of(smallest)]
    models = [model for model in models if now - model.created >= BOOT_SECONDS] or models
    return sorted(models, key=lambda node: (node.created, node.name))


def _usual_labels(models: Sequence[Node], selected: Collection[str]) -> tuple[dict[str, str], tuple[str, ...]]:
    """Those that most nodes have, and the keys among them that name one node. Those have an empty value."""
    zone = _commonest(map(zone_of, models))
    models = [model for model in models if zone_of(model) == zone]  # several labels follow from the zone
    labels, own_labels = {}, []
    for key, count in Counter(key for model in models for key in model.labels).items():
        if key == HOSTNAME or 2 * count <= len(models):
            continue
        labelled = [model for model in models if key in model.labels]
        if key not in selected and _is_of_one_node(key, labelled):
            own_labels.append(key)
            labels[key] = ""
        else:
            labels[key] = _commonest(model.labels[key] for model in labelled)
    return labels, tuple(sorted(own_labels))


def _is_of_one_node(key: str, nodes: Sequence[Node]) -> bool:
    if key in _NEVER_OF_ONE_NODE:
        return False
    if len(nodes) > 1:
        return len({node.labels[key] for node in nodes}) == len(nodes)
    node, value = nodes[0], nodes[0].labels[key]
    names = {node.name, node.labels.get(HOSTNAME, ""), node.provider_id.rpartition("/")[2]} - {""}
    names_it = any(value == name or (len(name) >= _SHORTEST_TELLING_NAME and name in value) for name in names)
    is_a_role = key.startswith("node-role.") or value in ("", "true")
    return names_it or (key.rpartition("/")[2].lower() in _NAMES_OF_ONE_NODE and not is_a_role)


def _usual_amounts(of_each: Sequence[Mapping[str, int]]) -> dict[str, int]:
    """The least that a node has, but the most of a device, since one may be broken or not yet registered."""
    names = dict.fromkeys(name for amounts in of_each for name in amounts)
    return {
        name: (max if "/" in name else min)(amounts[name] for amounts in of_each if name in amounts) for name in names
    }


def _commonest(values: Iterable[str]) -> str:
    counts = Counter(values)
    return min(counts, key=lambda value: (-counts[value], value))
