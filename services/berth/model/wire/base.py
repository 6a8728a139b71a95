"""What all Kubernetes JSON has in common, and the parser that turns one kind of it into a model object.

The schemas that every command reads do without `from __future__ import annotations`: msgspec would compile each
annotation again at start-up.
"""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Generic, TypeVar

import msgspec

from berth.model.errors import BadInput
from berth.model.objects import Object
from berth.model.strict import convert

Json = bytes | msgspec.Raw
W = TypeVar("W")

# The name under which a spec keeps the paths of its object's unknown fields, so that they outlast a snapshot.
UNKNOWN_FIELDS = "berth.dev/unknownFields"

# Other annotations can hold anything, even a copy of the whole object with its environment values.
_KEPT_DOMAINS = (
    ".berth.dev",
    ".cluster-autoscaler.kubernetes.io",
    ".karpenter.sh",
    ".descheduler.alpha.kubernetes.io",
    ".scheduler.alpha.kubernetes.io",
    ".scheduling.k8s.io",
    ".scheduling.x-k8s.io",
    ".cluster.x-k8s.io",
)
_KEPT_KEYS = {
    "controller.kubernetes.io/pod-deletion-cost",
    "kubernetes.io/config.source",
    "kubernetes.io/config.mirror",
    "kueue.x-k8s.io/podset-group-name",
    "kueue.x-k8s.io/podset-preferred-topology",
    "kueue.x-k8s.io/podset-required-topology",
    "kueue.x-k8s.io/podset-slice-required-topology",
    "scheduling.volcano.sh/queue-name",
    "volcano.sh/task-spec",
}


class Wire(msgspec.Struct, rename="camel", omit_defaults=True, gc=False):
    """Part of a Kubernetes object, with only the fields that berth reads."""

    # The other fields that Kubernetes has here. A part that lists them, even as "", is checked for misspelt fields
    # when it is read from a file, and for the fields of a newer Kubernetes.
    unread: ClassVar[str | None] = None

    @classmethod
    def may_matter(cls, unknown_field: str) -> bool:
        """Whether a field that is neither read nor listed as unread could bear on scheduling."""
        return True


class OwnerReference(Wire):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class Metadata(Wire):
    unread = "selfLink generation deletionGracePeriodSeconds finalizers managedFields clusterName"

    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] | None = None
    owner_references: tuple[OwnerReference, ...] = ()
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None


class Resource(Wire):
    """A whole object."""

    metadata: Metadata
    api_version: str = ""
    kind: str = ""


class Condition(Wire):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


def seconds(moment: datetime | None) -> float:
    """Seconds since 1970, or 0 if unknown."""
    if moment is None:
        return 0.0
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def kept_annotations(annotations: dict[str, str] | None) -> dict[str, str]:
    """Those that a scheduler, autoscaler or descheduler reads."""
    return {key: value for key, value in annotations.items() if _is_kept(key)} if annotations else {}


@lru_cache(maxsize=1024)
def _is_kept(key: str) -> bool:
    return key in _KEPT_KEYS or f".{key.partition('/')[0]}".endswith(_KEPT_DOMAINS)


def decode_loosely(raw: Json) -> Any:
    """The JSON as plain dicts and lists."""
    try:
        return msgspec.json.decode(raw)
    except RecursionError:
        raise BadInput("nested too deeply") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BadInput(str(error)) from None


class Parser(Generic[W]):
    """Decodes one object's JSON as `schema`, and builds the model object from that."""

    def __init__(self, schema: type[W], build: Callable[[W], Object]) -> None:
        self.schema = schema
        self.build = build

    @cached_property
    def _decode(self) -> Callable[[Json], W]:
        return msgspec.json.Decoder(self.schema).decode

    def __call__(self, raw: Json) -> Object:
        return self.build(self.decode(raw))

    def decode(self, raw: Json) -> W:
        try:
            return self._decode(raw)
        except (ValueError, RecursionError):
            # Slower, but it takes a null for an absent field, and says where a fault is.
            return convert(decode_loosely(raw), self.schema)
