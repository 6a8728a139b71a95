"""What the volume controllers make of a new claim."""

from __future__ import annotations

from collections.abc import Iterable

from msgspec.structs import replace

from berth.controllers.template import DEFAULT_CLASS
from berth.model.node import Node
from berth.model.objects import Object
from berth.model.selectors import ZONE, NodeTerm, Requirement
from berth.model.storage import NO_PROVISIONER, StorageClass, Volume, VolumeClaim


class Provisioner:
    def __init__(self, objects: Iterable[Object], warnings: list[str]) -> None:
        self._warnings = warnings
        self._classes: dict[str, StorageClass] = {}
        self._has_free_volumes: set[str] = set()  # by class
        self.claims: dict[str, VolumeClaim] = {}  # those of the input, by key
        for obj in objects:
            if isinstance(obj, StorageClass):
                self._classes[obj.name] = obj
            elif isinstance(obj, VolumeClaim):
                self.claims[obj.key] = obj
            elif isinstance(obj, Volume) and obj.available:
                self._has_free_volumes.add(obj.storage_class)
        self._default = next((name for name, known in self._classes.items() if known.default), "")

    def with_class(self, claim: VolumeClaim) -> VolumeClaim:
        return replace(claim, storage_class=self._default) if claim.storage_class == DEFAULT_CLASS else claim

    def provide(self, claim: VolumeClaim, owner: str) -> list[Object]:
        """The claim, and its volume if it gets one before any pod is scheduled. `owner` is for the warning."""
        needs_default = claim.storage_class == DEFAULT_CLASS
        claim = self.with_class(claim)
        if claim.volume:
            return [replace(claim, bound=True)]
        storage_class = self._classes.get(claim.storage_class)
        if storage_class and storage_class.waits_for_pod:
            return [claim]
        can_be_made = storage_class is not None and storage_class.provisioner not in ("", NO_PROVISIONER)
        # An input without any class tells nothing of storage, and an older snapshot not which class is the default.
        default_is_unknown = any(known.default is None for known in self._classes.values())
        is_unknown = not self._classes or (needs_default and default_is_unknown)
        if not (can_be_made or is_unknown or claim.storage_class in self._has_free_volumes):
            return [claim]
        self._warnings.append(f"{owner}: its new volumes are taken to be reachable from any node")
        driver = storage_class.provisioner if storage_class and can_be_made else ""
        return _with_new_volume(claim, driver, storage_class.node_terms if storage_class else None)

    def bind(self, claim: VolumeClaim, chosen: Volume | None, node: Node) -> list[Object]:
        """The claim has waited for its pod, which is now on the node. A volume that is made is of the node's zone."""
        if chosen:
            return [replace(chosen, claim=claim.key, available=False), replace(claim, volume=chosen.name, bound=True)]
        storage_class = self._classes[claim.storage_class]
        zone = (NodeTerm((Requirement(ZONE, "In", (node.labels[ZONE],)),)),) if ZONE in node.labels else None
        return _with_new_volume(claim, storage_class.provisioner, zone or storage_class.node_terms)


def _with_new_volume(claim: VolumeClaim, driver: str, node_terms: tuple[NodeTerm, ...] | None) -> list[Object]:
    volume = Volume(
        name=f"{claim.namespace}.{claim.name}.new",
        size=claim.size,
        modes=claim.modes,
        storage_class=claim.storage_class,
        node_terms=node_terms,
        claim=claim.key,
        available=False,
        driver=driver,
        handle=claim.key,
    )
    return [volume, replace(claim, volume=volume.name, bound=True)]
