"""What a node costs for an hour: as the catalogue or its group says, or else by its size."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from berth.engine.state.cluster import Cluster
from berth.engine.state.node_slices import usual_slices
from berth.model.devices import ResourceSlice
from berth.model.errors import BadInput, suggestion
from berth.model.groups import NodeGroup
from berth.model.instance_types import INSTANCE_TYPE, InstanceType
from berth.model.machines import of_this_cluster
from berth.model.node import Node
from berth.model.pod import CPU, MEMORY
from berth.model.well_known import capacity_type_of, instance_type_of, is_virtual, zone_of
from berth.questions.gpus import count_in, is_gpu


class Rates(NamedTuple):
    """For an hour of a core, a GiB and a GPU. The defaults are round numbers near the large clouds' list prices."""

    cpu: float = 0.03
    memory: float = 0.004
    gpu: float = 1.0

    @classmethod
    def parse(cls, text: str) -> Rates:
        """As `--price` takes them: cpu=0.03,memory=0.004,gpu=1. One that is left out keeps its default."""
        rates = {}
        for part in filter(None, map(str.strip, text.split(","))):
            name, _, number = map(str.strip, part.partition("="))
            if name not in cls._fields:
                raise BadInput(f'"{name}" is none of cpu, memory and gpu{suggestion(name, cls._fields)}', "--price")
            try:
                rates[name] = float(number)
            except ValueError:
                rates[name] = math.nan
            if not 0 <= rates[name] <= 1e6:
                raise BadInput(f'"{part}" is not a price for an hour, such as {name}=0.03', "--price")
        return cls(**rates)

    def of(self, node: Node, slices: Iterable[ResourceSlice] = ()) -> float:
        """A node that has a device plugin and slices offers the same GPUs in both ways."""
        gpus = max(count_in(slices), sum(amount for name, amount in node.allocatable.items() if is_gpu(name)))
        cores, gibibytes = node.capacity_of(CPU) / 1000, node.capacity_of(MEMORY) / 2**30
        return round(cores * self.cpu + gibibytes * self.memory + gpus * self.gpu, 6)

    def __str__(self) -> str:
        rates = f"{self.cpu:g} a core, {self.memory:g} a GiB and {self.gpu:g} a GPU for an hour"
        return f"the default rates of {rates} (set them with --price)" if self == Rates() else rates


def types_by_label(cluster: Cluster) -> Mapping[str, InstanceType]:
    """By the value of their nodes' `node.kubernetes.io/instance-type`."""
    listed = sorted(cluster.objects(InstanceType).items())
    return {instance_type.labels.get(INSTANCE_TYPE, name): instance_type for name, instance_type in listed}


class Prices:
    def __init__(self, cluster: Cluster, rates: Rates | None = None) -> None:
        self._cluster, self._rates, self._types = cluster, rates or Rates(), types_by_label(cluster)
        groups = of_this_cluster(cluster.objects(NodeGroup), list(cluster.nodes))
        self._groups = [group for group in groups if group.price is not None]
        self._by_rates: set[str] = set()  # instance types
        self._by_other_offerings: set[str] = set()

    def of(self, node: Node) -> float:
        return self.of_template(node, [node])

    def of_template(self, template: Node, members: Iterable[Node], slices: Sequence[ResourceSlice] = ()) -> float:
        """Its devices are those of its `slices`, or else like those of the `members`."""
        for group in self._groups:
            if group.price is not None and group.owns(template):
                return group.price
        if (price := self.listed(template)) is not None:
            return price
        if is_virtual(template):  # its size is made up
            return 0.0
        self._by_rates.add(instance_type_of(template))
        return self._rates.of(template, slices or usual_slices(self._cluster, (member.name for member in members)))

    def listed(self, node: Node) -> float | None:
        """None unless the catalogue has its type. If it lacks the node's offering, the nearest one stands in."""
        instance_type = self._types.get(instance_type_of(node))
        if not (instance_type and instance_type.offerings):
            return None
        zone, capacity_type = zone_of(node), capacity_type_of(node)
        nearest = min(
            instance_type.offerings,
            key=lambda sold: (sold.capacity_type != capacity_type, sold.zone != zone, sold.zone != "", sold.price),
        )
        if nearest.capacity_type != capacity_type:
            self._by_other_offerings.add(f"{capacity_type} {instance_type.name}")
        return nearest.price

    @property
    def warnings(self) -> list[str]:
        """About the prices that have been asked for so far."""
        warnings = []
        if self._by_rates:
            names = sorted(self._by_rates - {""})
            which = f"nodes that have no listed price, such as {names[0]}," if names and self._types else "nodes"
            warnings.append(f"{which} are priced by their size, spot or not, at {self._rates}")
        if self._by_other_offerings:
            example = min(self._by_other_offerings)
            warnings.append(f"some nodes, such as {example}, have the listed price of another capacity type")
        return warnings
