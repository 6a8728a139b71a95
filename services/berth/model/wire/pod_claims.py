"""A pod's `resourceClaims`, and the names that its status gives to those that were made for it."""

from berth.model.errors import BadInput
from berth.model.pod import PodResourceClaim
from berth.model.wire.base import Wire


class PodClaimJson(Wire):
    unread = ""

    name: str
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class ClaimStatusJson(Wire):
    name: str = ""
    resource_claim_name: str = ""


def resource_claims_of(
    entries: tuple[PodClaimJson, ...], statuses: tuple[ClaimStatusJson, ...], *, from_a_server: bool
) -> tuple[PodResourceClaim, ...]:
    made = {status.name: status.resource_claim_name for status in statuses}
    claims = []
    for entry in entries:
        template = entry.resource_claim_template_name
        if bool(template) == bool(entry.resource_claim_name):
            problem = f"{entry.name} needs either resourceClaimName or resourceClaimTemplateName"
            raise BadInput(problem, "spec.resourceClaims")
        if not template:
            claims.append(PodResourceClaim(entry.name, entry.resource_claim_name))
        elif entry.name in made:
            claims.append(PodResourceClaim(entry.name, made[entry.name], template, unneeded=not made[entry.name]))
        else:
            claims.append(PodResourceClaim(entry.name, "", template, awaited=from_a_server))
    return tuple(claims)
