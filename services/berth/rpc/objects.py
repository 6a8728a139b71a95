"""The objects of a request."""

from __future__ import annotations

import msgspec
from google.protobuf.json_format import MessageToDict

from berth.model.errors import BadInput
from berth.model.limits import MAX_OBJECTS
from berth.v1.questions_pb2 import Objects


def documents_of(objects: Objects) -> list[bytes]:
    if len(objects.items) > MAX_OBJECTS:
        raise BadInput(f"one call may bring {MAX_OBJECTS:,} objects")
    try:
        return [msgspec.json.encode([MessageToDict(item) for item in objects.items]), objects.manifests.encode()]
    except ValueError as error:
        raise BadInput(str(error), "items") from None
