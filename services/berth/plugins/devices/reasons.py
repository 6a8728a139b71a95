"""Why a node is rejected, in kube-scheduler's words."""

CANNOT_ALLOCATE = "cannot allocate all claims"
NOT_AVAILABLE = "resourceclaim not available on the node"
GAVE_UP = "timed out trying to allocate devices"
