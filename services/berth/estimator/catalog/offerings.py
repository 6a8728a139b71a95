"""A NodePool as node groups: one for each instance type, zone and capacity type that its requirements allow."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from berth.estimator.catalog.inheritance import Inheritance
from berth.estimator.catalog.min_values import leave_room_for_alternatives
from berth.estimator.catalog.node_classes import as_launched, not_honoured
from berth.estimator.catalog.own_types import describes_the_machine, grouped
from berth.estimator.catalog.prices import Prices
from berth.estimator.catalog.zones import Zones
from berth.estimator.pools import Pool
from berth.model.groups import POOL_LABELS, NodeGroup
from berth.model.instance_types import CAPACITY_TYPE, INSTANCE_TYPE, InstanceType
from berth.model.node import Node
from berth.model.node_pools import NODE_POOL, NodeClass, NodePool
from berth.model.pod import EPHEMERAL_STORAGE
from berth.model.selectors import ZONE, Requirement, Selector
from berth.model.well_known import ARCH, OS, capacity_type_of, instance_type_of, zone_of
from berth.questions.node_templates import Template, like_members, usual_arch, with_kubelet_labels

MOST_NODES = 5_000  # of one offering: as many as Kubernetes supports in a cluster
_MOST_LABEL_CHOICES = 16  # each multiplies the offerings
_SET_BY_KARPENTER = {"karpenter.sh/registered": "true", "karpenter.sh/initialized": "true"}


class Offerings:
    def __init__(
        self,
        types: Sequence[InstanceType],
        node_classes: Mapping[str, NodeClass],
        nodes: Sequence[Node],
        prices: Prices,
        now: float,
        warnings: list[str],
    ) -> None:
        self._catalogue, self._prices, self._now, self._warnings = types, prices, now, warnings
        self._classes = {f"{NodeClass.KIND}/{name}": node_class for name, node_class in node_classes.items()}
        self.zones, self._arch = Zones(nodes), usual_arch(nodes)
        # A disk's size is the node class's, so a catalogue seldom has it.
        self._least_disk = min(filter(None, (node.allocatable.get(EPHEMERAL_STORAGE) for node in nodes)), default=0)

    def of(self, node_pool: NodePool, members: Sequence[Node]) -> list[Pool]:
        """Members of a kind that is not on offer are in groups that cannot grow."""
        node_class = self._classes.get(node_pool.node_class)
        types = as_launched(self._catalogue, node_pool, node_class)
        choices = self._label_choices(node_pool, _keys_of(types))
        chosen_keys = list(choices[0])

        def kind_of(node: Node) -> tuple[str, ...]:
            chosen = (node.labels.get(key, "") for key in chosen_keys)
            return instance_type_of(node), zone_of(node), capacity_type_of(node), *chosen

        unclaimed = grouped(members, kind_of)
        pools = []
        for template, price in self._on_offer(node_pool, types, members, choices):
            kind = kind_of(template.node)
            pools.append(_pool(node_pool, kind, template, unclaimed.pop(kind, []), price, chosen_keys))
        if not pools:
            self._warn(node_pool, f"it cannot grow: {_why_nothing_is_offered(node_pool, types, self.zones)}")
        if problem := leave_room_for_alternatives(pools, node_pool.min_values):
            self._warn(node_pool, f"it cannot grow: {problem}")
        for kind, alike in sorted(unclaimed.items()):
            template = like_members(node_pool.name, alike, self._now)
            template = template._replace(node=replace(template.node, taints=node_pool.taints))
            pool = _pool(node_pool, kind, template, alike, self._prices.of_template(template.node, alike), chosen_keys)
            pool.stop_growing("such nodes are not on offer")
            pools.append(pool)
        self._name_what_is_not_honoured(node_pool, _keys_of(types), pools)
        for problem in not_honoured(node_pool, node_class):
            self._warn(node_pool, problem)
        return pools

    def _on_offer(
        self, node_pool: NodePool, types: Sequence[InstanceType], members: Sequence[Node], choices: list[dict[str, str]]
    ) -> Iterator[tuple[Template, float]]:
        # A NodePool's labels bind a type as its requirements do.
        allowed = Selector(node_pool.requirements) & Selector.of(node_pool.labels)
        if (node_class := self._classes.get(node_pool.node_class)) and node_class.zones:
            allowed &= Selector((Requirement(ZONE, "In", node_class.zones),))
        named = (
            zone for rule in allowed.requirements if (rule.key, rule.operator) == (ZONE, "In") for zone in rule.values
        )
        every_zone = sorted(set(named)) or self.zones.names or [""]
        inheritance = Inheritance(members, self.zones, _keys_of(types), self._now)
        for instance_type in types:
            template = self._template(node_pool, instance_type, inheritance)
            # An offering that names its zone comes last, and so counts for more than one for every zone.
            sold = {
                (zone, offering.capacity_type): offering
                for offering in sorted(instance_type.offerings, key=lambda offering: offering.zone)
                for zone in ([offering.zone] if offering.zone else every_zone)
            }
            for ((zone, capacity_type), offering), chosen in itertools.product(sold.items(), choices):
                labels = template.node.labels | chosen | self.zones.labels(zone) | {CAPACITY_TYPE: capacity_type}
                if offering.available and allowed.matches(labels):
                    yield template._replace(node=replace(template.node, labels=labels)), offering.price

    def _template(self, node_pool: NodePool, instance_type: InstanceType, inheritance: Inheritance) -> Template:
        """But for its zone and capacity type. Real nodes of the type know better than the catalogue what it offers."""
        real, any_member = inheritance.of(instance_type.labels[INSTANCE_TYPE]), inheritance.any_member
        inherited = real.node.labels
        labels = (_SET_BY_KARPENTER if NODE_POOL in node_pool.labels else {}) | inherited
        labels |= _required_platform(node_pool, inherited) | node_pool.labels | instance_type.labels
        disk = any_member.node.allocatable.get(EPHEMERAL_STORAGE, self._least_disk)
        offered = {name: amount for name, amount in real.node.allocatable.items() if amount}
        node = Node(
            name=instance_type.name,
            labels=with_kubelet_labels(labels, self._arch),
            annotations=node_pool.annotations,
            taints=node_pool.taints,
            allocatable=({EPHEMERAL_STORAGE: disk} if disk else {}) | instance_type.allocatable | offered,
            capacity=instance_type.capacity | real.node.capacity,
            declared_features=any_member.node.declared_features,
        )
        return Template(node, real.own_labels, real.models or any_member.models)

    def _is_chosen_by_karpenter(self, key: str, type_keys: set[str]) -> bool:
        """Whether it is a label of the user's own, to which Karpenter gives any value that the requirements allow."""
        is_given = key in type_keys or key in self.zones.keys or key == CAPACITY_TYPE
        return not (is_given or describes_the_machine(key))

    def _label_choices(self, node_pool: NodePool, type_keys: set[str]) -> list[dict[str, str]]:
        options: dict[str, list[str]] = {}
        for key in dict.fromkeys(rule.key for rule in node_pool.requirements):
            if key in node_pool.labels or not self._is_chosen_by_karpenter(key, type_keys):
                continue
            rules = [rule for rule in node_pool.requirements if rule.key == key]
            if listed := [value for rule in rules if rule.operator == "In" for value in rule.values]:
                options[key] = [value for value in dict.fromkeys(listed) if all(rule.accepts(value) for rule in rules)]
            elif not all(rule.accepts(None) for rule in rules):
                bounds = [int(rule.values[0]) + 1 for rule in rules if rule.operator == "Gt"]
                options[key] = [str(max(bounds, default=0))]
                self._warn(node_pool, f"{key} has no list of values, so no node is planned for a pod that selects one")
        every = itertools.product(*(values or [""] for values in options.values()))
        choices = [dict(zip(options, values, strict=True)) for values in itertools.islice(every, _MOST_LABEL_CHOICES)]
        if next(every, None):
            self._warn(node_pool, f"only {_MOST_LABEL_CHOICES} combinations of {', '.join(options)} are planned with")
        return choices

    def _name_what_is_not_honoured(self, node_pool: NodePool, type_keys: set[str], pools: list[Pool]) -> None:
        for field in node_pool.unknown_fields:
            self._warn(node_pool, f"{field} is not honoured")
        if node_pool.failure:
            self._warn(node_pool, f"it cannot grow: {node_pool.failure}")
        if any(pool.headroom and capacity_type_of(pool.template) == "reserved" for pool in pools):
            self._warn(node_pool, "the sizes of capacity reservations are not known, so they count as unlimited")
        for rule in node_pool.requirements:
            if describes_the_machine(rule.key) and rule.key not in (*type_keys, ARCH, OS) and rule.accepts(None):
                self._warn(node_pool, f"no instance type has the label {rule.key}, so that requirement excludes none")

    def _warn(self, node_pool: NodePool, problem: str) -> None:
        self._warnings.append(f"NodePool {node_pool.name}: {problem}")


