"""Node groups for a cluster that declares none: one for each pool, zone and type that its nodes have."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from berth.estimator.catalog.own_types import grouped, pool_label
from berth.estimator.catalog.prices import Prices
from berth.estimator.pools import Pool
from berth.model.groups import NodeGroup
from berth.model.instance_types import CAPACITY_TYPE, INSTANCE_TYPE
from berth.model.node import Node
from berth.model.pod import CPU, MEMORY
from berth.model.selectors import ZONE, Selector
from berth.model.well_known import SPOT_LABELS, capacity_type_of, instance_type_of, zone_of
from berth.questions.node_templates import like_members, machine_of

INFERRED_MAX_SIZE = 1000


def inferred_pools(nodes: Sequence[Node], prices: Prices, now: float) -> Iterator[Pool]:
    for (label, zone), members in grouped(nodes, lambda node: (pool_label(node), zone_of(node))).items():
        if label is None:
            continue
        kinds = grouped(members, lambda node: (machine_of(node), capacity_type_of(node)))
        machines = Counter(machine for machine, _ in kinds)
        for (machine, capacity_type), alike in kinds.items():
            is_mixed = len(kinds) > 1
            telling = label[0], ZONE, *((INSTANCE_TYPE, CAPACITY_TYPE, *SPOT_LABELS) if is_mixed else ())
            template = like_members(label[1], alike, now, telling)
            parts = [label[1], _type_name(template.node) if len(machines) > 1 else "", zone]
            parts.append(capacity_type if machines[machine] > 1 and capacity_type != "on-demand" else "")
            labels = template.node.labels
            group = NodeGroup(
                name="-".join(filter(None, parts)),
                max_size=INFERRED_MAX_SIZE,
                price=prices.of(template.node),
                selector=Selector.of({key: labels[key] for key in telling if key in labels}),
            )
            yield Pool.of(group, template, alike)


def _type_name(node: Node) -> str:
    size = f"{node.capacity_of(CPU) // 1000}cpu-{round(node.capacity_of(MEMORY) / 2**30)}gi"
    return instance_type_of(node) or size
