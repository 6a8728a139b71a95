"""InstanceTypes, NodePools and their nodes."""

from berth.model.instance_types import CAPACITY_TYPE, INSTANCE_TYPE
from berth.model.node_pools import NODE_POOL
from tests.support.objects import node_json, resource


def type_json(name, cpu, memory, price, *, zones="a", spot=None, pods=110, labels=None, extra=None, **spec):
    prices = {"on-demand": price, **({"spot": spot} if spot else {})}
    offerings = [{"zone": zone, "capacityType": how, "pricePerHour": prices[how]} for zone in zones for how in prices]
    allocatable = {"cpu": cpu, "memory": memory, "pods": pods, **(extra or {})}
    spec = {"labels": labels or {}, "allocatable": allocatable, "offerings": offerings, **spec}
    return resource("berth.dev/v1", "InstanceType", name, spec=spec)


def requirement(key, *values, operator="In", **fields):
    return {"key": key, "operator": operator, "values": list(values), **fields}


def node_pool_json(name="general", *requirements, labels=None, node=None, **spec):
    """`node` is more of the template's spec."""
    template = {"metadata": {"labels": labels or {}}, "spec": {"requirements": list(requirements), **(node or {})}}
    return resource("karpenter.sh/v1", "NodePool", name, spec={"template": template, **spec})


def launched_json(name, instance_type, *size, pool="general", zone="a", labels=None, **fields):
    """A node that Karpenter made."""
    own = {NODE_POOL: pool, INSTANCE_TYPE: instance_type, CAPACITY_TYPE: "on-demand"}
    return node_json(name, *size, zone=zone, labels=own | (labels or {}), **fields)
