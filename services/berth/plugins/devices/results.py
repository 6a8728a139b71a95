"""From the devices that a search has picked to a claim's allocation result."""

from __future__ import annotations

from collections.abc import Sequence

from berth.model.digests import short_digest
from berth.model.resource_claims import AllocationResult, DeviceResult
from berth.model.selectors import NodeTerm
from berth.plugins.devices.inventory import Inventory
from berth.plugins.devices.pools import PublishedDevice
from berth.plugins.devices.search import Pick


def allocation_result(inventory: Inventory, picks: Sequence[Pick], node: str, owner: str) -> AllocationResult:
    """`owner` is unique to the claim. Share IDs follow from it, so that the same input gives the same output."""
    devices = [inventory.devices[pick.slot] for pick in picks]
    results = [
        DeviceResult(
            pick.request,
            *published.id,
            admin_access=pick.admin_access,
            share_id=_uuid_from(f"{owner} {node} {number}") if published.device.allows_multiple else "",
            consumed=pick.consumed,
            binding_conditions=published.device.binding_conditions,
            binding_failure_conditions=published.device.binding_failure_conditions,
        )
        for number, (pick, published) in enumerate(zip(picks, devices, strict=True))
    ]
    return AllocationResult(tuple(results), _node_terms(devices, node))


def _node_terms(devices: Sequence[PublishedDevice], node: str) -> tuple[NodeTerm, ...] | None:
    """The nodes from which all of the devices can be used."""
    terms: list[NodeTerm] = []
    for published in devices:
        own_terms = published.nodes.node_terms or ()
        if published.nodes.node_name or published.device.binds_to_node or len(own_terms) > 1:
            return (NodeTerm.naming(node),)
        terms += own_terms
    labels = dict.fromkeys(requirement for term in terms for requirement in term.labels)
    names = dict.fromkeys(requirement for term in terms for requirement in term.names)
    return (NodeTerm(tuple(labels), tuple(names)),) if terms else None


def _uuid_from(text: str) -> str:
    digits = short_digest(text.encode(), 16).hex()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-8{digits[17:20]}-{digits[20:]}"
