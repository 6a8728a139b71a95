"""What the binder writes into ResourceClaims, as Kubernetes' JSON."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from berth.model.quantity import spell_thousandths
from berth.model.resource_claims import AllocationResult, ClaimSpec, Consumer, DeviceResult, DeviceToleration
from berth.model.selectors import NodeTerm, Requirement

JsonObject = dict[str, Any]


def allocation_json(result: AllocationResult, spec: ClaimSpec) -> JsonObject:
    """Without the drivers' parameters."""
    allocation: JsonObject = {"devices": {"results": [_result(device, spec) for device in result.devices]}}
    if result.node_terms is not None:
        allocation["nodeSelector"] = {"nodeSelectorTerms": [_node_term(term) for term in result.node_terms]}
    return allocation


def config_json(
    result: AllocationResult,
    spec: ClaimSpec,
    of_classes: Mapping[str, Sequence[JsonObject]],
    of_claim: Sequence[JsonObject],
) -> list[JsonObject]:
    """The classes' parameters come first, so that the claim's can override them."""
    requests_by_class: dict[str, dict[str, None]] = {}
    for device in result.devices:
        if request := spec.asked_by(device):
            requests_by_class.setdefault(request.device_class, {})[device.request] = None
    config = [
        {"source": "FromClass", "requests": list(requests), **entry}
        for name, requests in requests_by_class.items()
        for entry in of_classes.get(name, ())
    ]
    chosen = {name for device in result.devices for name in (device.request, device.request.partition("/")[0])}
    for entry in of_claim:
        if not entry.get("requests") or chosen.intersection(entry["requests"]):
            config.append({"source": "FromClaim", **entry})
    return config


def consumer_json(consumer: Consumer) -> JsonObject:
    named = {"resource": consumer.resource, "name": consumer.name, "uid": consumer.uid}
    return named | _present(apiGroup=consumer.api_group)


def _present(**fields: object) -> JsonObject:
    return {name: value for name, value in fields.items() if value}


def _result(device: DeviceResult, spec: ClaimSpec) -> JsonObject:
    request = spec.asked_by(device)
    return _present(
        request=device.request,
        driver=device.driver,
        pool=device.pool,
        device=device.device,
        adminAccess=device.admin_access,
        tolerations=request and [_toleration(toleration) for toleration in request.tolerations],
        shareID=device.share_id,
        consumedCapacity={name: spell_thousandths(thousandths) for name, thousandths in device.consumed},
        bindingConditions=list(device.binding_conditions),
        bindingFailureConditions=list(device.binding_failure_conditions),
    )


def _toleration(toleration: DeviceToleration) -> JsonObject:
    operator = "Exists" if toleration.value is None else "Equal"
    written = _present(key=toleration.key, operator=operator, value=toleration.value, effect=toleration.effect)
    return written if toleration.seconds is None else written | {"tolerationSeconds": toleration.seconds}


def _node_term(term: NodeTerm) -> JsonObject:
    return _present(
        matchExpressions=[_requirement(requirement) for requirement in term.labels],
        matchFields=[_requirement(requirement) for requirement in term.names],
    )


def _requirement(requirement: Requirement) -> JsonObject:
    return _present(key=requirement.key, operator=requirement.operator, values=list(requirement.values))
