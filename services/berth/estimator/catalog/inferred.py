"""Node groups for a cluster that declares none: one for each pool, zone and type that its nodes have."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from berth.estimator.catalog.inheritance import is_set_by_a_program
from berth.estimator.catalog.own_types import grouped, pool_label
from berth.estimator.catalog.prices import Prices
from berth.estimator.pools import Pool
from berth.model.groups import NodeGroup
from berth.model.instance_types import CAPACITY_TYPE, INSTANCE_TYPE
from berth.model.node import Node
from berth.model.pod import CPU, MEMORY
from berth.model.selectors import ZONE, Selector
from berth.model.well_known import SPOT_LABELS, capacity_type_of, instance_type_of, zone_of
from berth.questions.node_templates import Template, like_members, machine_of

INFERRED_MAX_SIZE = 1000


def inferred_pools(nodes: Sequence[Node], prices: Prices, now: float) -> Iterator[Pool]:
    in_pool = Counter(map(pool_label, nodes))
    with_key = Counter(pair for node in nodes for pair in itertools.product([pool_label(node)], node.labels))
    for (label, zone), members in grouped(nodes, lambda node: (pool_label(node), zone_of(node))).items():
        if label is None:
            continue
        kinds = grouped(members, lambda node: (machine_of(node), capacity_type_of(node)))
        machines = Counter(machine for machine, _ in kinds)
        for (machine, capacity_type), alike in kinds.items():
            is_mixed = len(kinds) > 1
            telling = label[0], ZONE, *((INSTANCE_TYPE, CAPACITY_TYPE, *SPOT_LABELS) if is_mixed else ())
            template = like_members(label[1], alike, now, telling)
            if label[0] != INSTANCE_TYPE:  # a real pool: its nodes in other zones and of other types count too
                rare = {key for key in template.node.labels if 2 * with_key[label, key] <= in_pool[label]}
                template = _without_labels(template, {key for key in rare - {*telling} if not is_set_by_a_program(key)})
            parts = [label[1], _type_name(template.node) if len(machines) > 1 else "", zone]
            parts.append(capacity_type if machines[machine] > 1 and capacity_type != "on-demand" else "")
            labels = template.node.labels
            group = NodeGroup(
                name="-".join(filter(None, parts)),
                max_size=INFERRED_MAX_SIZE,
                price=prices.of_template(template.node, alike),
                selector=Selector.of({key: labels[key] for key in telling if key in labels}),
            )
            yield Pool.of(group, template, alike)


def _without_labels(template: Template, keys: set[str]) -> Template:
    labels = {key: value for key, value in template.node.labels.items() if key not in keys}
    own_labels = tuple(key for key in template.own_labels if key not in keys)
    return Template(replace(template.node, labels=labels), own_labels, template.models)


def _type_name(node: Node) -> str:
    size = f"{node.capacity_of(CPU) // 1000}cpu-{round(node.capacity_of(MEMORY) / 2**30)}gi"
    return instance_type_of(node) or size