def _keys_of(types: Sequence[InstanceType]) -> set[str]:
    return {key for instance_type in types for key in instance_type.labels}


def _why_nothing_is_offered(node_pool: NodePool, types: Sequence[InstanceType], zones: Zones) -> str:
    if not types:
        return "there is no InstanceType, and no node has an instance type (see `berth catalog`)"
    sold_as = {offering.capacity_type for instance_type in types for offering in instance_type.offerings}
    for rule in node_pool.requirements:
        if rule.key == CAPACITY_TYPE and not any(map(rule.accepts, sold_as)):
            return f"its {CAPACITY_TYPE} rules out every offering: they are all {' or '.join(sorted(sold_as))}"
        if rule.key in zones.keys - {ZONE} and not (rule.accepts(None) or zones.shows(rule.key)):
            return f"no node shows which zones have which {rule.key}"
        if describes_the_machine(rule.key) and rule.key not in (ARCH, OS):
            if rule.key not in _keys_of(types) and not rule.accepts(None):
                return f"no instance type has the label {rule.key}"
            if not any(rule.accepts(instance_type.labels.get(rule.key)) for instance_type in types):
                return f"no instance type meets its requirement on {rule.key}"
    return "no available offering meets all its requirements"


def _required_platform(node_pool: NodePool, known: dict[str, str]) -> dict[str, str]:
    """A type that names no operating system runs the one that the NodePool asks for."""
    for rule in node_pool.requirements:
        if (rule.key, rule.operator) == (OS, "In") and OS not in known and "linux" not in rule.values:
            return {OS: rule.values[0]}
    return {}


def _pool(
    node_pool: NodePool, kind: tuple[str, ...], template: Template, members: list[Node], price: float, keys: list[str]
) -> Pool:
    name = "-".join(part for part in (node_pool.name, *kind) if part not in ("", "on-demand"))
    labels = template.node.labels
    # Only Karpenter's nodes are sure to name their capacity type.
    telling = (*POOL_LABELS, INSTANCE_TYPE, ZONE, *keys, *([CAPACITY_TYPE] if NODE_POOL in labels else []))
    group = NodeGroup(
        name=name,
        max_size=len(members) + MOST_NODES,
        price=price,
        selector=Selector.of({key: labels[key] for key in telling if key in labels}),
        failure=node_pool.failure,
    )
    return Pool.of(group, template, members, node_pool)
