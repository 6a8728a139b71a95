"""The OpenAPI description of the HTTP API, from the messages that it carries."""

from __future__ import annotations

from functools import cache
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor, MethodDescriptor

from berth.gateway.access import scope_name
from berth.gateway.api.comments import comment_on
from berth.gateway.api.errors import HTTP_STATUS, VERSIONED
from berth.gateway.api.questions import is_map, query_parameters, question_methods
from berth.v1 import access_pb2

Json = dict[str, Any]

_LARGE_INTEGER = {"type": ["string", "integer"], "format": "int64"}  # written as a string, and read either way
_SCALARS: dict[int, Json] = {
    FieldDescriptor.CPPTYPE_STRING: {"type": "string"},
    FieldDescriptor.CPPTYPE_ENUM: {"type": "string"},
    FieldDescriptor.CPPTYPE_BOOL: {"type": "boolean"},
    FieldDescriptor.CPPTYPE_DOUBLE: {"type": "number"},
    FieldDescriptor.CPPTYPE_FLOAT: {"type": "number"},
    FieldDescriptor.CPPTYPE_INT32: {"type": "integer"},
    FieldDescriptor.CPPTYPE_UINT32: {"type": "integer", "minimum": 0},
    FieldDescriptor.CPPTYPE_INT64: _LARGE_INTEGER,
    FieldDescriptor.CPPTYPE_UINT64: _LARGE_INTEGER,
}
_WELL_KNOWN = {
    "google.protobuf.Struct": {"type": "object"},
    "google.protobuf.Timestamp": {"type": "string", "format": "date-time"},
    "google.protobuf.Duration": {"type": "string"},
}
_ERROR = {
    "type": "object",
    "properties": {
        "code": {"type": "string", "examples": list(HTTP_STATUS)},
        "message": {"type": "string", "description": "For people. It may change."},
        "reason": {"type": "string", "examples": ["Busy", "NoPolicy"], "description": "Narrows some codes."},
    },
    "required": ["code", "message"],
}


@cache
def description() -> Json:
    schemas: Json = {"Error": _ERROR}
    paths = {f"{VERSIONED}/{name}": _operations(method, schemas) for name, method in question_methods().items()}
    return {
        "openapi": "3.1.0",
        "info": {"title": "berth", "version": "v1", "description": "Questions about a cluster. They change nothing."},
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": dict(sorted(schemas.items())),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operations(method: MethodDescriptor, schemas: Json) -> Json:
    scope = scope_name(method.GetOptions().Extensions[access_pb2.scope])
    error = {"$ref": "#/components/schemas/Error"}
    common = {
        "description": f"{comment_on(method.full_name)} It needs a token with the scope {scope}.",
        "responses": {
            "200": {"description": "The answer.", "content": _json_body(_message(method.output_type, schemas))},
            "default": {"description": "Why there is no answer.", "content": _json_body(error)},
        },
    }
    manifests = {"application/yaml": {"schema": {"type": "string", "description": "Objects to add to the cluster."}}}
    body = {"content": _json_body(_message(method.input_type, schemas)) | manifests}
    return {
        "parameters": [_parameter(name, path[-1]) for name, path in query_parameters(method.input_type).items()],
        "get": {"operationId": f"get{method.name}", **common},
        "post": {"operationId": f"post{method.name}", "requestBody": body, **common},
    }


def _json_body(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}


def _parameter(name: str, field: FieldDescriptor) -> Json:
    pairs = {"type": "array", "items": {"type": "string", "pattern": "="}}
    schema = pairs if is_map(field) else _field(field, {})
    return {"name": name, "in": "query", "schema": schema, **_described(field.full_name)}


def _described(name: str) -> Json:
    return {"description": comment_on(name)} if comment_on(name) else {}


def _message(message: Descriptor, schemas: Json) -> Json:
    """A reference to its schema, which is added to `schemas`."""
    if message.full_name in _WELL_KNOWN:
        return _WELL_KNOWN[message.full_name]
    if message.name not in schemas:
        schema = schemas[message.name] = {"type": "object", **_described(message.full_name)}  # it may contain itself
        schema["properties"] = {
            field.json_name: _field(field, schemas) | _described(field.full_name) for field in message.fields
        }
    return {"$ref": f"#/components/schemas/{message.name}"}


def _field(field: FieldDescriptor, schemas: Json) -> Json:
    if field.message_type and is_map(field):
        return {"type": "object", "additionalProperties": _field(field.message_type.fields_by_name["value"], schemas)}
    single = _message(field.message_type, schemas) if field.message_type else _SCALARS[field.cpp_type]
    return {"type": "array", "items": single} if field.is_repeated else single
