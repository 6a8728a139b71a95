"""Extended resources that a DeviceClass stands behind. A node that has none of one gives devices of the class."""

from __future__ import annotations

from collections.abc import Iterable

from berth.model.devices import DeviceClass
from berth.model.pod import Requests

IMPLICIT_PREFIX = "deviceclass.resource.kubernetes.io/"


class ExtendedResources:
    def __init__(self) -> None:
        self.classes: dict[str, str] = {}  # by resource

    def set_classes(self, classes: Iterable[DeviceClass]) -> None:
        """Of several classes for one resource the newest wins, and then the first by name."""
        self.classes.clear()
        for device_class in sorted(classes, key=lambda device_class: (-device_class.created, device_class.name)):
            self.classes[IMPLICIT_PREFIX + device_class.name] = device_class.name
            if device_class.extended_resource:
                self.classes.setdefault(device_class.extended_resource, device_class.name)

    def among(self, demand: Requests) -> list[tuple[str, int]]:
        return [request for request in demand.requests if request[0] in self.classes]
